"""Importing and exporting label files."""
