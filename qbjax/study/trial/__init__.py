"""One trial written plainly, the audit that holds the engine to it, and the one place where verdicts are reached."""
