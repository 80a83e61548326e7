"""Systems, models, losses and bounds, each checked once and wrapped. Nothing above sees an unwrapped one."""
