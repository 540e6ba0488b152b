"""Gridworld regret under each simulated teacher, using a workspace: `python benchmarks/dueling_noise.py`."""

import argparse
import tempfile
import threading

import numpy as np

from app.dueling.job import DuelJob
from app.dueling.service import DuelConfig, create_duel_run
from app.jobs.lifecycle import execute_job
from pbrl.dueling.mdps.catalog import make_gridworld
from storage.workspace import Workspace
from teachers.spec import parse_teacher

NOISE_KINDS = ["uniform", "distance", "vae", "magnitude", "margin", "adversarial"]
HYBRID_KINDS = ["distance-hybrid", "vae-hybrid", "magnitude-hybrid"]
DEFAULT_TEACHERS = [
    "stochastic",
    "oracle",
    "skip",
    "equal",
    "myopic",
    *(f"{kind}:0.3" for kind in NOISE_KINDS + HYBRID_KINDS),
]


def run_duels(teacher, algorithm, round_count, seed):
    config = DuelConfig(
        mdp="gridworld", definition=make_gridworld(), algorithm=algorithm, rounds=round_count, seed=seed
    )
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(directory)
        run = create_duel_run(workspace, config, parse_teacher(teacher))
        result = DuelJob(workspace, execute_job(workspace, run, threading.Event())).summarize()[0].model_dump()
        workspace.close()
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teachers", nargs="+", default=DEFAULT_TEACHERS)
    parser.add_argument("--algorithm", default="lpbrl")
    parser.add_argument("--rounds", type=int, default=2_000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print("| Teacher | Wrong labels | Regret, mean | Minimum to maximum | Final best policy's score |")
    for teacher in options.teachers:
        results = [run_duels(teacher, options.algorithm, options.rounds, seed) for seed in range(options.seeds)]
        regrets = np.array([result["regret"][-1] for result in results])
        error_rate = np.mean([result["label_error_rate"] for result in results])
        score = np.mean([result["curve"][-1]["best_policy_score"] for result in results])
        regret_range = f"{regrets.min():,.0f} to {regrets.max():,.0f}"
        print(f"| `{teacher}` | {error_rate:.1%} | {regrets.mean():,.0f} | {regret_range} | {score:.2f} |", flush=True)
