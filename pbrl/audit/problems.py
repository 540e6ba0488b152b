"""Detection of data quality problems in a label table, as distinct from a teacher's noise."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from pbrl.data.label_table import CROSSES_EPISODES, IN_SAMPLE, LabelArrays

_MAX_EXAMPLES = 5


class ProblemKind(StrEnum):
    CROSSES_EPISODES = "crosses_episodes"
    SELF_PAIR = "self_pair"
    DUPLICATE_PAIR = "duplicate_pair"
    DUPLICATE_LABEL = "duplicate_label"
    INCONSISTENT_PAIR = "inconsistent_pair"
    MISSING_FEATURE = "missing_feature"
    IN_SAMPLE_MARGIN = "in_sample_margin"
    WORSE_THAN_CHANCE = "worse_than_chance"


@dataclass(frozen=True)
class DataProblem:
    kind: ProblemKind
    count: int
    """The number of affected pairs, or of teachers for `WORSE_THAN_CHANCE`."""
    examples: list[str]
    """The names of the first few."""


def find_problems(
    table: pd.DataFrame, labels: LabelArrays, feature_names: list[str], teachers_below_chance: list[str]
) -> list[DataProblem]:
    """Return one `DataProblem` for each kind that occurs."""
    features = pd.DataFrame(labels.features, columns=feature_names)
    optional = table.reindex(columns=["segment_first", "segment_second", "margin_model"]).reset_index(drop=True)
    all_nan = pd.Series(np.nan, features.index)
    is_in_sample = optional["margin_model"].isin([IN_SAMPLE])
    is_missing = features.isna() & features.notna().any()
    if "margin" in is_missing:
        is_missing["margin"] &= ~is_in_sample

    segment_codes, _ = pd.factorize(pd.concat([optional["segment_first"], optional["segment_second"]]))
    lower, upper = np.sort(segment_codes.reshape(2, -1), axis=0)
    has_segments = lower >= 0
    pairs = pd.Series(labels.pair_indices)
    gaps = pd.Series(labels.return_gaps).groupby(pairs)
    # A repeated label has its own timestamp, and a duplicated row does not.
    label_keys = {"pair": pairs, "teacher": labels.teacher_indices, "vote": labels.votes, "time": labels.timestamps}

    masks = {
        ProblemKind.CROSSES_EPISODES: features.get(CROSSES_EPISODES, all_nan) > 0,
        ProblemKind.SELF_PAIR: (has_segments & (lower == upper)) | (features.get("distance", all_nan) == 0),
        ProblemKind.DUPLICATE_PAIR: has_segments & (pairs != pairs.groupby([lower, upper]).transform("first")),
        ProblemKind.DUPLICATE_LABEL: pd.DataFrame(label_keys).duplicated(),
        ProblemKind.INCONSISTENT_PAIR: ~np.isclose(gaps.transform("min"), gaps.transform("max"), equal_nan=True),
        ProblemKind.MISSING_FEATURE: is_missing.any(axis=1),
        ProblemKind.IN_SAMPLE_MARGIN: is_in_sample,
    }
    affected = {ProblemKind.WORSE_THAN_CHANCE: teachers_below_chance}
    affected |= {kind: table["pair"][np.asarray(mask)].unique().tolist() for kind, mask in masks.items()}
    return [
        DataProblem(kind, len(names), list(map(str, names[:_MAX_EXAMPLES])))
        for kind, names in affected.items()
        if names
    ]
