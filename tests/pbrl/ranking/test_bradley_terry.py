import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from benchmarks.ranking import sample_pairs, simulate_labels
from pbrl.ranking import bradley_terry
from pbrl.ranking.bradley_terry import Comparisons, fit_bradley_terry
from pbrl.ranking.selection import estimate_confidence, select_pairs
from pbrl.ranking.uncertainty import compute_clustered_half_widths, compute_half_widths, compute_win_probabilities


def make_comparisons(rows):
    first, second, votes = np.array(rows, int).reshape(-1, 3).T
    return Comparisons(first, second, votes.astype(float), np.zeros(len(votes), int))


def test_scores_match_a_generic_optimizer_with_ties():
    rng = np.random.default_rng(0)
    labels = simulate_labels(rng.normal(size=8), *sample_pairs(8, 600, rng), rng, tie_odds=0.4)
    fit = fit_bradley_terry(labels, 8)

    def compute_loss(parameters):
        first, second = parameters[labels.first], parameters[labels.second]
        weights = np.exp([second, parameters[-1] + np.log(2) + (first + second) / 2, first])
        likelihoods = np.choose(labels.votes.astype(int) + 1, weights) / weights.sum(axis=0)
        return parameters[:-1] @ parameters[:-1] / (2 * fit.prior_variance) - np.log(likelihoods).sum()

    expected = minimize(compute_loss, np.zeros(9)).x
    np.testing.assert_allclose([*fit.scores, np.log(fit.tie_odds)], expected, atol=1e-3)


def test_two_items_get_the_log_odds_and_their_binomial_interval():
    fit = fit_bradley_terry(make_comparisons([(0, 1, 1)] * 300 + [(1, 0, 1)] * 100), 2)
    assert fit.scores[0] - fit.scores[1] == pytest.approx(np.log(3), abs=0.005)
    assert 2 * compute_half_widths(fit)[0] == pytest.approx(1.96 * np.sqrt(1 / 300 + 1 / 100), rel=0.01)
    assert compute_win_probabilities(fit, np.arange(2))[0, 1] == pytest.approx(0.75, abs=0.002)


def test_random_teacher_gets_no_weight():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20)
    labels = simulate_labels(scores, *sample_pairs(20, 3000, rng), rng, teacher_weights=(1.5, 1.5, 0.0))
    np.testing.assert_allclose(fit_bradley_terry(labels, 20).teacher_weights, [1.5, 1.5, 0], atol=0.2)


def test_approximate_variances_are_close_to_exact(monkeypatch):
    rng = np.random.default_rng(0)
    labels = simulate_labels(rng.normal(size=200), *sample_pairs(200, 2000, rng), rng)
    exact = fit_bradley_terry(labels, 200).variances
    monkeypatch.setattr(bradley_terry, "MAX_DENSE_ITEMS", 0)
    np.testing.assert_allclose(fit_bradley_terry(labels, 200).variances, exact, rtol=0.1)


def test_disconnected_items_have_no_win_probability():
    fit = fit_bradley_terry(make_comparisons([(0, 1, 1), (2, 3, -1)]), 4)
    assert fit.components.tolist() == [0, 0, 1, 1]
    assert np.isnan(compute_win_probabilities(fit, np.arange(4))[0]).tolist() == [False, False, True, True]


def test_repeating_labels_of_the_same_episodes_does_not_narrow_a_group_interval():
    episodes = np.array([(a, b) for a in range(5) for b in range(5, 10)])
    quality = np.array([0, 2, 4, 6, 8, 1, 3, 5, 7, 9])
    half_widths = []
    for repeat_count in (4, 40):
        clusters = np.tile(episodes, (repeat_count, 1))
        labels = make_comparisons([(0, 1, np.sign(quality[a] - quality[b])) for a, b in clusters])
        half_widths.append(compute_clustered_half_widths(fit_bradley_terry(labels, 2), labels, clusters)[0])
    assert half_widths[1] == pytest.approx(half_widths[0], rel=0.1)


ROWS = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(-1, 1)).filter(lambda row: row[0] != row[1])
)


@given(ROWS)
def test_scores_are_finite_centered_and_independent_of_sides(rows):
    fit = fit_bradley_terry(make_comparisons(rows), 6)
    swapped = fit_bradley_terry(make_comparisons([(b, a, -vote) for a, b, vote in rows]), 6)
    assert np.isfinite([fit.scores, fit.variances]).all()
    assert abs(fit.scores.mean()) < 1e-9
    np.testing.assert_allclose(fit.scores, swapped.scores, atol=1e-3)


@given(ROWS, st.integers(0, 5))
def test_selected_pairs_are_new_and_within_a_stratum(rows, worst_count):
    strata, used = np.array([0, 0, 0, 0, 1, 1]), {frozenset(row[:2]) for row in rows}
    fit = fit_bradley_terry(make_comparisons(rows), 6)
    pairs = select_pairs(fit, 100, worst_count, strata, [row[:2] for row in rows], np.random.default_rng(0))
    allowed = {frozenset((a, b)) for a in range(6) for b in range(a) if strata[a] == strata[b]} - used
    assert len(pairs) == len(allowed)
    assert set(map(frozenset, pairs)) == allowed


def test_selected_pairs_find_the_worst_items_and_confidence_rises():
    rng, rows, confidences = np.random.default_rng(0), [], []
    for _ in range(25):
        fit = fit_bradley_terry(make_comparisons(rows), 40)
        confidences.append(estimate_confidence(fit, 4))
        pairs = select_pairs(fit, 5, 4, np.zeros(40, int), [row[:2] for row in rows], rng)
        rows += [(a, b, np.sign(a - b)) for a, b in pairs]
    assert set(np.argsort(fit.scores)[:4]) == {0, 1, 2, 3}
    assert confidences[0] < 0.2 < 0.8 < confidences[-1]
