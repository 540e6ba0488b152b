"""Rewards fitted offline under each noise: `python benchmarks/noise_table.py WORKSPACE`. It is resumable.

Each seed has 1,000 pairs of its own, labelled at 30% noise. Accuracy is against the true returns of 2,000
pairs from other episodes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import stats

from app.labelling.registry import open_teacher
from app.reward_models.service import read_teacher_labels, read_test_pairs
from pbrl.config import make_config
from pbrl.reward.evaluation import fit_and_score
from pbrl.tasks import find_task
from storage.repositories.pair_sets import list_pair_sets
from storage.workspace import Workspace
from teachers.spec import parse_teacher
from tests.support.harness import run_command

NOISE_AWARE, PEBBLE = "noise-aware", "pebble"
BASELINES = ["rime", "trend", "surf"]
"""The published learners that get no information about the noise. RUNE fits the reward as PEBBLE does."""
LEARNERS = [PEBBLE, *BASELINES, NOISE_AWARE]
PRIVILEGED_LEARNERS = ["down-weight", "down-weight-known"]
KINDS = ["distance", "vae", "magnitude", "margin", "adversarial", "distance-hybrid", "vae-hybrid", "magnitude-hybrid"]
FEATURE_DEPENDENT_TEACHERS = {
    "walker-walk": [f"{kind}:0.3{draw}" for draw in ("", ",draw=bernoulli") for kind in KINDS],
    "cheetah-run": ["distance:0.3", "magnitude:0.3", "distance-hybrid:0.3,draw=bernoulli"],
    "button-press": ["distance:0.3", "magnitude:0.3", "distance-hybrid:0.3,draw=bernoulli"],
}
UNFORESEEN = [f"custom:0.3,score={Path(__file__).stem}:{name}" for name in ("jerkiness", "favours_first")]
TEST_SEED = 1000


def jerkiness(pairs):
    """Score pairs by how much their actions change between steps, which no covariate measures."""
    return sum(np.array([np.abs(np.diff(item.actions, axis=0)).mean() for item in side]) for side in pairs.segments())


def favours_first(pairs):
    """Score pairs whose second segment is better, which no covariate shows, as all are symmetric."""
    return (pairs.return_second > pairs.return_first) + 0.0


def ensure_pair_set(workspace, task, seed, count):
    name = f"{task}-{seed}"
    with workspace.db.read_transaction() as connection:
        existing = {known.name: known for known in list_pair_sets(connection)}.get(name)
    if existing:
        return existing
    run_command("pairs", name, "--task", task, "--count", count, "--seed", seed, workspace=workspace.directory)
    return ensure_pair_set(workspace, task, seed, count)


def measure_accuracies(workspace, task, teachers, seeds, learners=LEARNERS):
    """Return accuracies by teacher and learner, one for each seed."""
    cache_path = workspace.directory / f"{task}.json"
    scores = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    test = read_test_pairs(workspace, ensure_pair_set(workspace, task, TEST_SEED, 2000))
    for seed in seeds:
        pairs = ensure_pair_set(workspace, task, seed, 1000)
        for teacher in teachers:
            open_teacher(workspace, pairs, parse_teacher(teacher), seed=seed).label_pair_set()
        for teacher in teachers:
            labelled = read_teacher_labels(workspace, pairs, [teacher])
            for learner in learners:
                if (key := f"{teacher} {learner} {seed}") not in scores:
                    config = make_config(find_task(task), "quick", {"learner": learner, "seed": seed})
                    scores[key] = fit_and_score(labelled, config, test).test_accuracy
                    cache_path.write_text(json.dumps(scores, indent=0))
    return {
        teacher: {learner: np.array([scores[f"{teacher} {learner} {seed}"] for seed in seeds]) for learner in learners}
        for teacher in teachers
    }


def format_row(name, scores):
    """Return each learner's mean, and our difference to the best other, with its 95% paired t interval."""
    differences = scores[NOISE_AWARE] - max((scores[learner] for learner in (PEBBLE, *BASELINES)), key=np.mean)
    half_width = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    means = " | ".join(f"{scores[learner].mean():.3f}" for learner in LEARNERS)
    return f"| {name} | {means} | {differences.mean():+.3f} ± {half_width:.3f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--tasks", nargs="+", choices=FEATURE_DEPENDENT_TEACHERS, default=FEATURE_DEPENDENT_TEACHERS)
    options = parser.parse_args()
    for task in options.tasks:
        teachers = [
            "oracle",
            "uniform:0.3",
            *FEATURE_DEPENDENT_TEACHERS[task],
            *(UNFORESEEN if task == "walker-walk" else []),
        ]
        scores = measure_accuracies(Workspace(options.workspace), task, teachers, options.seeds)
        print(f"\n| `{task}` | {' | '.join(f'`{learner}`' for learner in LEARNERS)} | Difference |")
        print("|---" * (2 + len(LEARNERS)) + "|")
        print(*(format_row(f"`{teacher}`", scores[teacher]) for teacher in teachers), sep="\n")
        average = {
            name: np.mean([scores[teacher][name] for teacher in FEATURE_DEPENDENT_TEACHERS[task]], axis=0)
            for name in LEARNERS
        }
        print(format_row("Mean of the feature-dependent kinds", average))
        clean = max(accuracy.mean() for accuracy in scores["oracle"].values())
        losses = " | ".join(f"{clean - average[learner].mean():.3f}" for learner in LEARNERS)
        print(f"| Lost against the best on clean labels | {losses} | |", flush=True)
        if task == "walker-walk":
            by_rank = measure_accuracies(
                Workspace(options.workspace),
                task,
                FEATURE_DEPENDENT_TEACHERS[task][: len(KINDS)],
                options.seeds,
                [*PRIVILEGED_LEARNERS, NOISE_AWARE],
            )
            for learner in (*PRIVILEGED_LEARNERS, NOISE_AWARE):
                print(f"{learner}, over the kinds by rank: {np.mean([item[learner] for item in by_rank.values()]):.3f}")


if __name__ == "__main__":
    main()
