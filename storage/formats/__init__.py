"""Readers and writers for label files, configuration files and video clips."""
