"""Atomic imports of label files."""
