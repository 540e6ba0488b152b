"""Fitting a reward model to stored labels."""
