"""Injection of label noise, and its estimation from labels, using only NumPy and SciPy."""
