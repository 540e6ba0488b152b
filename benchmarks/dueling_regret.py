"""Regret of the four dueling algorithms with the Bradley-Terry teacher.

python benchmarks/dueling_regret.py           20 seeds of 5,000 rounds on MDPs held out from tuning
python benchmarks/dueling_regret.py tune      the search that chose the practical constants
"""

import argparse
from itertools import product

import numpy as np

from pbrl.dueling.algorithms.base import DuelingSettings
from pbrl.dueling.algorithms.constants import PRACTICAL_BONUS_COEFFICIENT, PRACTICAL_WIDTH_COEFFICIENT
from pbrl.dueling.arena import ALGORITHMS, Arena
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.catalog import BUILT_IN_MDPS
from tests.support.dueling import make_random_definition, simulate_duels

ROUND_COUNT = 5_000
FIRST_TUNING_SEED = 1_000


def make_definition(name, seed):
    """Return the built-in MDP `name` or, for `random`, a random MDP whose size depends on `seed`."""
    if name in BUILT_IN_MDPS:
        return BUILT_IN_MDPS[name]()
    rng = np.random.default_rng([seed, 7])
    return make_random_definition(
        rng,
        states=int(rng.integers(5, 13)),
        actions=int(rng.integers(2, 5)),
        horizon=int(rng.integers(5, 13)),
        features=int(rng.integers(3, 7)),
        spread=rng.uniform(2, 8),
    )


def compute_regret_curves(name, algorithm, settings, seeds):
    """Return the cumulative score regret, (seeds, rounds)."""
    curves = []
    for seed in seeds:
        arena = Arena(build_mdp(make_definition(name, seed)), algorithm, settings, seed)
        curves.append(simulate_duels(arena, ROUND_COUNT, np.random.default_rng([seed, 1])).score)
    return np.array(curves)


def fit_slope(curve):
    """Return the least-squares slope of log regret against log rounds over the last half of `curve`."""
    rounds = np.arange(ROUND_COUNT // 2, ROUND_COUNT) + 1
    return np.polyfit(np.log(rounds), np.log(curve[rounds - 1]), 1)[0]


def format_summary(curves):
    final_regrets = curves[:, -1]
    standard_error = final_regrets.std(ddof=1) / np.sqrt(len(final_regrets))
    steep_count = sum(fit_slope(curve) > 0.6 for curve in curves)
    return f"{final_regrets.mean():,.0f} ± {standard_error:,.0f} | {fit_slope(curves.mean(axis=0)):.2f} | {steep_count}"


def compare_algorithms(options):
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print("| MDP | Algorithm | Regret | Slope | Seeds over 0.6 | Ratio to random | Ratio to DPS |")
    for name in options.mdps:
        results = {
            algorithm: compute_regret_curves(name, algorithm, DuelingSettings(), seeds) for algorithm in ALGORITHMS
        }
        for algorithm, curves in results.items():
            ratios = (f"{curves[:, -1].mean() / results[other][:, -1].mean():.3f}" for other in ("random", "dps"))
            print(f"| {name} | {algorithm} | {format_summary(curves)} | {' | '.join(ratios)} |", flush=True)


def tune_constants(options):
    seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + options.seeds)
    print("| Algorithm | Width | Bonus | Regret | Slope | Seeds over 0.6 |")
    trials = [
        ("random", 1.0, 1.0),
        *product(["lpbrl"], options.widths, [1.0]),
        *product(["lpbrl-unknown"], options.widths, options.bonuses),
    ]
    for algorithm, width, bonus in trials:
        settings = DuelingSettings(
            width_scale=width / PRACTICAL_WIDTH_COEFFICIENT, bonus_scale=bonus / PRACTICAL_BONUS_COEFFICIENT
        )
        curves = compute_regret_curves("random", algorithm, settings, seeds)
        print(f"| {algorithm} | {width} | {bonus} | {format_summary(curves)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", nargs="?", choices=["measure", "tune"], default="measure")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--mdps", nargs="+", default=[*BUILT_IN_MDPS, "random"])
    parser.add_argument("--widths", nargs="+", type=float, default=[0.75, 1.0, 1.5])
    parser.add_argument("--bonuses", nargs="*", type=float, default=[0.5, 1.0])
    options = parser.parse_args()
    {"measure": compare_algorithms, "tune": tune_constants}[options.job](options)
