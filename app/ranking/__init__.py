"""Ranking segments, episodes and groups from their labels."""
