"""The audit's detection rate for injected feature-dependent noise, and its false positive rate.

python benchmarks/audit_verdicts.py                       pairs of walker-walk segments
python benchmarks/audit_verdicts.py --trajectories FILE   pairs cut from a D4RL-style file
python benchmarks/audit_verdicts.py --correlation 0.8     synthetic pairs whose features and gap all correlate
python benchmarks/audit_verdicts.py --table FILE.csv      a pair set that the oracle has labelled, exported
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from planted_noise import FEATURE_NOISES, inject_noise, load_episodes, make_correlated_pairs, sample_pairs

from pbrl.audit.predictions import add_out_of_fold_predictions
from pbrl.audit.summary import audit_labels

LABEL_COUNT = 1_000
NOISE_RATE = 0.2
POOL_COUNT = 10
POOL_SIZE = 5_000


def count_verdicts(pools, seed_count, kind, mode="rank", prepare=lambda table, clean_table, segments, rng: table):
    """Return counts of the strongest driver as text: `none` if there is none, `inconclusive` with no verdict."""
    verdicts, closest_noises = Counter(), Counter()
    for seed in range(seed_count):
        rng = np.random.default_rng([seed, 1])
        pool, segments = pools[seed % POOL_COUNT]
        clean_table = pool.sample(LABEL_COUNT, random_state=rng)
        table = prepare(inject_noise(clean_table, kind, mode, NOISE_RATE, rng), clean_table, segments, rng)
        teacher = audit_labels(table).teachers["planted"]
        strongest = next(iter(teacher.verdict.drivers), "none")
        verdicts["inconclusive" if teacher.verdict.feature_dependent is None else strongest] += 1
        verdicts["(several drivers)"] += len(teacher.verdict.drivers) > 1
        closest_noises[teacher.resembles.kind if teacher.resembles else "-"] += 1
    return f"{dict(+verdicts)}  resembles {dict(closest_noises)}"


def repeat_labels(table, clean_table, segments, rng):
    return pd.concat([table[:500]] * 4)


def add_noisy_teacher(table, clean_table, segments, rng):
    other = inject_noise(clean_table, "distance", "rank", NOISE_RATE, rng).assign(teacher="other")
    return pd.concat([table, other]).drop(columns=["return_first", "return_second"])


def recompute_margins(table, clean_table, segments, rng):
    keys = pd.unique(pd.concat([table["segment_first"], table["segment_second"]]))
    return add_out_of_fold_predictions(table.drop(columns="margin"), ((key, segments[key]) for key in keys))


def replace_returns_with_predictions(table, clean_table, segments, rng):
    return recompute_margins(table, clean_table, segments, rng).drop(columns=["return_first", "return_second"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trajectories", type=Path)
    parser.add_argument("--correlation", type=float)
    parser.add_argument("--table", type=Path)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    has_segments = arguments.correlation is None and arguments.table is None
    if arguments.table:
        pools = [(pd.read_csv(arguments.table).assign(teacher="planted"), {})] * POOL_COUNT
    elif has_segments:
        episodes = load_episodes(arguments.trajectories)
        pools = [sample_pairs(episodes, POOL_SIZE, rng) for _ in range(POOL_COUNT)]
    else:
        pools = [(make_correlated_pairs(POOL_SIZE, arguments.correlation, rng), {}) for _ in range(POOL_COUNT)]

    for kind in FEATURE_NOISES:
        for mode in ("rank", "bernoulli"):
            print(f"{kind}, {mode}: {count_verdicts(pools, 100, kind, mode)}", flush=True)
    for kind in ("uniform", "bradley-terry"):
        print(f"{kind}: {count_verdicts(pools, 400, kind)}", flush=True)
    print(f"bradley-terry, scaled: {count_verdicts(pools, 400, 'bradley-terry', 'scaled')}", flush=True)
    print(f"uniform, each label four times: {count_verdicts(pools, 100, 'uniform', prepare=repeat_labels)}")
    if has_segments:
        for kind in ("uniform", "bradley-terry"):
            print(f"{kind}, out-of-fold margin: {count_verdicts(pools, 100, kind, prepare=recompute_margins)}")
    weak_references = [add_noisy_teacher] + [replace_returns_with_predictions] * has_segments
    for prepare in weak_references:
        for kind in ("uniform", "distance"):
            print(f"{kind}, {prepare.__name__}: {count_verdicts(pools, 20, kind, prepare=prepare)}", flush=True)


if __name__ == "__main__":
    main()
