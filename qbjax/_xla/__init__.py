"""The code that depends on how XLA behaves. Look here first when a new JAX breaks or slows qbjax."""
