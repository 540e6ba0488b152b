"""Generating pair sets."""
