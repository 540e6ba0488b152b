"""Measures the ranking's accuracy, coverage, speed and label efficiency on simulated labels.

Run `python -m benchmarks.ranking [solver] [coverage] [speed] [selection]`. `solver` needs choix.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pbrl.ranking.bradley_terry import Comparisons, compute_outcome_probabilities, fit_bradley_terry
from pbrl.ranking.selection import SETTLED_CONFIDENCE, estimate_confidence, select_pairs
from pbrl.ranking.uncertainty import compute_clustered_half_widths, compute_half_widths
from tests.support.harness import run_command

FIRST_SEED = 1000


def sample_pairs(item_count, label_count, rng):
    first = rng.integers(item_count, size=label_count)
    return first, (first + rng.integers(1, item_count, label_count)) % item_count


def simulate_labels(scores, first, second, rng, tie_odds=0.0, teacher_weights=(1.0,)):
    teachers = rng.integers(len(teacher_weights), size=len(first))
    gaps = np.array(teacher_weights)[teachers] * (scores[first] - scores[second])
    wins, losses, _ = compute_outcome_probabilities(gaps, tie_odds)
    draws = rng.random(len(first))
    return Comparisons(first, second, np.select([draws < wins, draws < wins + losses], [1.0, -1.0], 0.0), teachers)


def compare_with_choix():
    import choix

    rng = np.random.default_rng(FIRST_SEED)
    for item_count, label_count in ((10, 2000), (100, 20_000)):
        labels = simulate_labels(rng.normal(size=item_count), *sample_pairs(item_count, label_count, rng), rng)
        fit = fit_bradley_terry(labels, item_count)
        wins = [(a, b) if vote > 0 else (b, a) for a, b, vote, _ in zip(*labels, strict=True)]
        same_prior = choix.opt_pairwise(item_count, wins, alpha=0.5 / fit.prior_variance, tol=1e-9)
        unregularized = choix.ilsr_pairwise(item_count, wins)
        gaps = [np.abs(fit.scores - scores + scores.mean()).max() for scores in (same_prior, unregularized)]
        print(
            f"{item_count} items, {label_count} labels: within {gaps[0]:.1e} at equal priors, {gaps[1]:.3f} with none"
        )


def measure_coverage():
    scenarios = [
        (2, 100, 0.5, (1.0,), 1000),
        (5, 200, 0.3, (1.0,), 400),
        (30, 300, 0.0, (1.0,), 100),
        (100, 500, 0.2, (1.0,), 40),
        (100, 5000, 0.2, (1.6, 1.2, 1.2, 0.0), 40),
        (2000, 20_000, 0.2, (1.0,), 3),
    ]
    for item_count, label_count, tie_odds, weights, repeat_count in scenarios:
        is_covered = []
        for seed in range(FIRST_SEED, FIRST_SEED + repeat_count):
            rng = np.random.default_rng(seed)
            scores = rng.normal(size=item_count)
            labels = simulate_labels(scores, *sample_pairs(item_count, label_count, rng), rng, tie_odds, weights)
            fit = fit_bradley_terry(labels, item_count)
            is_covered.append(np.abs(fit.scores - scores + scores.mean()) <= compute_half_widths(fit))
        print(f"{item_count} items, {label_count} labels, {len(weights)} teachers: {np.mean(is_covered):.1%}")
    measure_group_coverage()


def measure_group_coverage(group_count=4, episodes_per_group=25, label_count=2000):
    def fit_groups(episodes_per_group, label_count, rng):
        groups = np.repeat(np.arange(group_count), episodes_per_group)
        scores = np.linspace(-1, 1, group_count)[groups] + rng.normal(size=len(groups))
        first, second = sample_pairs(len(groups), label_count, rng)
        episodes = np.c_[first, second][groups[first] != groups[second]]
        labels = simulate_labels(scores, *episodes.T, rng)._replace(
            first=groups[episodes[:, 0]], second=groups[episodes[:, 1]]
        )
        return fit_bradley_terry(labels, group_count), labels, episodes

    population_scores = fit_groups(200_000, 1_000_000, np.random.default_rng(0))[0].scores
    fits = [
        fit_groups(episodes_per_group, label_count, np.random.default_rng(FIRST_SEED + seed)) for seed in range(300)
    ]
    errors = np.array([np.abs(fit.scores - population_scores) for fit, _, _ in fits])
    clustered = np.mean(errors <= [compute_clustered_half_widths(*arguments) for arguments in fits])
    naive = np.mean(errors <= [compute_half_widths(fit) for fit, _, _ in fits])
    print(f"{group_count} groups of {episodes_per_group} episodes: {clustered:.1%} ({naive:.1%} without clustering)")


def measure_speed():
    rng = np.random.default_rng(FIRST_SEED)
    for item_count, teacher_count in ((100, 1), (10_000, 1), (10_000, 100)):
        pairs, weights = sample_pairs(item_count, 1_000_000, rng), np.linspace(0.5, 1.5, teacher_count)
        labels = simulate_labels(rng.normal(size=item_count), *pairs, rng, 0.2, weights)
        start_time = time.process_time()
        fit_bradley_terry(labels, item_count)
        seconds = time.process_time() - start_time
        print(f"A million labels, {item_count} items, {teacher_count} teachers: {seconds:.1f} s")
    labels = simulate_labels(rng.normal(size=item_count), *pairs, rng, 0.2, np.ones(20))
    choices = np.array(["second", "tie", "first"])[labels.votes.astype(int) + 1]
    table = pd.DataFrame({"teacher": labels.teachers, "item_first": pairs[0], "item_second": pairs[1]})
    with tempfile.TemporaryDirectory() as directory:
        table.assign(choice=choices).to_csv(path := Path(directory, "labels.csv"), index_label="pair")
        start_time = time.perf_counter()
        run_command("rank", path, workspace=directory)
        print(f"`preflab rank` on a million labels: {time.perf_counter() - start_time:.1f} s")


def trace_recall(is_active, answer, seed, label_count, item_count=100, worst_count=10, batch_size=10):
    """Return the share of the true worst items found, and the confidence, after each batch of labels."""
    rng = np.random.default_rng(seed)
    scores, pairs, votes, trace = 2 * rng.normal(size=item_count), [], np.empty(0), []
    while len(pairs) <= label_count:
        first, second = np.array(pairs, int).reshape(-1, 2).T
        fit = fit_bradley_terry(Comparisons(first, second, votes, np.zeros(len(votes), int)), item_count)
        is_found = np.isin(np.argsort(fit.scores)[:worst_count], np.argsort(scores)[:worst_count])
        trace.append((len(pairs), is_found.mean(), estimate_confidence(fit, worst_count)))
        if is_active:
            batch = select_pairs(fit, batch_size, worst_count, np.zeros(item_count, int), pairs, rng)
        else:
            batch = list(zip(*sample_pairs(item_count, 10 * batch_size, rng), strict=True))
        if not batch:
            break
        pairs += batch
        votes = np.r_[votes, answer(np.subtract(*scores[np.array(batch).T]), rng)]
    return trace


def measure_selection(seed_count=20):
    teachers = {
        "oracle": lambda gaps, rng: np.sign(gaps),
        "stochastic": lambda gaps, rng: np.sign(gaps + rng.logistic(size=len(gaps))),
        "uniform:0.1": lambda gaps, rng: np.sign(gaps) * np.where(rng.random(len(gaps)) < 0.1, -1, 1),
    }
    seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
    for name, answer in teachers.items():
        active = np.array([trace_recall(True, answer, seed, 1000) for seed in seeds])
        random = np.array([trace_recall(False, answer, seed, 8000) for seed in seeds])
        needed = [
            [int(traces[0, np.argmax(traces[..., 1].mean(axis=0) >= recall), 0]) or None for traces in (active, random)]
            for recall in (0.8, 0.9)
        ]
        stops = [
            trace[np.argmax(trace[:, 2] >= SETTLED_CONFIDENCE)]
            for trace in active
            if trace[:, 2].max() >= SETTLED_CONFIDENCE
        ]
        stop_text = "{:.0f} labels and {:.0%} found".format(*np.mean(stops, axis=0)) if stops else "never"
        print(f"{name}: labels to find 80% and 90% [chosen, random] {needed}; {len(stops)} settled, at {stop_text}")


if __name__ == "__main__":
    parts = {
        "solver": compare_with_choix,
        "coverage": measure_coverage,
        "speed": measure_speed,
        "selection": measure_selection,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
