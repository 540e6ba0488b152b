"""Scoring the frames of imported episodes with a reward model."""
