from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from pbrl.data.labels import Choice
from pbrl.dueling.algorithms.base import DuelingSettings
from pbrl.dueling.algorithms.constants import TheoryBounds
from pbrl.dueling.algorithms.policy_class import PolicyClass
from pbrl.dueling.arena import ALGORITHMS, Arena
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.catalog import make_fork, make_gridworld, make_riverswim
from pbrl.dueling.mdps.planning import compute_expectations, compute_true_scores
from pbrl.dueling.mdps.tabular import MDP
from pbrl.errors import InputError
from tests.support.dueling import make_random_definition, sample_logistic_choice, simulate_duels

SMALL_SETTINGS = DuelingSettings(policies=40)


def make_random_mdp(seed) -> MDP:
    rng = np.random.default_rng(seed)
    return build_mdp(make_random_definition(rng, states=5, actions=2, horizon=5, features=3, spread=4))


def run_duels(mdp, algorithm, round_count, settings=SMALL_SETTINGS, seed=0):
    arena = Arena(mdp, algorithm, settings, seed)
    simulate_duels(arena, round_count, np.random.default_rng(seed))
    return arena


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_regret_satisfies_paper_claims_1_and_2(seed):
    mdp = make_random_mdp(seed)
    structure = mdp.structure
    unit_structure = replace(structure, step_features=structure.step_features / structure.feature_bound, weight_bound=1)
    mdp = replace(mdp, structure=unit_structure, weights=mdp.weights / np.linalg.norm(mdp.weights))
    arena = Arena(mdp, "random", SMALL_SETTINGS, seed)
    scores = np.array([compute_true_scores(mdp, arena.propose_duel().proposal.policies) for _ in range(30)])
    regret = arena.compute_regret()
    assert regret.score[-1] == pytest.approx(np.sum(2 * arena.optimal_score - scores.sum(axis=1)) / 2)

    def compute_preference_regret(comparator_score):
        return np.sum(expit(comparator_score - scores).sum(axis=1) - 1) / 2

    # Claim 1: no policy makes the preference regret larger than the one with the best score does.
    comparators = PolicyClass.for_known_model(unit_structure, mdp.transitions, 100, np.random.default_rng(seed))
    assert regret.preference[-1] == pytest.approx(compute_preference_regret(arena.optimal_score))
    assert max(map(compute_preference_regret, comparators.features @ mdp.weights)) <= regret.preference[-1] + 1e-9
    # Claim 2, in every round.
    assert np.all(regret.score / (2 * (np.e + 1)) <= regret.preference + 1e-12)
    assert np.all(regret.preference <= regret.score / 2 + 1e-12)


@pytest.mark.parametrize("algorithm", ["lpbrl", "lpbrl-unknown"])
@pytest.mark.parametrize("seed", range(3))
def test_practical_mode_prunes_and_keeps_optimal_policy(algorithm, seed):
    arena, rng = Arena(build_mdp(make_fork()), algorithm, SMALL_SETTINGS, seed), np.random.default_rng(seed)
    learner = arena.learner
    for _ in range(12):
        simulate_duels(arena, 50, rng)
        candidates = learner.policy_class.policies[learner.candidate_indices]
        assert arena.compute_suboptimality(candidates).min() < 1e-9
    assert learner.candidate_count < len(learner.policy_class.policies) / 2


def test_narrow_theory_mode_prunes_and_keeps_best_policy():
    mdp, rng = build_mdp(make_fork()), np.random.default_rng(0)
    # A width of 5 is two and a half standard errors of the logit of an even duel.
    scale = 5 / TheoryBounds(mdp.structure, SMALL_SETTINGS.policies).compute_width(300)
    arena = Arena(mdp, "lpbrl", replace(SMALL_SETTINGS, mode="theory", width_scale=scale), seed=0)
    scores = arena.learner.policy_class.features @ mdp.weights
    for _ in range(300):
        simulate_duels(arena, 1, rng)
        assert scores.argmax() in arena.learner.candidate_indices
    assert arena.learner.candidate_count < len(scores) / 2


@pytest.mark.parametrize("algorithm", ["lpbrl", "lpbrl-unknown"])
def test_theory_mode_prunes_nothing_in_short_run(algorithm):
    learner = run_duels(build_mdp(make_riverswim()), algorithm, 60, replace(SMALL_SETTINGS, mode="theory")).learner
    assert learner.candidate_count == len(learner.policy_class.policies) > 10


def test_only_history_dependent_learners_solve_fork():
    arenas = {algorithm: run_duels(build_mdp(make_fork()), algorithm, 600) for algorithm in ALGORITHMS}
    regret = {algorithm: arena.compute_regret().score[-1] for algorithm, arena in arenas.items()}
    suboptimality = {
        name: arena.compute_suboptimality(arena.learner.get_best_policy()[None]).item()
        for name, arena in arenas.items()
    }
    assert suboptimality == pytest.approx({"lpbrl": 0, "lpbrl-unknown": 0, "dps": 1, "random": 0})
    assert max(regret["lpbrl"], regret["lpbrl-unknown"]) < min(regret["dps"], regret["random"]) / 2


def test_dps_learns_additive_rewards():
    arena = run_duels(build_mdp(make_riverswim()), "dps", 600)
    assert np.diff(arena.compute_regret().score)[-100:].mean() < arena.optimal_score / 4


@pytest.mark.parametrize("algorithm", ["lpbrl-unknown", "dps"])
def test_unknown_model_learners_ignore_true_parameters(algorithm):
    mdp = make_random_mdp(0)
    reference = Arena(mdp, algorithm, SMALL_SETTINGS, seed=0)
    restricted = Arena(mdp, algorithm, SMALL_SETTINGS, seed=0)
    learner_rng, _ = np.random.default_rng(0).spawn(2)
    restricted.learner = ALGORITHMS[algorithm](
        replace(mdp, transitions=None, weights=None), SMALL_SETTINGS, learner_rng
    )
    regrets = [simulate_duels(arena, 50, np.random.default_rng(0)).score for arena in (reference, restricted)]
    assert regrets[0].tolist() == regrets[1].tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_seed_determines_regret(algorithm):
    first, repeated, other = (
        run_duels(make_random_mdp(0), algorithm, 30, seed=seed).compute_regret().score for seed in (1, 1, 2)
    )
    assert first.tolist() == repeated.tolist() != other.tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_late_labels_count_unless_retracted(algorithm):
    mdp, rng = make_random_mdp(3), np.random.default_rng(0)
    arenas = [Arena(mdp, algorithm, SMALL_SETTINGS, seed=0) for _ in range(2)]
    duels, retracted_duels = ([arena.propose_duel() for _ in range(150)] for arena in arenas)
    initial_gap = arenas[0].compute_regret().score[-1] / 150
    for duel, same_duel in reversed(list(zip(duels, retracted_duels, strict=True))):
        choice = sample_logistic_choice(mdp.compute_score(duel.first), mdp.compute_score(duel.second), rng)
        arenas[0].record_choice(duel, choice)
        arenas[1].record_choice(same_duel, Choice.FIRST, count=20)
        arenas[1].record_choice(same_duel, Choice.FIRST, count=-20)
        arenas[1].record_choice(same_duel, choice)
    trained_gap, retracted_gap = (
        arena.compute_suboptimality(arena.learner.get_best_policy()[None]).item() for arena in arenas
    )
    assert retracted_gap == pytest.approx(trained_gap)
    assert trained_gap < initial_gap


@pytest.mark.parametrize("algorithm", ["lpbrl", "lpbrl-unknown", "random"])
def test_delaying_labels_until_needed_keeps_regret(algorithm):
    mdp, rng = make_random_mdp(3), np.random.default_rng(0)
    arena, delayed, delivery_count = Arena(mdp, algorithm, SMALL_SETTINGS, seed=0), [], 0
    for _ in range(300):
        delivery_count += arena.learner.needs_labels
        while delayed and arena.learner.needs_labels:
            arena.record_choice(*delayed.pop(0))
        duel = arena.propose_duel()
        delayed.append(
            (duel, sample_logistic_choice(mdp.compute_score(duel.first), mdp.compute_score(duel.second), rng))
        )
    assert delivery_count < 150
    assert arena.compute_regret().score == pytest.approx(run_duels(mdp, algorithm, 300).compute_regret().score)


def test_skips_vary_proposals_without_pruning():
    mdp = build_mdp(make_gridworld())
    arena, feature_keys = Arena(mdp, "lpbrl", SMALL_SETTINGS, seed=0), set()
    for _ in range(40):
        duel = arena.propose_duel()
        arena.record_choice(duel, Choice.SKIP)
        feature_keys.add(
            compute_expectations(mdp.structure, mdp.transitions, duel.proposal.policies).features.tobytes()
        )
    assert len(feature_keys) >= mdp.structure.feature_dim
    assert arena.learner.candidate_count == len(arena.learner.policy_class.policies)


@pytest.mark.parametrize("algorithm", ["lpbrl", "lpbrl-unknown"])
def test_lpbrl_handles_loose_bound_and_large_features(algorithm):
    mdp = build_mdp(make_fork())
    scaled = replace(mdp.structure, step_features=1e5 * mdp.structure.step_features, weight_bound=1e6)
    arena = run_duels(replace(mdp, structure=scaled, weights=mdp.weights / 1e5), algorithm, 300)
    assert arena.compute_suboptimality(arena.learner.get_best_policy()[None]) == pytest.approx(0)


def test_logistic_choice_follows_score_difference():
    rng = np.random.default_rng(0)
    first_rate = np.mean([sample_logistic_choice(3.0, 2.0, rng) == Choice.FIRST for _ in range(4000)])
    assert first_rate == pytest.approx(0.731, abs=0.025)


@pytest.mark.parametrize(
    ("algorithm", "overrides", "message"),
    [
        ("lpbr", {}, "Did you mean lpbrl"),
        ("dps", {"mode": "theory"}, "algorithm is 'dps'"),
        ("lpbrl", {"mode": "paper"}, "Unknown mode"),
        ("lpbrl", {"policies": 10**6}, "from 2 to 2,000"),
        ("lpbrl", {"width_scale": float("nan")}, "width_scale must be a finite number of 0 or more, not nan"),
    ],
)
def test_invalid_settings_are_rejected(algorithm, overrides, message):
    with pytest.raises(InputError, match=message):
        Arena(build_mdp(make_fork()), algorithm, DuelingSettings(**overrides), seed=0)
