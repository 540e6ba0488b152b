"""Simulated teachers, which label pairs from true returns and a noise model."""
