"""Dynamic programming against brute-force enumeration of histories from the definition."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.catalog import make_fork, make_gridworld
from pbrl.dueling.mdps.definition import Feature
from pbrl.dueling.mdps.planning import (
    POLICY_BATCH_SIZE,
    compute_expectations,
    compute_optimal_score,
    compute_true_scores,
    plan_for_weights,
)
from pbrl.dueling.mdps.policy_summary import list_likely_decisions
from tests.support.dueling import make_random_definition

given_seed = given(st.integers(0, 10**6))
few_examples = settings(max_examples=10, derandomize=True, deadline=None)


def make_small_definition(seed):
    rng = np.random.default_rng(seed)
    definition = make_random_definition(rng, states=3, actions=2, horizon=4, features=3, spread=2)
    capped = Feature(name="capped", weight=rng.normal(), values={"s0": {"a1": 1}, "s1": -2}, at_most=2)
    return definition.model_copy(update={"features": [*definition.features, capped], "start": {"s0": 0.7, "s1": 0.3}})


def compute_features(definition, history):
    totals, counted_steps = np.zeros(len(definition.features)), {feature.name: [] for feature in definition.features}
    for step, (state, action) in enumerate(history):
        for column, feature in enumerate(definition.features):
            value = feature.values.get(state, 0)
            value = value.get(action, 0) if isinstance(value, dict) else value
            is_active = feature.after is None or any(earlier < step for earlier in counted_steps[feature.after])
            if value and is_active and len(counted_steps[feature.name]) < (feature.at_most or np.inf):
                totals[column] += value
                counted_steps[feature.name].append(step)
    return totals


def list_next_states(definition, history):
    return (definition.get_transition(*history[-1]) if history else definition.start).items()


def compute_best_score(definition, history=()):
    if len(history) == definition.horizon:
        return compute_features(definition, history) @ [feature.weight for feature in definition.features]
    return sum(
        probability * max(compute_best_score(definition, (*history, (state, action))) for action in definition.actions)
        for state, probability in list_next_states(definition, history)
    )


def enumerate_histories(definition, structure, policy, history=(), memory=0, probability=1.0):
    if len(history) == definition.horizon:
        yield probability, history
        return
    for name, step_probability in list_next_states(definition, history):
        state = definition.states.index(name)
        action = policy[len(history), memory, state]
        next_history = (*history, (name, definition.actions[action]))
        next_memory = structure.next_memory[memory, state, action]
        yield from enumerate_histories(
            definition, structure, policy, next_history, next_memory, probability * step_probability
        )


@few_examples
@given_seed
def test_expectations_match_enumeration(seed):
    definition = make_small_definition(seed)
    mdp = build_mdp(definition)
    policies = np.random.default_rng(seed).integers(2, size=(POLICY_BATCH_SIZE + 2, *mdp.structure.policy_shape))
    expected = compute_expectations(mdp.structure, mdp.transitions, policies)
    for index in (0, POLICY_BATCH_SIZE + 1):
        outcomes = list(enumerate_histories(definition, mdp.structure, policies[index]))
        features = sum(probability * compute_features(definition, history) for probability, history in outcomes)
        visits = [
            sum(probability * history[:-1].count(cell) for probability, history in outcomes)
            for cell in product(definition.states, definition.actions)
        ]
        assert expected.features[index] == pytest.approx(features)
        assert expected.visits[index] == pytest.approx(visits)


@few_examples
@given_seed
def test_optimal_score_matches_enumeration(seed):
    definition = make_small_definition(seed)
    assert compute_optimal_score(build_mdp(definition)) == pytest.approx(compute_best_score(definition))


def test_trajectory_features_match_definition_and_bound():
    definition = make_small_definition(0)
    structure = build_mdp(definition).structure
    for steps in product(product(range(3), range(2)), repeat=definition.horizon):
        features = structure.build_trajectory(*np.array(steps).T).features
        history = [(definition.states[state], definition.actions[action]) for state, action in steps]
        assert np.allclose(features, compute_features(definition, history))
        assert np.linalg.norm(features) <= structure.feature_bound


def test_rollout_mean_matches_expected_features():
    mdp, rng = build_mdp(make_small_definition(1)), np.random.default_rng(0)
    policies = rng.integers(2, size=(1, *mdp.structure.policy_shape))
    sampled = np.array([mdp.sample_trajectory(policies[0], rng).features for _ in range(4000)])
    error = sampled.mean(axis=0) - compute_expectations(mdp.structure, mdp.transitions, policies).features[0]
    assert np.all(np.abs(error) <= 4 * sampled.std(axis=0) / np.sqrt(len(sampled)))


def test_markov_policies_are_suboptimal_on_fork():
    definition = make_fork()
    mdp = build_mdp(definition)
    merge = definition.states.index("merge")
    # Actions matter only at the merge state, so these are all the distinct Markov policies.
    markov_policies = np.zeros((3**4, *mdp.structure.policy_shape), dtype=int)
    markov_policies[..., merge] = np.array(list(product(range(3), repeat=4)))[..., None]
    assert compute_true_scores(mdp, markov_policies).max() == pytest.approx(0.5)
    assert compute_optimal_score(mdp) == pytest.approx(1.5)


def test_optimal_fork_decisions_depend_on_memory():
    definition = make_fork()
    mdp = build_mdp(definition)
    (policy,) = plan_for_weights(mdp.structure, mdp.transitions, mdp.weights[None])
    at_merge = [decision for decision in list_likely_decisions(definition, mdp, policy) if decision["state"] == "merge"]
    assert {
        (decision["step"], decision["remembers"], decision["action"], decision["chance"]) for decision in at_merge
    } == {
        (3, "came north", "north", 0.5),
        (3, "came south", "south", 0.5),
    }


def test_optimal_gridworld_policy_reaches_key_and_door():
    mdp = build_mdp(make_gridworld())
    policies = plan_for_weights(mdp.structure, mdp.transitions, mdp.weights[None])
    key, door, _, lava = compute_expectations(mdp.structure, mdp.transitions, policies).features[0]
    assert key > 0.99
    assert door > 0.9
    assert lava < 0.05
