"""From a study file to conditions that are ready to run."""
