"""Tests of what a verdict rests on: random trials, and a stationary law that the burn-in reaches."""
