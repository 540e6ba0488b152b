"""The VLM page."""
