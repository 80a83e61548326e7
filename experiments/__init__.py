"""Scripts for the figures, the benchmark and the device check. Run them from the root of a checkout."""
