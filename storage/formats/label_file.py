"""The options, result type, size limits and error handling that all label file readers share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from pbrl.episodes import Segment
from pbrl.errors import InputError
from pbrl.pairs import build_pair_batch

MEGABYTE = 10**6
MAX_LABELS = 2_000_000
MAX_TABLE_BYTES = 1_000 * MEGABYTE
"""The limit for a table, both on disk and uncompressed."""
MAX_PARSED_BYTES = 100 * MEGABYTE
"""The limit for xlsx, JSON and pickle files, whose parsers need many times the file size in memory."""
MAX_ARRAY_BYTES = 4_000 * MEGABYTE


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    """A registered format name. None detects the format from the path."""
    teacher: str | None = None
    """The teacher of all labels, which overrides the file's. None uses the file's."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps a label table column to its heading in the file. An empty heading omits the column."""
    codes: str | None = None
    """The meaning of the choice values: a tool's name, or a list such as `first=1,second=0,tie=0.5`."""
    trajectories: Path | None = None
    """The D4RL HDF5 or `.npz` file that the labels of a directory format index into."""


@dataclass(frozen=True)
class LabelFile:
    table: pd.DataFrame
    """The label table, indexed by row number in the file."""
    segments: Mapping[str, Segment] = field(default_factory=dict)
    """Keyed by the values of the columns `segment_first` and `segment_second`."""
    ignored_columns: Sequence[str] = ()
    items: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The columns `item_first` and `item_second` of each row of `table`. Empty if the file names no items."""


def check_size(byte_count: int, max_bytes: int, subject: str = "The file") -> None:
    if byte_count > max_bytes:
        raise InputError(f"{subject} is {byte_count / MEGABYTE:,.0f} MB; the limit is {max_bytes // MEGABYTE:,} MB.")


def check_row_count(row_count: int) -> None:
    if row_count > MAX_LABELS:
        raise InputError(f"The file has more than {MAX_LABELS:,} rows, which is the limit.")


@contextmanager
def wrap_parse_errors(expected_format: str) -> Iterator[None]:
    """Convert any exception to `InputError`: on corrupt files, parsers raise too many types to list."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The file is truncated, corrupt or not {expected_format} ({str(error)[:200]}).") from error


@contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Prefix the message of any `InputError` with `source`, the name of the file being read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def build_segment_columns(
    first: Sequence[Segment], second: Sequence[Segment]
) -> tuple[pd.DataFrame, dict[str, Segment]]:
    """Return the label table columns computed from each row's segments (indexed from 1), and the segments by key."""
    columns = {
        "segment_first": [segment.digest for segment in first],
        "segment_second": [segment.digest for segment in second],
        "return_first": pd.Series([segment.true_return for segment in first], dtype=float),
        "return_second": pd.Series([segment.true_return for segment in second], dtype=float),
        **build_pair_batch(first, second).features,
    }
    table = pd.DataFrame(columns).astype({"distance": float, "magnitude": float})
    table.index += 1
    return table, {segment.digest: segment for segment in (*first, *second)}
