"""All that leans on XLA's behaviour. Look here first when a new JAX breaks or slows qbjax."""
