"""Reward learning from preferences: the model, its losses and trainer, label filters and query selection."""
