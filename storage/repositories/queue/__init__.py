"""The queue of questions for people and VLMs."""
