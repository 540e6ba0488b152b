"""The Duels page."""
