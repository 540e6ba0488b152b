"""Backups and diagnostics."""
