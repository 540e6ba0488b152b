"""The import checks of a label file that need no workspace."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pbrl.data.label_table import list_feature_columns, raise_for_rows
from pbrl.episodes import Segment
from storage.formats.label_file import LabelFile


@dataclass(frozen=True)
class CheckedImport:
    table: pd.DataFrame
    pairs: pd.DataFrame
    """One row per pair, indexed by the number of the pair's first row in the file."""
    segments: Mapping[str, Segment]


def check_import(file: LabelFile) -> CheckedImport:
    """Check that the rows of each pair agree on its returns and features, and collect the pairs."""
    table = file.table
    numeric_columns = [*table.filter(["return_first", "return_second"]), *list_feature_columns(table)]
    text_columns = [name for name in ("segment_first", "segment_second", "margin_model") if name in table]
    pair_values = table[["pair"]].join(table.groupby("pair")[numeric_columns + text_columns].transform("first"))
    for column in numeric_columns:
        message = "An earlier row has a different value for this pair. Check for swapped segments or a reused name."
        raise_for_rows(find_mismatches(table[column], pair_values[column]), table[column], message)
    return CheckedImport(table, pair_values.drop_duplicates("pair"), file.segments)


def find_mismatches(actual: pd.Series, expected: pd.Series) -> pd.Series:
    """Return a mask of the rows where both values are present and differ by more than float32 rounding."""
    return actual.notna() & expected.notna() & ~np.isclose(actual, expected, rtol=1e-5, atol=1e-8)
