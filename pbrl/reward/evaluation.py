"""Fitting a reward model to labels, and scoring it on held-out pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbrl.arrays import Floats, Integers
from pbrl.config import RunConfig
from pbrl.data.labels import choose_by_score, encode_targets
from pbrl.data.preferences import PreferenceDataset
from pbrl.data.splits import SplitKind, compute_accuracy, find_unseen_pairs, split_pairs
from pbrl.episodes import Segment, SegmentBatch, stack_segments
from pbrl.errors import InputError
from pbrl.reward.fitted import FittedRewardModel, InputKind, fit_state_reward, fit_video_reward


@dataclass(frozen=True)
class LabelledSegments:
    preferences: PreferenceDataset
    segments: list[Segment]
    """The same segments as `preferences.segments`, with their episode ids and true returns."""


@dataclass(frozen=True)
class EvaluationPairs:
    segments: Sequence[Segment]
    segment_indices: Integers
    """The indices in `segments` of each pair's first and second segment, shape (N, 2)."""
    targets: Floats
    reference: str
    """The source of `targets`, such as "true return" or "labels"."""


@dataclass(frozen=True)
class RewardModelScore:
    """The result of `fit_and_score`. Its field names, except `model`, are public JSON keys."""

    test_accuracy: float
    reference: str
    train_labels: int
    test_pairs: int
    split: str
    model: FittedRewardModel
    """The model that was scored, which was fitted to the training labels only."""


def _stack_observations(segments: Sequence[Segment]) -> Floats:
    return stack_segments(segments).observations


def fit_and_score(
    labelled: LabelledSegments,
    config: RunConfig,
    test: EvaluationPairs | None = None,
    input_kind: InputKind = "state",
    embed_segments: Callable[[Sequence[Segment]], Floats] = _stack_observations,
) -> RewardModelScore:
    """Fit a reward model to `labelled` and return it with its accuracy on `test`.

    If `test` is None, a fifth of the episodes, segments or pairs of `labelled` are held out.
    For `input_kind="video"`, `embed_segments` returns the frame embeddings of N segments, shape (N, frames, D).
    By default they are the segments' observations.
    """

    def build_batch(segments: Sequence[Segment]) -> SegmentBatch:
        if input_kind == "state":
            return stack_segments(segments)
        embeddings = embed_segments(segments)
        return SegmentBatch(embeddings, embeddings[..., :0])

    if input_kind == "video":
        labelled = replace(labelled, preferences=replace(labelled.preferences, segments=build_batch(labelled.segments)))
    training, test, split_kind = _drop_seen_pairs(labelled, test) if test else _split_labels(labelled, config.seed)
    test_count = int(np.sum(test.targets != 0.5))
    if not training or not test_count:
        raise InputError(
            f"Too few pairs remain after the split: {len(training):,} for training and {test_count:,} for testing. "
            "Label more pairs, or provide test pairs from other episodes."
        )
    test_batch, input_dim = build_batch(test.segments), training.segments.input_dim
    if test_batch.input_dim != input_dim:
        raise InputError(f"The test pairs have {test_batch.input_dim} values per step; expected {input_dim}.")
    model = (fit_video_reward if input_kind == "video" else fit_state_reward)(training, config)
    returns = model.predict(test_batch.concatenate_inputs()).sum(axis=1)
    accuracy = compute_accuracy(returns, test.segment_indices, test.targets)
    return RewardModelScore(accuracy, test.reference, len(training), test_count, split_kind.value, model)


def _split_labels(labelled: LabelledSegments, seed: int) -> tuple[PreferenceDataset, EvaluationPairs, SplitKind]:
    preferences, segments = labelled.preferences, labelled.segments
    kind, is_training, is_test = split_pairs(segments, preferences.segment_indices, np.random.default_rng(seed))
    returns = np.array([segment.true_return for segment in segments], np.float64)
    if np.isnan(returns).any():
        test = EvaluationPairs(segments, preferences.segment_indices[is_test], preferences.targets[is_test], "labels")
    else:
        indices = np.unique(preferences.segment_indices[is_test], axis=0)  # Several teachers may label one pair.
        test = EvaluationPairs(segments, indices, encode_targets(choose_by_score(*returns[indices.T])), "true return")
    return preferences.select_subset(is_training), test, kind


def _drop_seen_pairs(
    labelled: LabelledSegments, test: EvaluationPairs
) -> tuple[PreferenceDataset, EvaluationPairs, SplitKind]:
    kind, is_unseen = find_unseen_pairs(labelled.segments, test.segments, test.segment_indices)
    if not is_unseen.any():
        raise InputError(
            "Every test pair comes from an episode of the training pairs, or overlaps one of their segments. "
            "Use pairs from other episodes, such as a pair set generated with another seed."
        )
    return (
        labelled.preferences,
        replace(test, segment_indices=test.segment_indices[is_unseen], targets=test.targets[is_unseen]),
        kind,
    )
