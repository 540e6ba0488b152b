"""Write labels in any format that can be imported again."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from pbrl.episodes import Segment
from storage.formats.registry import SEGMENT_WRITERS, load_entry_point
from storage.formats.tables.writers import TABLE_SUFFIXES, check_destination, write_table

LABEL_SUFFIXES = (*TABLE_SUFFIXES, *SEGMENT_WRITERS)


def is_segment_format(path: Path) -> bool:
    """Return True if the suffix of `path` selects a format that stores each label's segments."""
    return path.suffix.lower() in SEGMENT_WRITERS


def write_labels(table: pd.DataFrame, segments: Iterable[tuple[str, Segment]], path: Path) -> int:
    """Write the label table and return the number of labels written. Only a segment format consumes `segments`."""
    check_destination(path, LABEL_SUFFIXES)
    if is_segment_format(path):
        return load_entry_point(SEGMENT_WRITERS[path.suffix.lower()])(table, dict(segments), path)
    write_table(table, path)
    return len(table)
