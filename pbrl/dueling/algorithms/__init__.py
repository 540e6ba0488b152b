"""Dueling RL algorithms and their components."""
