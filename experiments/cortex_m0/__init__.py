"""The exported C, run on an emulated Cortex-M0."""
