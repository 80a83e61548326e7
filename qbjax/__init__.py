"""Monte Carlo coverage studies of generalization bounds for quantized dynamical models."""
