"""Reading a pair set or a label file as labels of segments, each with its episode and group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pbrl.data.label_table import drop_off_goal_labels
from pbrl.data.labels import Choice, TeacherKind
from pbrl.errors import InputError, make_unknown_name_error
from storage.formats.label_file import LabelFile
from storage.formats.tables.items import get_item_names
from storage.repositories.labels.ranking import read_segment_labels, read_segment_origins
from storage.repositories.pair_sets import PairSet
from storage.workspace import Workspace

SIDES = ["first", "second"]


@dataclass(frozen=True)
class LabelSource:
    title: str
    labels: pd.DataFrame
    """Oldest first: `pair`, `teacher`, `teacher_kind`, `choice`, and `SIDES`, which are row indices of `segments`."""
    segments: pd.DataFrame
    """`segment`, `episode` and `group` hold names, and `segment_key` and `episode_key` identities. Any can be null."""

    def select_labels(self, teachers: Sequence[str] = ()) -> tuple[pd.DataFrame, int]:
        """Return each teacher's latest label per pair, without skips, and the number of earlier labels omitted."""
        labels = self.labels
        if teachers:
            is_human = labels["teacher_kind"].isin([TeacherKind.HUMAN])
            names = {*labels["teacher"].unique(), *([TeacherKind.HUMAN.value] if is_human.any() else [])}
            if unknown_names := sorted(set(teachers) - names):
                raise make_unknown_name_error("teacher", unknown_names[0], sorted(names))
            labels = labels[labels["teacher"].isin(teachers) | (is_human & (TeacherKind.HUMAN in teachers))]
        labels = labels[labels["choice"] != Choice.SKIP]
        is_superseded = labels.duplicated(["pair", "teacher"], keep="last")
        return labels[~is_superseded], int(is_superseded.sum())


def read_pair_set(workspace: Workspace, pair_set: PairSet) -> LabelSource:
    with workspace.db.read_transaction() as connection:
        labels, segments = read_segment_labels(connection, pair_set.id), read_segment_origins(connection, pair_set.id)
    if len(labels) and segments.empty:
        raise InputError(
            f"The pairs of {pair_set.name} were imported without segments, so their items are unknown. "
            "Rank the label file itself."
        )
    ids = segments["segment_id"].dropna()
    indices = pd.Series(ids.index, ids.to_numpy(float))
    labels = labels.dropna(subset=SIDES)
    labels = labels.assign(**{side: labels[side].map(indices).astype(int) for side in SIDES})
    episodes = segments["episode"].fillna(segments["episode_key"])
    names = (episodes + "@" + segments["start"].astype("str")).fillna(segments["digest"])
    segments = segments.assign(segment=names, segment_key=segments["digest"], episode=episodes)
    return LabelSource(pair_set.name, labels, segments)


def convert_label_file(title: str, file: LabelFile) -> LabelSource:
    """The file's item columns name the groups, and also the segments unless it has segment columns."""
    table = drop_off_goal_labels(file.table, file.ignored_columns)
    if "created_at" in table and table["created_at"].notna().all():
        table = table.sort_values("created_at", kind="stable")
    groups = None if file.items.empty else get_item_names(file.items.loc[table.index])
    if (sides := get_item_names(table) or groups) is None:
        raise InputError(
            f"{title} does not name the compared items. Expected two columns such as item_first and item_second, or "
            "model_a and model_b. Select others with --column item_first=HEADING --column item_second=HEADING."
        )
    codes, names = pd.factorize(pd.concat(sides))
    segments = pd.DataFrame({"segment": names, "segment_key": names, "group": None})
    episodes = {key: segment.episode for key, segment in file.segments.items()}
    segments["episode"] = segments["episode_key"] = segments["segment"].map(episodes)
    if groups:
        segments["group"] = names if sides is groups else pd.concat(groups).groupby(codes).first()
    first, second = np.split(codes, 2)
    labels = table.reindex(columns=["pair", "teacher", "teacher_kind", "choice"]).assign(first=first, second=second)
    return LabelSource(title, labels[(first >= 0) & (second >= 0)], segments)
