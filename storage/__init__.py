"""The workspace: its SQLite database, and the files that are imported and exported."""

from pathlib import Path

DEFAULT_WORKSPACE = Path("preflab-data")
