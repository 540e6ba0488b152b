"""Dueling RL runs."""
