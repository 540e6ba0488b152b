"""Parse numbers and timestamps in common locale formats, and reject ambiguous ones."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pbrl.data.label_table import raise_for_rows

_NULL_VALUES = ["nan", "na", "n/a", "#n/a", "null", "none", "-", "inf", "-inf", "+inf", "infinity", "-infinity"]
_NUMBER_PATTERN = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_UNIX_SECONDS_PATTERN = r"1\d{9}(\.\d+)?"
_THOUSANDS_PATTERN = r"[+-]?[1-9]\d{0,2}(,\d{3})+"


def parse_numbers(cells: pd.DataFrame) -> pd.DataFrame:
    """Return `cells` as floats, with NaN for missing values. The decimal separator is detected over all columns."""
    columns = [cells[name] for name in cells]
    comma_values = (column[column.str.contains(",", regex=False, na=False)] for column in columns)
    has_decimal_comma = any((~values.str.fullmatch(_THOUSANDS_PATTERN)).any() for values in comma_values) and not any(
        column.str.contains(".", regex=False, na=False).any() for column in columns
    )
    return pd.DataFrame({name: _parse_number_column(cells[name], has_decimal_comma) for name in cells}, cells.index)


def _parse_number_column(cells: pd.Series, has_decimal_comma: bool) -> pd.Series:
    texts = cells.str.lower().str.replace("\N{MINUS SIGN}", "-", regex=False)
    texts = texts.mask(texts.isin(_NULL_VALUES)).mask(texts == "true", "1").mask(texts == "false", "0")
    if has_decimal_comma:
        texts = texts.str.replace(",", ".", regex=False)
    is_invalid = texts.notna() & ~texts.str.fullmatch(_NUMBER_PATTERN, na=False)
    raise_for_rows(is_invalid, cells, "Expected a number with the file's decimal separator and no thousands separator.")
    numbers = texts.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
    return pd.Series(np.where(np.isfinite(numbers), numbers, np.nan), cells.index)


def parse_timestamps(cells: pd.Series) -> pd.Series:
    """Return `cells` as UTC timestamps. A value with no time zone is read as UTC, which keeps order and intervals."""
    texts = cells.mask(cells.str.lower().isin([*_NULL_VALUES, "nat"]))
    hint = f"Expected a timestamp such as 2026-03-01 14:30. To ignore the column, pass --column {cells.name}="
    if texts.notna().any() and texts.dropna().str.fullmatch(_UNIX_SECONDS_PATTERN).all():
        return pd.to_datetime(texts.astype(float), unit="s", utc=True).dt.round("ms")
    iso_timestamps = pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce")
    unparsed = texts[iso_timestamps.isna()].dropna()
    if unparsed.empty:
        return iso_timestamps
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # pandas warns if only one order is valid.
        patterns = {guess_datetime_format(unparsed.iloc[0], dayfirst=dayfirst) for dayfirst in (False, True)} - {None}
    candidates = [pd.to_datetime(texts, utc=True, format=pattern, errors="coerce") for pattern in sorted(patterns)]
    timestamps = max([iso_timestamps, *candidates], key=pd.Series.count)
    raise_for_rows(timestamps.isna() & texts.notna(), cells, hint)
    for candidate in candidates:
        if candidate.count() == timestamps.count():
            raise_for_rows((candidate != timestamps) & texts.notna(), cells, f"Day and month are ambiguous. {hint}")
    return timestamps
