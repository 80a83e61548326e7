"""Handing batches to threads, devices and clusters."""
