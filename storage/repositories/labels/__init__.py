"""The append-only label log and its readers."""
