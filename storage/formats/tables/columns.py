"""Match a file's headings to the label table's columns, and convert its cells to a label table."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import pandas as pd

from pbrl.data.label_table import FEATURE_PREFIX, PAIR_FEATURES, raise_for_rows
from pbrl.data.labels import TeacherKind
from pbrl.errors import InputError, make_unknown_name_error
from storage.formats.label_file import LabelFile, ReadOptions
from storage.formats.tables.codes import decode_choices
from storage.formats.tables.items import ITEM_COLUMNS, ITEM_HEADINGS, SEGMENT_COLUMNS, align_pairs, get_item_names
from storage.formats.tables.values import parse_numbers, parse_timestamps

_FLOAT_COLUMNS = ("return_first", "return_second", *PAIR_FEATURES, "predicted_first", "predicted_second", "response_ms")
_TEXT_COLUMNS = ("pair_set", "segment_first", "segment_second", "margin_model", "label_id")
_ENUM_COLUMNS = {"first_shown_on": ["left", "right"], "teacher_kind": [kind.value for kind in TeacherKind]}

_TEACHER_NOUNS = ("teacher", "worker", "annotator", "rater", "labeller", "labeler", "judge")
_PERSON_NOUNS = ("participant", "subject", "respondent", "user", "reviewer", "evaluator", "coder")
_TEACHER_HEADINGS = (
    *(noun + suffix for suffix in ("", "_id", "id", "_name") for noun in _TEACHER_NOUNS),
    *(noun + suffix for suffix in ("_id", "id") for noun in _PERSON_NOUNS),
    *("participant", "respondent", "reviewer", "evaluator", "coder", "username", "prolific_pid", "completed_by"),
)

# The normalized headings that match each label table column, in order of priority.
_COLUMN_ALIASES = {
    "pair": ("pair", "pair_id", "id", "question_id"),
    "teacher": _TEACHER_HEADINGS,
    "choice": ("choice", "winner", "preference", "label"),
    **{column: (column,) for column in (*_FLOAT_COLUMNS, *_TEXT_COLUMNS, *_ENUM_COLUMNS, *ITEM_COLUMNS)},
    "created_at": ("created_at", "tstamp"),
}


def match_columns(headings: Iterable[str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the heading of each label table column found in `headings`. `overrides` is `ReadOptions.columns`."""
    for column in overrides:
        if column not in _COLUMN_ALIASES and not column.startswith(FEATURE_PREFIX):
            raise make_unknown_name_error("column", column, [*_COLUMN_ALIASES, f"{FEATURE_PREFIX}NAME"])
    headings_by_key = {normalize_heading(heading): heading for heading in headings if heading}
    available_keys = headings_by_key.keys() - {normalize_heading(heading) for heading in overrides.values()}
    aliases = _COLUMN_ALIASES | {
        heading if heading.startswith(FEATURE_PREFIX) else key: (key,)
        for key, heading in headings_by_key.items()
        if key.startswith(FEATURE_PREFIX)
    }
    keys = {column: next((key for key in aliases[column] if key in available_keys), None) for column in aliases}
    for item_keys in ITEM_HEADINGS:
        if item_keys != SEGMENT_COLUMNS and available_keys.issuperset(item_keys):
            keys.update(zip(ITEM_COLUMNS, item_keys, strict=True))
            break
    keys |= {column: normalize_heading(heading) for column, heading in overrides.items()}
    return {column: headings_by_key[key] for column, key in keys.items() if key in headings_by_key}


def is_header(row: Iterable[str], overrides: Mapping[str, str]) -> bool:
    return {"pair", "choice"} <= match_columns(row, overrides).keys()


def to_label_file(cells: pd.DataFrame, options: ReadOptions, default_teacher: str) -> LabelFile:
    """Convert `cells`, a data frame of strings with the file's headings and row numbers, to a label table.

    `default_teacher` applies if neither `cells` nor `options` names a teacher.
    """
    if cells.columns.empty:
        raise InputError("The table has no labels; expected a header and at least one row.")
    cells = cells.rename(columns=str.strip)
    matches = _match_required_columns(cells.columns.tolist(), options.columns)
    table = pd.DataFrame({column: strip_cells(cells[heading]) for column, heading in matches.items()})
    table = table.dropna(how="all")
    if table.empty:
        raise InputError("The table has no labels; expected at least one row below the header.")
    raise_for_rows(table["pair"].isna(), table["pair"], "Expected a pair name.")
    for column, valid_values in _ENUM_COLUMNS.items():
        if column in table:
            table[column] = values = table[column].str.lower()
            raise_for_rows(values.notna() & ~values.isin(valid_values), values, f"Expected one of {valid_values}.")
    table["choice"] = decode_choices(table["choice"], options.codes, table.get("first_shown_on"), get_item_names(table))
    table["teacher"] = _resolve_teachers(table, options.teacher, default_teacher)
    float_columns = [column for column in table if column in _FLOAT_COLUMNS or column.startswith(FEATURE_PREFIX)]
    table = table.assign(**parse_numbers(table[float_columns]))
    if "created_at" in table:
        table["created_at"] = parse_timestamps(table["created_at"])
    if "pair_set" in table:
        # Pairs of different pair sets can share a name, and must not be merged.
        is_shared_name = table.groupby("pair")["pair_set"].transform("nunique") > 1
        table["pair"] = table["pair"].mask(is_shared_name, table["pair_set"].fillna("") + ":" + table["pair"])
    key_headings = [normalize_heading(matches.get(column, "")) for column in ("pair", "item_first")]
    table = align_pairs(table, is_pair_a_question=key_headings == ["question_id", "model_a"])  # Chatbot Arena's layout.
    items = table[list(ITEM_COLUMNS)] if all(column in table for column in ITEM_COLUMNS) else pd.DataFrame()
    table = table.drop(columns=list(ITEM_COLUMNS), errors="ignore")
    column_order = list(dict.fromkeys(["pair", "teacher", "choice", *table]))
    ignored_columns = [heading for heading in cells.columns if heading and heading not in matches.values()]
    return LabelFile(table[column_order], ignored_columns=ignored_columns, items=items)


def _match_required_columns(headings: list[str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Return `match_columns(...)`, after checking that no required column is missing and no match is duplicated."""
    matches = match_columns(headings, overrides)
    for column in ("pair", "choice", *(column for column, heading in overrides.items() if heading)):
        if column not in matches:
            found = ", ".join(filter(None, headings))[:300] or "no headings"
            expected = overrides.get(column) or column
            raise InputError(f"Missing column {expected!r}; found {found}. Select one with --column {column}=HEADING.")
    keys = [normalize_heading(heading) for heading in headings]
    for heading in matches.values():
        if keys.count(normalize_heading(heading)) > 1:
            raise InputError(f"Duplicate column {heading!r}; expected one. Remove or rename the others.")
    return matches


def _resolve_teachers(table: pd.DataFrame, override: str | None, default: str) -> pd.Series | str:
    """Return the teacher of each row, or one name for all rows."""
    if override is not None and not override.strip():
        raise InputError(f"--teacher is {override!r}; expected a name.")
    if "teacher" not in table:
        return override or default
    teachers = normalize_names(table["teacher"])
    if override and teachers.nunique() > 1:
        raise InputError(
            f"--teacher {override!r} would merge the {teachers.nunique():,} teachers in the teacher column. "
            "Omit --teacher, or add --column teacher= to merge them."
        )
    if not override:
        raise_for_rows(teachers.isna(), teachers, "Expected a teacher name.")
    return override or teachers


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def normalize_names(names: pd.Series) -> pd.Series:
    """Return `names` in Unicode NFC, without zero-width spaces."""
    normalized = {
        name: unicodedata.normalize("NFC", re.sub("[\u200b\u2060\ufeff]", "", name)).strip() or None
        for name in names.dropna().unique()
    }
    return names.map(normalized).astype("str")


def strip_cells(cells: pd.Series) -> pd.Series:
    """Return `cells` stripped, with no-break spaces as spaces and empty strings as missing values."""
    if not cells.str.isascii().all():  # The replacement takes most of the time.
        cells = cells.str.replace("[\u00a0\u2007\u202f]", " ", regex=True)
    texts = cells.str.strip()
    return texts.mask(texts == "")
