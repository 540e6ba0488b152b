"""Pair features for teachers, storage, the audit and learners. Each is symmetric in the two segments."""

import re

import numpy as np

from pbrl.arrays import Floats
from pbrl.episodes import SegmentBatch
from pbrl.errors import InputError


def compute_distance(first: SegmentBatch, second: SegmentBatch) -> Floats:
    """Return the Euclidean distance between the raw, flattened segments of each pair, shape (N,)."""
    return np.linalg.norm((first.concatenate_inputs() - second.concatenate_inputs()).reshape(len(first), -1), axis=1)


def compute_magnitude(first: SegmentBatch, second: SegmentBatch, subset: str = "action") -> Floats:
    """Return the absolute difference between the segments' mean per-step norms of `subset`, shape (N,)."""
    first_norms, second_norms = (
        np.linalg.norm(select_subset(segments, subset), axis=-1).mean(axis=-1) for segments in (first, second)
    )
    return np.abs(first_norms - second_norms)


def compute_margin(predicted_first: Floats, predicted_second: Floats) -> Floats:
    """Return the absolute difference between the predicted returns of the two segments."""
    return np.abs(predicted_first - predicted_second)


def compute_dimension_features(first: SegmentBatch, second: SegmentBatch) -> dict[str, Floats]:
    """Return two features per observation and action dimension, each of shape (N,).

    They are the mean and the absolute difference of the two segments' time averages. The keys are stored covariates.
    """
    features: dict[str, Floats] = {}
    parts = {"observation": (first.observations, second.observations), "action": (first.actions, second.actions)}
    for part, arrays in parts.items():
        first_means, second_means = (values.mean(axis=-2).T for values in arrays)
        for index, (first_mean, second_mean) in enumerate(zip(first_means, second_means, strict=True)):
            features[f"mean of {part} {index}"] = (first_mean + second_mean) / 2
            features[f"gap in {part} {index}"] = np.abs(first_mean - second_mean)
    return features


def select_subset(segments: SegmentBatch, subset: str) -> Floats:
    """Return the values that `subset` names, shape (N, steps, dimensions).

    `subset` is `action`, `observation` or `displacement` (the change of the observation per step, which has one step
    fewer), optionally with a range of dimensions such as `action[0:3]`.
    """
    match = re.fullmatch(r"(action|observation|displacement)(?:\[(\d+):(\d+)\])?", subset)
    if match is None:
        raise InputError(
            f"Unknown feature subset {subset!r}. Use action, observation or displacement, "
            "optionally with a range such as displacement[0:3]."
        )
    values = segments.actions if match[1] == "action" else segments.observations
    dimension_count = values.shape[-1]
    start, stop = (int(match[2]), int(match[3])) if match[2] else (0, dimension_count)
    if not start < stop <= dimension_count:
        raise InputError(f"The range in {subset!r} must lie within the task's dimensions, [0:{dimension_count}].")
    values = values[..., start:stop]
    return np.diff(values, axis=-2) if match[1] == "displacement" else values
