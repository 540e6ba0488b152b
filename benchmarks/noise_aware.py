"""The noise-aware learner beyond `noise_table.py`, whose WORKSPACE this shares.

python benchmarks/noise_aware.py clean WORKSPACE       labels without feature-dependent noise, compared with PEBBLE
python benchmarks/noise_aware.py imitation WORKSPACE   like: compared with its original, on held-out pairs
python benchmarks/noise_aware.py crowd DIRECTORY TRAJECTORIES      Uni-RLHF's crowd labels
"""

import argparse
from pathlib import Path

import numpy as np
from noise_table import NOISE_AWARE, PEBBLE, TEST_SEED, ensure_pair_set
from scipy import stats

from app.label_files.service import open_pair_set
from app.labelling.registry import open_teacher
from app.reward_models.service import read_teacher_labels, read_test_pairs
from pbrl.config import make_config
from pbrl.data.labels import choose_by_score, encode_targets
from pbrl.noise.estimation import estimate_label_noise
from pbrl.reward.evaluation import LabelledSegments, fit_and_score
from pbrl.stats.ranks import compute_mid_ranks
from storage.formats.label_file import ReadOptions
from storage.repositories.labels.table import read_label_table
from storage.workspace import Workspace
from teachers.spec import parse_teacher

TASK, SEEDS, BIN_COUNT = "walker-walk", [10, 11, 12], 5


def measure_accuracy(labelled, learner, seed, test=None):
    return fit_and_score(labelled, make_config(None, "quick", {"learner": learner, "seed": seed}), test).test_accuracy


def format_difference(ours, theirs):
    gaps = np.subtract(ours, theirs)
    return f"{gaps.mean():+.3f} ± {stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps):.3f}"


def measure_clean_labels(directory):
    """Use three disjoint label sets from each seed's pairs."""
    workspace = Workspace(directory)
    test = read_test_pairs(workspace, ensure_pair_set(workspace, TASK, TEST_SEED, 2000))
    print("| Teacher | Labels | Right labels reversed | `pebble` | `noise-aware` | Difference |")
    for teacher, count in [(teacher, count) for teacher in ("oracle", "stochastic") for count in (100, 300)]:
        reversed_, scores = [], []
        for seed in SEEDS:
            source = ensure_pair_set(workspace, TASK, seed, 1000)
            open_teacher(workspace, source, parse_teacher(teacher), seed=seed).label_pair_set()
            labelled = read_teacher_labels(workspace, source, [teacher])
            dataset, segments = labelled.preferences, labelled.segments
            returns = np.array([segment.true_return for segment in segments])[dataset.segment_indices.T]
            is_right = encode_targets(choose_by_score(*returns)) == dataset.targets
            for rows in np.arange(3 * count).reshape(3, count):
                subset = LabelledSegments(dataset.select_subset(rows), segments)
                reversed_ += (estimate_label_noise(subset.preferences, False).weights[is_right[rows]] < 0).tolist()
                scores.append([measure_accuracy(subset, learner, seed, test) for learner in (PEBBLE, NOISE_AWARE)])
        baseline, ours = np.transpose(scores)
        shares = f"{sum(reversed_)} of {len(reversed_):,} | {baseline.mean():.3f} | {ours.mean():.3f}"
        print(f"| `{teacher}` | {count} | {shares} | {format_difference(ours, baseline)} |", flush=True)


def measure_imitation(directory):
    """The original labels 300 pairs. Then both label 2,000 others, where their errors are compared by quintile."""
    workspace = Workspace(directory)
    training_set, held_out = (
        ensure_pair_set(workspace, TASK, 20, 300),
        ensure_pair_set(workspace, TASK, TEST_SEED, 2000),
    )
    originals = {
        "distance:0.3": "distance",
        "magnitude:0.2,draw=bernoulli": "magnitude",
        "distance-hybrid:0.3,draw=bernoulli": "distance",
        "uniform:0.2": "distance",
        "stochastic": "return_gap",
    }
    print("| Original | Quintiles of | Its errors | The imitation's |")
    for spec, feature in originals.items():
        open_teacher(workspace, training_set, parse_teacher(spec), name=f"seen {spec}").label_pair_set()
        curves = []
        for teacher in (spec, f"like:seen {spec}"):
            open_teacher(workspace, held_out, parse_teacher(teacher)).label_pair_set()
            with workspace.db.read_transaction() as connection:
                table = read_label_table(connection, held_out.id).query("teacher == @teacher and choice != 'tie'")
            table = table.assign(return_gap=(table.return_first - table.return_second).abs())
            is_wrong = (table.choice == "first") != (table.return_first > table.return_second)
            rates = is_wrong.groupby((compute_mid_ranks(table[feature].to_numpy()) * BIN_COUNT).astype(int)).mean()
            curves.append(", ".join(f"{rate:.0%}" for rate in rates))
        print(f"| `{spec}` | {feature} | {' | '.join(curves)} |")


def measure_crowd_labels(directory, trajectories):
    """Each seed holds out another fifth of the episodes."""
    with open_pair_set(str(directory), Path(), ReadOptions(trajectories=trajectories)) as (workspace, pair_set):
        labelled = read_teacher_labels(workspace, pair_set)
    scores = {
        name: [measure_accuracy(labelled, name, seed) for seed in range(10, 20)]
        for name in (NOISE_AWARE, PEBBLE, "rime")
    }
    for name, values in scores.items():
        print(
            f"{name}: {np.mean(values):.3f}",
            "" if name == NOISE_AWARE else f"(difference {format_difference(scores[NOISE_AWARE], values)})",
        )


if __name__ == "__main__":
    jobs = {"clean": measure_clean_labels, "imitation": measure_imitation, "crowd": measure_crowd_labels}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("paths", type=Path, nargs="+")
    options = parser.parse_args()
    jobs[options.job](*options.paths)
