"""Turns a study file into conditions, one for each point of its sweep, that are checked and ready to run."""
