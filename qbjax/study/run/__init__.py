"""Hands batches of trials to threads, devices and clusters."""
