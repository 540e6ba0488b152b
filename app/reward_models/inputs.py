"""The labels that a reward model is fitted to, and the inputs that they offer. It does not load PyTorch."""

from collections.abc import Sequence
from typing import Literal

from pbrl.data.preferences import PreferenceDataset
from pbrl.data.sources import EpisodeSource
from pbrl.episodes import Segment
from pbrl.errors import InputError, make_unknown_name_error
from storage.repositories.episodes import load_episode_arrays
from storage.repositories.labels.log import LabelSelector
from storage.repositories.labels.preferences import PreferenceReader
from storage.repositories.pair_sets import PairSet
from storage.repositories.teachers import list_labelling_teachers
from storage.workspace import Workspace

RewardInput = Literal["state", "video"]


def read_preferences(
    workspace: Workspace, pair_set: PairSet, teachers: Sequence[str] = ()
) -> tuple[PreferenceDataset, list[Segment]]:
    """Return the labels of `teachers`, or of all teachers except excluded participants, and their segments."""
    known_ids = workspace.db.read(list_labelling_teachers, pair_set.id)
    if unknown_names := [name for name in teachers if name not in known_ids]:
        raise make_unknown_name_error("teacher", unknown_names[0], known_ids)
    teacher_ids = [known_ids[name] for name in teachers] or None
    reader = PreferenceReader(
        LabelSelector(pair_set.id, teacher_ids=teacher_ids, is_on_goal=not teachers, omits_excluded=True)
    )
    if not (preferences := workspace.db.read(reader.read_dataset)):
        raise InputError(f"{pair_set.name} has no labels to learn from. Add some with `preflab label`.")
    return preferences, reader.segments


def resolve_input_kind(
    workspace: Workspace, pair_set: PairSet, segment: Segment, input_kind: RewardInput | None
) -> RewardInput:
    """Return `input_kind` if `pair_set` offers it, or the default if it is None. `segment` is any of its segments."""
    has_states = True
    if pair_set.episode_source == EpisodeSource.EPISODE_SET and segment.episode:
        # If the episode has no states, the segment's observations are reduced frame embeddings.
        arrays = workspace.db.read(load_episode_arrays, segment.episode)
        has_states = bool(arrays.observations.size or arrays.actions.size)
    if input_kind == "state" and not has_states:
        raise InputError(f"The input is 'state', but the episodes of {pair_set.name} have no states; expected 'video'.")
    if input_kind == "video" and not pair_set.has_video:
        raise InputError(f"The input is 'video', but the pairs of {pair_set.name} have no video; expected 'state'.")
    return input_kind or ("state" if has_states else "video")
