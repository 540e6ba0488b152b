"""The writers of the table formats, and `write_table`, which selects one by file suffix."""

import errno
import io
import json
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from pbrl.errors import FileWriteError, InputError
from pbrl.files import atomic_write
from storage.formats.registry import TABLE_WRITERS, load_entry_point
from storage.formats.tables.cells import ROW_BATCH_SIZE
from storage.formats.tables.formulas import escape_formulas

TABLE_SUFFIXES = tuple(TABLE_WRITERS)
_MAX_WORKSHEET_ROWS = 1_048_575


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` atomically, without its index, in the format that the suffix of `path` selects."""
    check_destination(path, TABLE_SUFFIXES)
    with atomic_write(path) as temporary_path, temporary_path.open("xb") as file:
        load_entry_point(TABLE_WRITERS[path.suffix.lower()])(table, file)


def check_destination(path: Path, suffixes: Sequence[str]) -> None:
    """Raise `InputError` unless `path` has one of `suffixes` and its directory is writable."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path.name}: unsupported output format {path.suffix!r}; expected {', '.join(suffixes)}.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its directory is missing or read-only.")


def to_json_records(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield each row as a dictionary of JSON-serializable values, with None for a missing value."""
    columns = table.columns.tolist()
    for start in range(0, len(table), ROW_BATCH_SIZE):
        batch = _format_timestamps(table.iloc[start : start + ROW_BATCH_SIZE])
        for row in batch.astype(object).where(batch.notna(), None).to_numpy().tolist():
            yield dict(zip(columns, row, strict=True))


def encode_json_lines(table: pd.DataFrame) -> Iterator[bytes]:
    """Yield each row as a line of JSON. `DataFrame.to_json` rounds to 15 digits, so floats would not round-trip."""
    return (json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in to_json_records(table))


def write_csv(table: pd.DataFrame, file: BinaryIO, delimiter: str = ",") -> None:
    table = _format_timestamps(table)
    text_columns = table.select_dtypes(["object", "string", "category"])
    table = table.assign(**{name: escape_formulas(text_columns[name].astype("str")) for name in text_columns})
    header = escape_formulas(pd.Series(table.columns, dtype="str")).tolist()
    # With CRLF as the terminator, the writer quotes text that contains either CR or LF.
    table.to_csv(file, sep=delimiter, index=False, header=header, lineterminator="\r\n")


write_tsv = partial(write_csv, delimiter="\t")


def write_json_lines(table: pd.DataFrame, file: BinaryIO) -> None:
    file.writelines(encode_json_lines(table))


def write_parquet(table: pd.DataFrame, file: BinaryIO) -> None:
    table.to_parquet(file, index=False)


def write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    from lxml.etree import SerialisationError
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(table) > _MAX_WORKSHEET_ROWS:
        raise InputError(f"The table has {len(table):,} rows; the xlsx limit is {_MAX_WORKSHEET_ROWS:,}. Use .parquet.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("labels")

    def make_cell(value: object) -> object:
        # By default, openpyxl stores text that starts with "=" as a formula, and rounds floats to 16 digits.
        if not isinstance(value, str | float):
            return value
        cell = WriteOnlyCell(sheet, str(value))
        cell.data_type = "n" if isinstance(value, float) and math.isfinite(value) else "s"
        return cell

    try:
        sheet.append([make_cell(name) for name in table.columns])
        for record in to_json_records(table):
            sheet.append([make_cell(value) for value in record.values()])
        sheet.close()
    except IllegalCharacterError as error:
        raise InputError("The table contains control characters, which xlsx cannot store. Use .csv.") from error
    except SerialisationError as error:
        raise FileWriteError(errno.EIO, f"{error} (the disk may be full)", tempfile.gettempdir()) from error
    finally:
        with suppress(Exception):  # An open worksheet prints a traceback when it is garbage-collected.
            sheet.close()
    workbook.save(buffer := io.BytesIO())  # So does a ZipFile after a failed write, hence the in-memory buffer.
    file.write(buffer.getbuffer())


def _format_timestamps(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with timestamps as ISO 8601 text, which keeps their time zone and microseconds in any format."""
    timestamps = table.select_dtypes(["datetime", "datetimetz"])
    return table.assign(
        **{name: timestamps[name].map(pd.Timestamp.isoformat, na_action="ignore").astype("str") for name in timestamps}
    )
