"""From a measured file, or a table in memory, to arrays."""
