"""Sending stored pairs to a teacher of any kind, and reading the labels back."""
