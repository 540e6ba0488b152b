"""Splitting pairs into a training set and a test set that share no episode or, failing that, no step."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.data.overlaps import OverlapIndex
from pbrl.episodes import Segment

TEST_FRACTION = 0.2


class SplitKind(StrEnum):
    """What the test pairs do not share with the training pairs."""

    EPISODES = "episodes"
    SEGMENTS = "segments"
    PAIRS = "pairs"


class Split(NamedTuple):
    kind: SplitKind
    is_training: Booleans
    is_test: Booleans
    """Shape (N,), like `is_training`. A pair with one training segment and one test segment is in neither set."""


def get_episode_ids(segments: Sequence[Segment]) -> list[str]:
    """Return each segment's episode id. A segment with an unknown episode counts as a separate episode."""
    return [segment.episode or segment.digest for segment in segments]


def select_held_out_segments(
    segments: Sequence[Segment], segment_indices: Integers, rng: np.random.Generator
) -> Booleans:
    """Return a mask of the segments in `TEST_FRACTION` of the episodes.

    A pair with only one held-out segment is unusable, so episodes that are linked by pairs are held out together.
    """
    episode_ids, episode_indices = np.unique(get_episode_ids(segments), return_inverse=True)
    edges = tuple(episode_indices[segment_indices].T)
    graph = coo_array((np.ones(len(segment_indices)), edges), shape=(len(episode_ids), len(episode_ids)))
    group_count, groups = connected_components(graph, directed=False)
    order = np.lexsort((rng.random(len(episode_ids)), rng.permutation(group_count)[groups]))
    return np.isin(episode_indices, order[: max(1, round(TEST_FRACTION * len(episode_ids)))])


def split_pairs(segments: Sequence[Segment], segment_indices: Integers, rng: np.random.Generator) -> Split:
    """Split N pairs by the strictest kind that the data allows. `segment_indices` has shape (N, 2)."""
    overlaps = OverlapIndex(segments)
    has_episodes = all(segment.episode for segment in segments)
    if has_episodes:
        is_held_out = select_held_out_segments(segments, segment_indices, rng)
    else:
        is_held_out = _select_held_out_groups(overlaps, segment_indices, rng)
    is_test = is_held_out[segment_indices].all(axis=1)
    # Segments overlap across the boundary if one extends into the next episode, or if a group was divided.
    is_excluded = is_held_out | overlaps.find_overlapping(segment_indices[is_test].ravel())
    is_training = ~is_excluded[segment_indices].any(axis=1)
    if has_episodes or (is_training.any() and is_test.any()):
        return Split(SplitKind.EPISODES if has_episodes else SplitKind.SEGMENTS, is_training, is_test)

    # Labels of one pair stay together, in either order of its segments.
    distinct_pairs, pair_indices = np.unique(np.sort(segment_indices, axis=1), axis=0, return_inverse=True)
    test_count = max(1, round(TEST_FRACTION * len(distinct_pairs)))
    is_test = rng.permutation(len(distinct_pairs))[pair_indices.ravel()] < test_count
    return Split(SplitKind.PAIRS, ~is_test, is_test)


def find_unseen_pairs(
    training_segments: Sequence[Segment], test_segments: Sequence[Segment], test_segment_indices: Integers
) -> tuple[SplitKind, Booleans]:
    """Return the split kind, and a mask of the test pairs that share no episode or step with the training set."""
    segments, training_count = [*training_segments, *test_segments], len(training_segments)
    is_seen = OverlapIndex(segments).find_overlapping(np.arange(training_count))[training_count:]
    is_seen |= np.isin(get_episode_ids(test_segments), get_episode_ids(training_segments))
    kind = SplitKind.EPISODES if all(segment.episode for segment in segments) else SplitKind.SEGMENTS
    return kind, ~is_seen[test_segment_indices].any(axis=1)


def _select_held_out_groups(overlaps: OverlapIndex, segment_indices: Integers, rng: np.random.Generator) -> Booleans:
    """Return a mask of about `TEST_FRACTION` of the segments: the whole overlap groups of random pairs.

    If one group has over half of the segments, a contiguous part of that group is selected instead.
    """
    groups = overlaps.find_groups()
    sizes, target_count = np.bincount(groups), round(TEST_FRACTION * len(groups))
    if sizes.max() > len(groups) / 2:
        nearest = overlaps.sort_group_by_distance(int(rng.choice(np.flatnonzero(groups == sizes.argmax()))))
        return np.isin(np.arange(len(groups)), nearest[:target_count])
    is_held_out, held_out_count = np.zeros(len(sizes), bool), 0
    for pair_groups in rng.permutation(groups[segment_indices]):
        for group in pair_groups:
            held_out_count += 0 if is_held_out[group] else sizes[group]
            is_held_out[group] = True
        if held_out_count >= target_count:
            break
    return is_held_out[groups]


def compute_accuracy(predicted_returns: Floats, segment_indices: Integers, targets: Floats) -> float:
    """Return the accuracy on the pairs whose target is not a tie. Equal predicted returns score 0.5."""
    logits = predicted_returns[segment_indices[:, 0]] - predicted_returns[segment_indices[:, 1]]
    return float(np.mean(1 - np.abs((np.sign(logits) + 1) / 2 - targets), where=targets != 0.5))
