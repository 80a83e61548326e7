"""Adapters: systems, models, losses and bounds, each checked once and wrapped.

The layers above this one never see an unwrapped plug-in.
"""
