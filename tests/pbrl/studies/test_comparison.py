"""Study statistics on simulated participants with known error rates."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from sklearn.metrics import cohen_kappa_score

from pbrl.stats.intervals import estimate_proportion
from pbrl.studies.comparison import compare_groups
from pbrl.studies.intervals import estimate_half_widths, estimate_two_way_proportion
from pbrl.studies.quality import compute_participant_quality


def simulate_errors(rng, pair_variance, participant_variance):
    """Simulate 30 participants who each label 50 of 500 pairs with 20% errors, given fractions of a latent variance."""
    pairs, participants = np.tile(np.arange(500), 3), np.repeat(np.arange(30), 50)
    pairs = np.concatenate([rng.permutation(third) for third in np.split(pairs, 3)])
    latent = np.sqrt(pair_variance) * rng.normal(size=500)[pairs]
    latent += np.sqrt(participant_variance) * rng.normal(size=30)[participants]
    latent += np.sqrt(1 - pair_variance - participant_variance) * rng.normal(size=1500)
    return latent < ndtri(0.2), pairs, participants


def test_clustered_interval_has_nominal_coverage():
    rng, clustered, naive = np.random.default_rng(0), [], []
    for _ in range(400):
        errors, pairs, participants = simulate_errors(rng, 0.4, 0.2)
        for covered, estimate in (
            (clustered, estimate_two_way_proportion(errors, pairs, participants)),
            (naive, estimate_proportion(errors)),
        ):
            covered.append(estimate.low <= 0.2 <= estimate.high)
    assert 0.92 <= np.mean(clustered) <= 0.98
    assert np.mean(naive) < 0.7


def test_planned_half_width_matches_simulation():
    rng = np.random.default_rng(1)
    # These variance fractions give the error correlations that `estimate_half_widths` assumes.
    estimates = [estimate_two_way_proportion(*simulate_errors(rng, 0.5, 0.06)) for _ in range(100)]
    measured = np.mean([(estimate.high - estimate.low) / 2 for estimate in estimates])
    assert estimate_half_widths(500, 3, 30)[0] == pytest.approx(measured, rel=0.1)


def test_group_profiles_and_kappa_match_reference_values():
    rng = np.random.default_rng(2)
    returns = pd.DataFrame({"pair": range(60), "return_first": rng.normal(size=60), "return_second": 0.0})
    true_choices = np.where(returns["return_first"] > 0, "first", "second")
    choices = {name: np.where(rng.random(60) < 0.3, "first", true_choices) for name in ("a", "b", "c", "model")}
    choices["c"] = np.where(np.arange(60) < 6, "skip", choices["c"])
    table = pd.concat(
        returns.assign(teacher=name, group=name if name == "model" else "people", choice=column, response_ms=ms)
        for (name, column), ms in zip(choices.items(), (1000, 2000, 3000, np.nan), strict=True)
    )
    comparison = compare_groups(table)
    people, model = comparison.groups.values()
    assert (people.members, people.labels, people.pairs, people.skips.value) == (3, 180, 60, 6 / 180)
    assert (people.seconds.value, model.seconds) == (2, None)
    assert model.error_rate.value == np.mean(choices["model"] != true_choices)

    def compute_kappa(teacher_pairs):
        paired_choices = np.concatenate([[choices[a], choices[b]] for a, b in teacher_pairs], axis=1)
        return cohen_kappa_score(*paired_choices[:, (paired_choices != "skip").all(axis=0)])

    within, between = comparison.agreement
    assert within.kappa.value == pytest.approx(compute_kappa(permutations("abc", 2)))
    assert between.kappa.value == pytest.approx(compute_kappa((name, "model") for name in "abc"))
    assert between.kappa.low < between.kappa.value < between.kappa.high
    vote_sums = sum((choices[name] == "first") * 1 - (choices[name] == "second") for name in "abc")
    assert set(comparison.disputed) == set(np.flatnonzero(vote_sums * np.where(choices["model"] == "first", 1, -1) < 0))


def test_quality_counts_gold_and_repeats_and_ignores_practice():
    rows = [("p", "practice", "second"), ("g", "gold", "first"), ("h", "gold", "tie"), ("m", "main", "first")]
    rows += [("n", "main", "second"), ("m", "repeat", "first"), ("n", "repeat", "first")]
    constant_columns = {
        "return_first": 1.0,
        "return_second": 0.0,
        "response_ms": 3000,
        "watched_ms": 2500,
        "replays": 1,
    }
    table = pd.DataFrame(rows, columns=["pair", "role", "choice"]).assign(
        teacher="a", first_shown_on="left", **constant_columns
    )
    quality = compute_participant_quality(table, ["a", "invited"])
    counts = ["labels", "gold_right", "gold", "repeats_alike", "repeats"]
    assert quality[counts].to_numpy().tolist() == [[2, 1, 2, 1, 2], [0] * 5]
    assert quality.loc["a", ["error_rate", "left_rate", "median_seconds"]].tolist() == [0.5, 0.5, 3]
