"""Audits of label sets, and their reports."""
