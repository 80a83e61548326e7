"""Coverage studies: the specification, the trial kernel, the runner, the store and the summary."""
