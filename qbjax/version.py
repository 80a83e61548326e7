"""The release number."""

__version__ = "1.0.0"
