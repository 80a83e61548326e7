"""True values."""
