"""One trial, written plainly, and the one place where verdicts are reached."""
