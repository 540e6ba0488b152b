"""Collecting episodes from scripted controllers and trained policies."""
