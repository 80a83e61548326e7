"""One script for each figure or table. Each has a `main` that writes into figures/."""
