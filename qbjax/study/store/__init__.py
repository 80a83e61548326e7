"""The folder that holds a study's results: its manifest, its files of trials, and the rules for extending it."""
