"""Figures of results, drawn on matplotlib's object interface so that no global state changes."""
