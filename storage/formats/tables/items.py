"""Find the columns that name a row's two items, and give all rows of a pair the same item order."""

import pandas as pd

from pbrl.data.label_table import raise_for_rows
from pbrl.data.labels import Choice

ITEM_COLUMNS = ("item_first", "item_second")
SEGMENT_COLUMNS = ("segment_first", "segment_second")

_NOUNS = ("item", "model", "video", "clip", "segment", "trajectory", "image", "option", "response", "text", "system")
_SUFFIXES = (("first", "second"), ("a", "b"), ("1", "2"), ("0", "1"), ("left", "right"))
ITEM_HEADINGS = (
    *((noun + sep + first, noun + sep + second) for noun in _NOUNS for sep in ("_", "") for first, second in _SUFFIXES),
    *((f"left_{noun}", f"right_{noun}") for noun in _NOUNS),
    ("left", "right"),
    ("first", "second"),
    ("a", "b"),
)

_PER_SIDE_COLUMNS = (
    ITEM_COLUMNS,
    SEGMENT_COLUMNS,
    ("return_first", "return_second"),
    ("predicted_first", "predicted_second"),
)
_OPPOSITE_VALUES = {
    "choice": {Choice.FIRST.value: Choice.SECOND.value, Choice.SECOND.value: Choice.FIRST.value},
    "first_shown_on": {"left": "right", "right": "left"},
}


def get_item_names(table: pd.DataFrame) -> tuple[pd.Series, pd.Series] | None:
    """Return the first and second item of each row, or None if the table does not name both."""
    for first, second in (ITEM_COLUMNS, SEGMENT_COLUMNS):
        if first in table and second in table:
            return table[first], table[second]
    return None


def align_pairs(table: pd.DataFrame, *, is_pair_a_question: bool) -> pd.DataFrame:
    """Return `table` with every row in the item order of its pair's first row.

    If `is_pair_a_question`, or one `pair` value has different items, the item names are appended to `pair`.
    """
    has_segments = all(name in table for name in SEGMENT_COLUMNS)
    names = (table[SEGMENT_COLUMNS[0]], table[SEGMENT_COLUMNS[1]]) if has_segments else get_item_names(table)
    if names is None:
        return table
    first, second = names
    is_named = first.notna() & second.notna()
    items = pd.DataFrame({"first": first, "second": second}).where(is_named, axis=0)
    expected = items.groupby(table["pair"], sort=False).transform("first")
    is_swapped = (first == expected["second"]) & (second == expected["first"]) & (first != second)
    is_conflict = is_named & ~is_swapped & (items != expected).any(axis=1)
    if has_segments:
        message = "An earlier row has a different segment_first or segment_second. Expected a unique name per pair."
        raise_for_rows(is_conflict, table["pair"], message)
    elif is_pair_a_question or is_conflict.any():
        raise_for_rows(~is_named, table["pair"], "Expected both item_first and item_second, which identify the pair.")
        is_sorted = first <= second
        keys = [table["pair"], first.where(is_sorted, second), second.where(is_sorted, first)]
        expected = items.groupby(keys, sort=False).transform("first")
        is_swapped = first != expected["first"]
        table["pair"] = table["pair"] + ":" + expected["first"] + ":" + expected["second"]
    return _swap_sides(table, is_swapped) if is_swapped.any() else table


def _swap_sides(table: pd.DataFrame, is_swapped: pd.Series) -> pd.DataFrame:
    """Return `table` with first and second exchanged in the rows where `is_swapped` is True."""
    swapped = {}
    for columns in _PER_SIDE_COLUMNS:
        if any(name in table for name in columns):
            sides = table.reindex(columns=list(columns))
            for name, opposite_name in (columns, columns[::-1]):
                swapped[name] = sides[name].mask(is_swapped, sides[opposite_name])
    for name, opposites in _OPPOSITE_VALUES.items():
        if name in table:
            swapped[name] = table[name].mask(is_swapped, table[name].replace(opposites))
    return table.assign(**swapped)
