"""Conversion of an `MdpDefinition` to an array-based `MDP`, with the memory states that its features need."""

import math

import numpy as np

from pbrl.arrays import Floats, Integers
from pbrl.dueling.mdps.definition import Distribution, Feature, MdpDefinition
from pbrl.dueling.mdps.tabular import MDP, MdpStructure


def build_mdp(definition: MdpDefinition) -> MDP:
    next_memory, step_features = _build_memory_tables(definition)
    structure = MdpStructure(
        horizon=definition.horizon,
        start=_to_probabilities(definition, definition.start),
        next_memory=next_memory,
        step_features=step_features,
        # The default is rounded up to a power of two, so that it does not reveal the exact norm to learners.
        weight_bound=definition.weight_bound or 2.0 ** math.ceil(math.log2(definition.weight_norm)),
    )
    transitions = [
        [_to_probabilities(definition, definition.get_transition(state, action)) for action in definition.actions]
        for state in definition.states
    ]
    return MDP(structure, np.array(transitions), np.array([feature.weight for feature in definition.features]))


def list_memory_counters(definition: MdpDefinition) -> Integers:
    """Return the number of steps that each feature has counted in each memory state, (M, d)."""
    return np.array(list(np.ndindex(*(limit + 1 for limit in definition.counter_limits))), np.int64)


def _build_memory_tables(definition: MdpDefinition) -> tuple[Integers, Floats]:
    """Return `next_memory` (M, S, A) and `step_features` (M, S, A, d)."""
    features, counters = definition.features, list_memory_counters(definition)
    names = [feature.name for feature in features]
    is_active = np.ones(counters.shape, dtype=bool)
    for column, feature in enumerate(features):
        if feature.at_most is not None:
            is_active[:, column] &= counters[:, column] < feature.at_most
        if feature.after is not None:
            is_active[:, column] &= counters[:, names.index(feature.after)] > 0
    values = np.stack([_build_feature_values(definition, feature) for feature in features], axis=-1)
    step_features = np.where(is_active[:, None, None], values, 0.0)
    limits = np.array(definition.counter_limits)
    next_counters = np.minimum(counters[:, None, None] + (step_features != 0), limits)
    next_memory = np.ravel_multi_index(tuple(np.moveaxis(next_counters, -1, 0)), (limits + 1).tolist())
    return np.asarray(next_memory), step_features


def _build_feature_values(definition: MdpDefinition, feature: Feature) -> Floats:
    values = np.zeros((len(definition.states), len(definition.actions)))
    for row, state in zip(values, definition.states, strict=True):
        value = feature.values.get(state, 0.0)
        row[:] = [value.get(name, 0.0) for name in definition.actions] if isinstance(value, dict) else value
    return values


def _to_probabilities(definition: MdpDefinition, distribution: Distribution) -> Floats:
    probabilities = np.array([distribution.get(state, 0.0) for state in definition.states])
    return probabilities / probabilities.sum()
