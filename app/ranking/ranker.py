"""Fitting the scores of segments, episodes or groups to a label source."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from app.ranking.sources import SIDES, LabelSource
from app.results.ranking import RankedItem, RankingResult, TeacherWeight
from pbrl.arrays import Integers
from pbrl.data.labels import Choice
from pbrl.errors import InputError, make_unknown_name_error
from pbrl.ranking.bradley_terry import Comparisons, fit_bradley_terry
from pbrl.ranking.selection import estimate_confidence
from pbrl.ranking.uncertainty import compute_clustered_half_widths, compute_half_widths, compute_win_probabilities
from storage.formats.tables.writers import to_json_records

MAX_WIN_PROBABILITY_GROUPS, MAX_LISTED_NAMES = 200, 10
_VOTES = {Choice.FIRST.value: 1.0, Choice.SECOND.value: -1.0, Choice.TIE.value: 0.0}


class Level(StrEnum):
    SEGMENT = "segment"
    EPISODE = "episode"
    GROUP = "group"


_KEY_COLUMNS = {Level.SEGMENT: "segment_key", Level.EPISODE: "episode_key", Level.GROUP: "group"}


@dataclass(frozen=True)
class Ranking:
    level: Level
    items: pd.DataFrame
    """Best first: the fields of `RankedItem`, and the `segment_id` and `episode_key` of the item's first segment."""
    teachers: list[TeacherWeight]
    uncompared: list[str]
    win_probabilities: pd.DataFrame | None
    confidence: float
    superseded_count: int

    @property
    def label_count(self) -> int:
        return sum(teacher.labels for teacher in self.teachers)

    @property
    def component_count(self) -> int:
        return int(self.items["component"].max())

    def build_table(self) -> pd.DataFrame:
        """Return the table that is exported."""
        return self.items.assign(rank=range(1, len(self.items) + 1))[["rank", *RankedItem.model_fields]]

    def list_notices(self) -> list[str]:
        notices = []
        if self.component_count > 1:
            notices.append(
                f"The comparisons do not connect: the {self.level}s form {self.component_count:,} components, and "
                "scores are comparable only within one. Pairs stay within one instruction, so each instruction is at "
                "least one component."
            )
        if count := len(self.uncompared):
            names = ", ".join(self.uncompared[:MAX_LISTED_NAMES])
            suffix = f" and {count - MAX_LISTED_NAMES:,} more" if count > MAX_LISTED_NAMES else ""
            notices.append(f"{self.level.title()}s with no comparison, which are not ranked: {names}{suffix}.")
        if self.superseded_count:
            notices.append(
                f"Only a teacher's latest label of a pair counts. Earlier labels omitted: {self.superseded_count:,}."
            )
        return notices

    def to_result(self) -> RankingResult:
        matrix = self.win_probabilities
        return RankingResult.from_attributes(
            self,
            by=self.level.value,
            labels=self.label_count,
            components=self.component_count,
            ranking=list(to_json_records(self.items[list(RankedItem.model_fields)])),
            win_probabilities=None if matrix is None else dict(zip(matrix.index, to_json_records(matrix), strict=True)),
            notices=self.list_notices(),
        )


def build_comparisons(labels: pd.DataFrame, item_indices: Integers) -> Comparisons:
    """Return `labels` as comparisons of items. `item_indices` holds the item of each segment."""
    first, second = (item_indices[labels[side].to_numpy(int)] for side in SIDES)
    return Comparisons(first, second, labels["choice"].map(_VOTES).to_numpy(float), pd.factorize(labels["teacher"])[0])


def compute_ranking(source: LabelSource, by: str | None = None, teachers: Sequence[str] = ()) -> Ranking:
    """Rank the items of level `by`. If it is None, rank episodes if all are known, and otherwise segments."""
    labels, superseded_count = source.select_labels(teachers)
    if labels.empty:
        raise InputError(f"{source.title} has no labels to rank yet.")
    segments, level = source.segments, _resolve_level(source, by)
    codes, keys = pd.factorize(segments[_KEY_COLUMNS[level]])
    first, second = codes[labels[SIDES].to_numpy().T]
    is_compared = (first != second) & (first >= 0) & (second >= 0)
    if not is_compared.any():
        raise InputError(f"No label of {source.title} compares two different {level}s.")
    labels = labels[is_compared]
    counts = np.bincount(np.r_[first[is_compared], second[is_compared]], minlength=len(keys))
    comparisons = build_comparisons(labels, (np.cumsum(counts > 0) - 1)[codes])
    fit = fit_bradley_terry(comparisons, int(np.count_nonzero(counts)))
    half_widths = compute_half_widths(fit)
    if level == Level.GROUP and not segments["segment"].astype("str").equals(segments["group"].astype("str")):
        clusters = pd.factorize(segments["episode_key"].astype("str").fillna(segments["segment_key"]))[0]
        half_widths = compute_clustered_half_widths(fit, comparisons, clusters[labels[SIDES].to_numpy()])

    items = segments[codes >= 0].drop_duplicates(_KEY_COLUMNS[level])
    items = items.reindex(columns=["group", "segment_id", "episode_key"]).assign(name=items[level], comparisons=counts)
    items["group"] = items["group"].mask(items["group"] == items["name"])
    component_numbers = np.argsort(np.argsort(-np.bincount(fit.components), kind="stable")) + 1
    order = np.argsort(-fit.scores, kind="stable")
    ranked = items[counts > 0].assign(score=fit.scores, low=fit.scores - half_widths, high=fit.scores + half_widths)
    ranked = ranked.assign(component=component_numbers[fit.components]).iloc[order].reset_index(drop=True)
    matrix = None
    if level == Level.GROUP and len(ranked) <= MAX_WIN_PROBABILITY_GROUPS:
        matrix = pd.DataFrame(compute_win_probabilities(fit, order), ranked["name"], ranked["name"])
    teacher_rows = zip(labels["teacher"].unique(), fit.teacher_weights, np.bincount(comparisons.teachers), strict=True)
    weights = [TeacherWeight(name=name, weight=weight, labels=int(count)) for name, weight, count in teacher_rows]
    weights.sort(key=lambda teacher: -teacher.weight)
    uncompared = items["name"][counts == 0].tolist()
    return Ranking(level, ranked, weights, uncompared, matrix, estimate_confidence(fit, 0), superseded_count)


def _resolve_level(source: LabelSource, by: str | None) -> Level:
    if by is None:
        return Level.EPISODE if source.segments["episode_key"].notna().all() else Level.SEGMENT
    if by not in Level:
        raise make_unknown_name_error("level", by, [level.value for level in Level])
    if source.segments[_KEY_COLUMNS[Level(by)]].isna().all():
        raise InputError(f"The segments of {source.title} have no known {by}. Rank by segment instead.")
    return Level(by)
