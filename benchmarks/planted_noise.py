"""Segment pairs and labels with injected noise, for the audit's benchmarks."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from pbrl.audit.predictions import add_out_of_fold_predictions
from pbrl.data import features
from pbrl.data.labels import Choice, choose_by_score, flip_choices
from pbrl.episodes import Segment, play, sample_segments, stack_segments
from pbrl.noise import injection
from pbrl.tasks import find_task
from storage.formats.arrays.trajectories import read_trajectories
from tests.support.synthetic_labels import select_flips_by_rank

SEGMENT_LENGTH = 50
FEATURE_NOISES = ("distance", "magnitude", "margin")


def _compute_action(gains: np.ndarray, strength: float, observation: np.ndarray) -> np.ndarray:
    return strength * np.tanh(gains @ observation)


def collect_walker_episodes(count: int = 40) -> list[Segment]:
    """Return the first 400 steps, in which the walker falls, kicks or crawls, of random linear controllers."""
    environment = find_task("walker-walk").make_environment(renderable=False)
    rng = np.random.default_rng(0)
    episodes = []
    for seed in range(count):
        gains = rng.normal(0, 0.3, (environment.action_size, environment.observation_size))
        strength = rng.uniform(0.1, 1)
        recorder = play(environment, partial(_compute_action, gains, strength), seed)
        episodes.append(recorder.episode().slice_steps(0, 400))
    return episodes


def load_episodes(trajectories: Path | None) -> list[Segment]:
    if trajectories is None:
        return collect_walker_episodes()
    source = read_trajectories(trajectories)
    episodes = zip(*np.unique(source.episode_starts, return_counts=True), strict=True)
    return [source.extract_segment(start, length) for start, length in episodes if length >= SEGMENT_LENGTH]


def sample_pairs(
    episodes: list[Segment], count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, dict[str, Segment]]:
    """Return a label table of oracle labels, and its segments by key.

    As in a run, `margin` comes from a reward model that was trained on other pairs (200 of them).
    """
    training_count = 200
    first_segments, second_segments = (
        sample_segments(episodes, count + training_count, SEGMENT_LENGTH, rng) for _ in range(2)
    )
    returns = [np.array([segment.true_return for segment in side]) for side in (first_segments, second_segments)]
    table = pd.DataFrame(
        {
            "pair": np.arange(count + training_count),
            "teacher": "planted",
            "choice": choose_by_score(*returns),
            "return_first": returns[0],
            "return_second": returns[1],
            "distance": features.compute_distance(stack_segments(first_segments), stack_segments(second_segments)),
            "magnitude": features.compute_magnitude(stack_segments(first_segments), stack_segments(second_segments)),
            "segment_first": [segment.digest for segment in first_segments],
            "segment_second": [segment.digest for segment in second_segments],
        }
    )
    segments = {segment.digest: segment for segment in first_segments + second_segments}
    training_table = table.assign(choice=table["choice"].where(table.index >= count, Choice.SKIP))
    table["margin"] = add_out_of_fold_predictions(training_table, segments.items())["margin"]
    return table[:count], segments


def make_correlated_pairs(count: int, correlation: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return a label table of oracle labels, in which the return gap and the three features all correlate."""
    shared = rng.standard_normal(count)
    gap, distance, magnitude, margin = np.exp(
        0.6 * (correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.standard_normal((4, count)))
    )
    gap *= rng.choice([-1, 1], count)
    columns = {"return_first": gap, "return_second": 0.0, "distance": 20 * distance, "magnitude": magnitude}
    choices = choose_by_score(gap, np.zeros(count))
    return pd.DataFrame({"pair": range(count), "teacher": "planted", "choice": choices, **columns, "margin": margin})


def compute_bernoulli_probabilities(table: pd.DataFrame, kind: str, rate: float) -> np.ndarray:
    columns = {name: table[name].to_numpy() for name in FEATURE_NOISES}
    return injection.compute_flip_probabilities(
        injection.compute_bernoulli_weights(injection.NOISE_SCORERS[kind], columns), rate
    )


def inject_noise(table: pd.DataFrame, kind: str, mode: str, rate: float, rng: np.random.Generator) -> pd.DataFrame:
    """Flip labels. `kind` is uniform, bradley-terry or one of FEATURE_NOISES, and `mode` is rank or bernoulli.

    The mode `scaled` gives Bradley-Terry a temperature that makes errors frequent at any reward scale.
    """
    draws = rng.random(len(table))
    if kind == "uniform":
        flips = draws < rate
    elif kind == "bradley-terry":
        gaps = (table["return_first"] - table["return_second"]).abs().to_numpy()
        flips = draws < expit(-gaps * (2 / np.median(gaps) if mode == "scaled" else 1))
    elif mode == "rank":
        flips = select_flips_by_rank(
            injection.NOISE_SCORERS[kind].compute_score({kind: table[kind].to_numpy()}), rate, rng
        )
    else:
        flips = draws < compute_bernoulli_probabilities(table, kind, rate)
    return table.assign(choice=flip_choices(table["choice"].to_numpy(str), flips))
