"""Imported episodes: storing them, and cutting them into segments and pairs."""
