"""The readers of the table formats: CSV, TSV, xlsx, Parquet, JSON Lines, JSON and Label Studio."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from pbrl.errors import InputError
from storage.formats.label_file import (
    MAX_PARSED_BYTES,
    MAX_TABLE_BYTES,
    LabelFile,
    ReadOptions,
    check_row_count,
    check_size,
    wrap_parse_errors,
)
from storage.formats.tables import label_studio
from storage.formats.tables.cells import build_cells, convert_records, format_cell
from storage.formats.tables.columns import is_header, to_label_file
from storage.formats.tables.formulas import unescape_formulas

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 50


def read_delimited(path: Path, options: ReadOptions) -> LabelFile:
    """Read a CSV or TSV file, detecting its delimiter and header row."""
    check_size(path.stat().st_size, MAX_TABLE_BYTES)
    try:
        cells = read_delimited_cells(path, lambda rows: _find_header(rows, options))
    except UnicodeDecodeError as error:
        raise InputError("The file is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8 or as xlsx.") from error
    return _convert_cells(cells.apply(unescape_formulas) if len(cells) else cells, path, options)


def read_delimited_cells(path: Path, find_header: Callable[[list[list[str]]], int]) -> pd.DataFrame:
    """Return the cells below the header, which `find_header` selects from the first lines, split by each delimiter."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        # Each line is split separately, so that an unmatched quote in a title cannot consume the header.
        candidates = [
            (number, delimiter, next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
            for number, line in enumerate(islice(file, _MAX_HEADER_ROW), start=1)
            for delimiter in _DELIMITERS
        ]
        header_line, delimiter, headings = candidates[find_header([row for *_, row in candidates])]
        file.seek(0)
        rows = _parse_delimited_rows(islice(file, header_line, None), delimiter, header_line, len(headings))
        return build_cells(headings, rows)


def _parse_delimited_rows(
    lines: Iterable[str], delimiter: str, header_line: int, column_count: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield (row number, values) for `lines`, which follow the header. Extra empty values are dropped."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            row_number = header_line + reader.line_num
            if len(row) != column_count:
                if not "".join(row).strip():
                    continue
                if len(row) < column_count or "".join(row[column_count:]).strip():
                    hint = "Is the file truncated?" if len(row) < column_count else f"Is a {delimiter!r} unquoted?"
                    raise InputError(f"Row {row_number} has {len(row)} values; expected {column_count}. {hint}")
            yield row_number, row[:column_count]
    except csv.Error as error:
        hint = "Check for an unmatched quote or a truncated file."
        raise InputError(f"Row {header_line + reader.line_num} is not valid CSV ({error}). {hint}") from error


def read_workbook(path: Path, options: ReadOptions) -> LabelFile:
    """Read the one worksheet of an xlsx file that has a label header."""
    from openpyxl import load_workbook

    check_size(path.stat().st_size, MAX_PARSED_BYTES)
    with wrap_parse_errors("an xlsx workbook"), path.open("rb") as file:
        check_size(sum(member.file_size for member in ZipFile(file).infolist()), MAX_TABLE_BYTES, "The unzipped file")
        sheets = {}
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs record wrong dimensions, which would truncate the table.
            rows = enumerate(([format_cell(value) for value in row] for row in sheet.values), start=1)
            sheets[sheet.title] = (list(islice(rows, _MAX_HEADER_ROW)), rows)
        titles = [name for name, (head, _) in sheets.items() if any(is_header(row, options.columns) for _, row in head)]
        if len(titles) > 1:
            raise InputError(f"Found labels in sheets {titles}; expected one sheet. Save each as a separate file.")
        head, tail = sheets[(titles or list(sheets))[0]]
        header_index = _find_header([row for _, row in head], options)
        headings = head[header_index][1]
        padding = [""] * len(headings)
        body = chain(head[header_index + 1 :], tail)
        cells = build_cells(headings, ((row_number, (row + padding)[: len(headings)]) for row_number, row in body))
    return _convert_cells(cells, path, options)


def read_parquet(path: Path, options: ReadOptions) -> LabelFile:
    """Read a Parquet file, except its nested and binary columns."""
    import pyarrow as pa
    from pyarrow import parquet

    check_size(path.stat().st_size, MAX_TABLE_BYTES)
    with wrap_parse_errors("a Parquet file"), parquet.ParquetFile(path) as file:
        check_row_count(file.metadata.num_rows)
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in row_groups), MAX_TABLE_BYTES, "The uncompressed data")
        schema = file.schema_arrow
        headings = [field.name for field in schema if not (pa.types.is_nested(field.type) or field.type == pa.binary())]
        table = file.read(headings).cast(pa.schema([(heading, pa.large_string()) for heading in headings]))
    return _convert_cells(table.to_pandas().astype("str").set_axis(pd.RangeIndex(1, len(table) + 1)), path, options)


def read_json_lines(path: Path, options: ReadOptions) -> LabelFile:
    check_size(path.stat().st_size, MAX_TABLE_BYTES)
    with wrap_parse_errors("JSON Lines in UTF-8"), path.open(encoding="utf-8-sig") as file:
        cells = convert_records(_parse_json_lines(file))
    return _convert_cells(cells, path, options)


def _parse_json_lines(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    for line_number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                yield line_number, json.loads(line)
        except json.JSONDecodeError as error:
            hint = "Expected one object per line. Is the file truncated?"
            raise InputError(f"Row {line_number} is not JSON ({error.msg}). {hint}") from error


def read_json(path: Path, options: ReadOptions, *, is_label_studio: bool = False) -> LabelFile:
    """Read a JSON list of labels or of Label Studio tasks. `is_label_studio` skips the detection of the latter."""
    check_size(path.stat().st_size, MAX_PARSED_BYTES)
    with wrap_parse_errors("JSON"):  # Also for the RecursionError from formatting a deeply nested value.
        records = json.loads(path.read_bytes())
        if not isinstance(records, list):
            raise InputError(f"The JSON root has type {type(records).__name__}; expected a list of labels or tasks.")
        if is_label_studio or label_studio.is_full_export(records):
            records = list(label_studio.flatten_annotations(records))
        cells = convert_records(enumerate(records, start=1))
    return _convert_cells(cells, path, options)


read_label_studio = partial(read_json, is_label_studio=True)


def _find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """Return the index of the header, or else of the row with the most values, which an error message then lists."""
    if not rows:
        raise InputError("The file is empty; expected a header row.")
    fallback_index = max(range(len(rows)), key=lambda index: sum(map(bool, rows[index])))
    return next((index for index, row in enumerate(rows) if is_header(row, options.columns)), fallback_index)


def _convert_cells(cells: pd.DataFrame, path: Path, options: ReadOptions) -> LabelFile:
    if label_studio.is_flat_export(cells):
        cells, options = label_studio.convert_flat_export(cells, options)
    return to_label_file(cells, options, default_teacher=path.stem)
