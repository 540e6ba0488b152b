"""Quality metrics for each participant of a study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pbrl.data.label_table import compute_errors, encode_votes
from pbrl.studies.allocation import Role

COMPARED_ROLES = (Role.MAIN, Role.LIVE)


def compute_participant_quality(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return a row of metrics for each of `names`. Practice is ignored, and a tie or a skip fails a gold trial."""
    votes, true_votes = encode_votes(table), np.sign((table["return_first"] - table["return_second"]).to_numpy(float))
    table = table.assign(vote=votes, true_vote=true_votes, error=compute_errors(votes, true_votes))
    compared = table[table["role"].isin(COMPARED_ROLES)]
    gold = table[(table["role"] == Role.GOLD) & table["true_vote"].notna()]  # Scoring needs true returns.
    repeats = table[table["role"] == Role.REPEAT].merge(compared, on=["teacher", "pair"], suffixes=("", "_original"))
    decisive = compared[compared["vote"].abs() == 1]

    def group_by_teacher(rows: pd.DataFrame, values: pd.Series) -> "pd.api.typing.SeriesGroupBy":
        return values.groupby(rows["teacher"])

    gold_results = group_by_teacher(gold, gold["vote"] == gold["true_vote"])
    repeat_results = group_by_teacher(repeats, repeats["choice"] == repeats["choice_original"])
    chose_left = (decisive["vote"] == 1) == (decisive["first_shown_on"] == "left")
    metrics = {
        "labels": group_by_teacher(compared, compared["vote"]).size(),
        "gold_right": gold_results.sum(),
        "gold": gold_results.size(),
        "repeats_alike": repeat_results.sum(),
        "repeats": repeat_results.size(),
        "error_rate": group_by_teacher(compared, compared["error"]).mean(),
        "skip_rate": group_by_teacher(compared, compared["vote"].isna()).mean(),
        "left_rate": group_by_teacher(decisive, chose_left).mean(),
        "median_seconds": group_by_teacher(compared, compared["response_ms"] / 1000).median(),
        "median_watched_seconds": group_by_teacher(compared, compared["watched_ms"] / 1000).median(),
        "mean_replays": group_by_teacher(compared, compared["replays"].astype(float)).mean(),
    }
    zero_counts = dict.fromkeys(["labels", "gold_right", "gold", "repeats_alike", "repeats"], 0)
    return pd.DataFrame(metrics, dtype=float).reindex(names).fillna(zero_counts).astype(dict.fromkeys(zero_counts, int))
