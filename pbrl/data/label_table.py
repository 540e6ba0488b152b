"""The label table's columns, its validation and its conversion to arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.data.labels import Choice, TeacherKind, encode_targets
from pbrl.errors import InputError

PAIR_FEATURES = ("distance", "magnitude", "margin")
FEATURE_PREFIX = "feature_"
CROSSES_EPISODES = "feature_crosses_episodes"
"""1 if a segment of the pair spans an episode boundary, and otherwise 0."""

OUT_OF_FOLD = "out-of-fold"
IN_SAMPLE = "in-sample"
"""The `margin_model` of a margin whose model was trained on the label. The audit ignores such margins."""

MAX_TEACHERS = 10_000
MAX_FEATURES = 50


def list_feature_columns(table: pd.DataFrame) -> list[str]:
    custom_features = [name for name in table.columns if str(name).startswith(FEATURE_PREFIX)]
    return [name for name in PAIR_FEATURES if name in table] + custom_features


def raise_for_rows(is_invalid: pd.Series, values: pd.Series, message: str) -> None:
    """Raise InputError for the first invalid row, named by its index, which readers set to the file's row number."""
    if is_invalid.any():
        position = int(np.argmax(is_invalid.to_numpy()))
        value = values.iloc[position]
        value_text = "empty" if pd.isna(value) else repr(str(value)[:60])
        count_text = f" ({is_invalid.sum():,} rows in total)" if is_invalid.sum() > 1 else ""
        raise InputError(f"Row {values.index[position]}: {values.name} is {value_text}{count_text}. {message}")


def encode_votes(table: pd.DataFrame) -> Floats:
    """Return the `choice` column as votes: +1 for first, -1 for second, 0 for a tie and NaN for a skip."""
    codes, choices = pd.factorize(table["choice"])
    return (2 * encode_targets(np.array(choices, dtype=str)) - 1)[codes]


def compute_errors(votes: Floats, reference: Floats) -> Floats:
    """Return 1 where a vote contradicts `reference`, 0 where it agrees, and NaN where either is 0 or NaN.

    `reference` holds votes or return gaps (first minus second). Only its sign is used.
    """
    agreement = votes * np.sign(reference)
    return np.select([agreement < 0, agreement > 0], [1.0, 0.0], np.nan)


@dataclass(frozen=True)
class LabelArrays:
    """A label table as arrays with one entry per row. Missing values are NaN."""

    pair_indices: Integers
    teacher_indices: Integers
    votes: Floats
    is_latest: Booleans
    """Whether this is its teacher's latest label of the pair, not counting skips."""
    return_gaps: Floats
    """The first segment's true return minus the second's."""
    predicted_gaps: Floats
    """The same difference according to a reward model that was not trained on the pair."""
    first_on_left: Floats
    """1 if the first segment was shown on the left, and 0 if on the right."""
    timestamps: Floats
    """Seconds since the earliest label."""
    features: Floats
    """(labels, features)"""

    def __getitem__(self, rows: Integers | Booleans) -> Self:
        return type(self)(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @property
    def is_decisive(self) -> Booleans:
        return np.abs(self.votes) == 1

    @property
    def pair_count(self) -> int:
        """The length of an array that `pair_indices` can index."""
        return int(self.pair_indices.max()) + 1

    @property
    def teacher_count(self) -> int:
        """The length of an array that `teacher_indices` can index."""
        return int(self.teacher_indices.max()) + 1


def to_label_arrays(table: pd.DataFrame) -> tuple[LabelArrays, list[str], list[str]]:
    """Validate `table`, and return its arrays, the teacher names and the feature names, both in index order."""
    _validate_table(table)
    # Pair names are unique only within a pair set.
    key_columns = [name for name in ("pair_set", "pair") if name in table]
    pair_indices = table.groupby(key_columns, sort=False, dropna=False).ngroup().to_numpy()
    teacher_indices, teacher_names = pd.factorize(table["teacher"].astype("str"))
    feature_names = list_feature_columns(table)
    if len(teacher_names) > MAX_TEACHERS or len(feature_names) > MAX_FEATURES:
        raise InputError(
            f"The label table has {len(teacher_names):,} teachers and {len(feature_names)} features; "
            f"the maximum is {MAX_TEACHERS:,} teachers and {MAX_FEATURES} features."
        )
    features = np.empty((len(table), len(feature_names)))
    for index, name in enumerate(feature_names):
        features[:, index] = _parse_numbers(table, name)
    if "margin" in table and "margin_model" in table:
        features[table["margin_model"].isin([IN_SAMPLE]).to_numpy(), feature_names.index("margin")] = np.nan

    votes, timestamps = encode_votes(table), _parse_timestamps(table)
    keys = pd.DataFrame({"pair": pair_indices, "teacher": teacher_indices, "is_skip": np.isnan(votes)})
    is_superseded = keys.iloc[np.argsort(timestamps, kind="stable")].duplicated(keep="last").sort_index()
    sides = table.get("first_shown_on", pd.Series(np.nan, table.index))
    labels = LabelArrays(
        pair_indices=pair_indices,
        teacher_indices=teacher_indices,
        votes=votes,
        is_latest=(~is_superseded & ~keys["is_skip"]).to_numpy(),
        return_gaps=_parse_numbers(table, "return_first") - _parse_numbers(table, "return_second"),
        predicted_gaps=_parse_numbers(table, "predicted_first") - _parse_numbers(table, "predicted_second"),
        first_on_left=np.select([sides.isin(["left"]), sides.isin(["right"])], [1.0, 0.0], np.nan),
        timestamps=timestamps,
        features=features,
    )
    return labels, teacher_names.tolist(), feature_names


def _validate_table(table: pd.DataFrame) -> None:
    if table.columns.has_duplicates:
        raise InputError(f"The label table has two columns named {table.columns[table.columns.duplicated()][0]!r}.")
    for name in ("pair", "teacher", "choice"):
        if name not in table:
            raise InputError(f"The label table has no {name!r} column; pair, teacher and choice are required.")
        raise_for_rows(table[name].isna(), table[name], "Expected a value in every row.")
    if table.empty:
        raise InputError("The label table has no labels; expected at least one row.")
    raise_for_rows(~table["choice"].isin(list(Choice)), table["choice"], "Expected first, second, tie or skip.")


def _parse_numbers(table: pd.DataFrame, column: str) -> Floats:
    """Return `column` as floats, with NaN for missing and infinite values, or all NaN if the table lacks it."""
    if column not in table:
        return np.full(len(table), np.nan)
    numbers = pd.to_numeric(table[column], errors="coerce")
    raise_for_rows(numbers.isna() & table[column].notna(), table[column], "Expected a number.")
    values = numbers.to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def _parse_timestamps(table: pd.DataFrame) -> Floats:
    if "created_at" not in table:
        return np.full(len(table), np.nan)
    times = pd.to_datetime(table["created_at"], utc=True, format="ISO8601", errors="coerce")
    raise_for_rows(times.isna() & table["created_at"].notna(), table["created_at"], "Expected an ISO 8601 timestamp.")
    return (times - times.min()).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)


def drop_off_goal_labels(table: pd.DataFrame, ignored_columns: Sequence[str]) -> pd.DataFrame:
    """Drop simulated labels of pairs with masked returns, which would restore that reward as the consensus.

    A table with no other labels is returned unchanged.
    """
    if "environment_return_first" not in (*table.columns, *ignored_columns):
        return table
    columns = table.reindex(columns=["teacher_kind", "return_first"])
    is_off_goal = columns["teacher_kind"].isin([TeacherKind.SIMULATED]) & columns["return_first"].isna()
    return table if is_off_goal.all() else table[~is_off_goal]
