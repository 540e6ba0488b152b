"""Labelling with a vision-language model (VLM): the teacher, its workspace files and its jobs."""
