"""All that leans on XLA's behaviour or on JAX's private names. Look here first when a new JAX breaks or slows qbjax."""
