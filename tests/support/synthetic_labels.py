"""Synthetic label tables and segments with known noise, for the tests of the audit and the importers."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pbrl.data.labels import choose_by_score, flip_choices
from pbrl.episodes import Segment
from pbrl.noise import injection
from pbrl.stats.ranks import compute_randomized_ranks


def make_oracle_labels(count=1000, seed=0):
    """Return the oracle's labels of pairs whose return gap and three features have correlations of about 0.5."""
    rng = np.random.default_rng(seed)
    gap, distance, magnitude, margin = np.exp(0.5 * (rng.standard_normal(count) + rng.standard_normal((4, count))))
    gap *= rng.choice([-1, 1], count)
    return pd.DataFrame(
        {
            "pair": [f"p{index}" for index in range(count)],
            "teacher": "ada",
            "choice": choose_by_score(gap, np.zeros(count)),
            "return_first": gap,
            "return_second": 0.0,
            "distance": 20 * distance,
            "magnitude": magnitude,
            "margin": margin,
        }
    )


def flip_labels(table, mask):
    return table.assign(choice=flip_choices(table["choice"].to_numpy(str), np.asarray(mask)))


def select_flips_by_rank(scores, rate, rng):
    """Return a mask of the fraction `rate` of labels with the highest scores. The count is rounded stochastically."""
    return compute_randomized_ranks(scores, rng) >= 1 - rate


def inject_noise(table, kind, mode="rank", rate=0.2, seed=0):
    rng = np.random.default_rng([seed, 1])
    columns = {name: values.to_numpy() for name, values in table.items()}
    if kind == "uniform":
        probabilities = rate
    elif kind == "stochastic":
        probabilities = expit(-2 * np.abs(columns["return_first"] - columns["return_second"]))
    elif mode == "rank":
        return flip_labels(table, select_flips_by_rank(injection.NOISE_SCORERS[kind].compute_score(columns), rate, rng))
    else:
        probabilities = injection.compute_flip_probabilities(
            injection.compute_bernoulli_weights(injection.NOISE_SCORERS[kind], columns), rate
        )
    return flip_labels(table, rng.random(len(table)) < probabilities)


def replace_returns_with_predictions(table, seed=0):
    """Replace the true returns with predictions that are about 90% accurate."""
    gaps = table["return_first"] - table["return_second"]
    predicted = gaps + 0.6 * np.random.default_rng([seed, 2]).standard_normal(len(table))
    return drop_returns(table).assign(predicted_first=predicted, predicted_second=0.0)


def drop_returns(table):
    return table.drop(columns=["return_first", "return_second"])


def make_ipl_arrays(count=60, seed=0):
    """Return arrays in IPL's format for segments whose reward is their first observation, labelled by the oracle."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for side in "12":
        arrays[f"obs_{side}"] = rng.standard_normal((count, 1, 3)) + 0.1 * rng.standard_normal((count, 5, 3))
        arrays[f"action_{side}"] = rng.uniform(-1, 1, (count, 5, 2))
        arrays[f"reward_{side}"] = arrays[f"obs_{side}"][..., 0]
    return arrays | {"label": (arrays["reward_2"].sum(axis=1) > arrays["reward_1"].sum(axis=1)).astype(float)}


def make_labelled_segments(count=200, seed=0):
    """Return the pairs of `make_ipl_arrays` as a label table with segment keys, and the segments by key."""
    arrays = make_ipl_arrays(count, seed)
    segments = {
        f"{side}:{row}": Segment(arrays[f"obs_{side}"][row], arrays[f"action_{side}"][row])
        for side in "12"
        for row in range(count)
    }
    table = pd.DataFrame(
        {"pair": range(count), "teacher": "ada", "choice": np.where(arrays["label"], "second", "first")}
    )
    keys = list(segments)
    return table.assign(segment_first=keys[:count], segment_second=keys[count:]), segments
