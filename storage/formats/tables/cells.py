"""Build `cells`: a data frame of strings with a file's own headings, indexed by the file's row numbers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from pbrl.errors import InputError
from storage.formats.label_file import check_row_count

ROW_BATCH_SIZE = 20_000


def build_cells(headings: Sequence[str] | None, rows: Iterator[tuple[int, Any]]) -> pd.DataFrame:
    """Return cells from (row number, row) tuples. If `headings` is None, each row is a dictionary keyed by heading.

    Rows are converted in batches, because a string column takes several times less memory than Python strings.
    """
    batches, row_count = [pd.DataFrame(columns=headings, dtype="str")], 0
    while batch := dict(islice(rows, ROW_BATCH_SIZE)):
        check_row_count(row_count := row_count + len(batch))
        batches.append(pd.DataFrame(list(batch.values()), index=list(batch), columns=headings, dtype="str"))
    return pd.concat(batches[1:] or batches)


def convert_data_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return cells from an in-memory table. Rows are numbered from 0, as in `iloc`."""
    check_row_count(len(frame))
    return frame.reset_index(drop=True).rename(columns=str).astype("str")


def convert_records(records: Iterable[tuple[int, Any]]) -> pd.DataFrame:
    """Return cells from (row number, record) tuples, where a record maps headings to values."""
    return build_cells(None, ((row_number, _format_record(row_number, record)) for row_number, record in records))


def format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # A spreadsheet stores the name 7 as 7.0.
    return "" if value is None else str(value)


def _format_record(row_number: int, record: object) -> dict[str, str]:
    if not isinstance(record, Mapping):
        raise InputError(f"Row {row_number} has type {type(record).__name__}; expected an object keyed by column.")
    return {heading: format_cell(value) for heading, value in record.items()}
