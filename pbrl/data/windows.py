"""Cutting recorded episodes into segments with a common number of steps, and pairing them."""

from dataclasses import replace

import numpy as np

from pbrl.arrays import Integers
from pbrl.episodes import Segment
from pbrl.errors import InputError


def list_windows(step_count: int, window_steps: int | None) -> list[range]:
    """Return as many disjoint windows as fit in an episode, evenly spaced and with the last at the episode's end.

    An episode that is shorter than `window_steps`, or any episode if it is None, is one window.
    """
    if window_steps is None or window_steps >= step_count:
        return [range(step_count)]
    starts = np.linspace(step_count - window_steps, 0, step_count // window_steps).astype(int)[::-1]
    return [range(start, start + window_steps) for start in starts.tolist()]


def sample_steps(window: range, count: int) -> Integers:
    """Return `count` evenly spaced steps of `window`, from its first to its last. They repeat if it is shorter."""
    return np.linspace(window[0], window[-1], count).round().astype(np.int64)


def resample_window(episode: Segment, window: range, count: int) -> Segment:
    """Return `window` of `episode` as `count` steps. Rewards are summed into them, which preserves the return."""
    steps, rewards = sample_steps(window, count), None
    if episode.rewards is not None:
        nearest_rows = np.linspace(0, count - 1, len(window)).round().astype(np.int64)
        rewards = np.bincount(nearest_rows, episode.rewards[window.start : window.stop], count).astype(np.float32)
    observations, actions = episode.observations[steps], episode.actions[steps]
    return replace(episode, observations=observations, actions=actions, rewards=rewards, start=window.start)


def count_possible_pairs(strata: Integers) -> int:
    sizes = np.bincount(strata)
    return int(sizes @ (sizes - 1)) // 2


def sample_balanced_pairs(strata: Integers, count: int, rng: np.random.Generator) -> Integers:
    """Return `count` distinct pairs of items, shape (count, 2), each within one stratum of `strata`, shape (items,).

    Each stratum is shuffled into a ring, and each round pairs every item with the one at a new offset. So all items
    are compared about equally often, and the first round, which has offset 1, connects each stratum.
    """
    shuffled = rng.permutation(len(strata))
    sizes = np.bincount(strata)
    if count > (max_count := count_possible_pairs(strata)):
        raise InputError(
            f"Cannot sample {count:,} distinct pairs from {len(strata):,} segments with {len(sizes):,} distinct "
            f"instructions; the maximum is {max_count:,}, because both segments of a pair share their instruction."
        )
    rings = np.split(shuffled[np.argsort(strata[shuffled], kind="stable")], np.cumsum(sizes)[:-1])
    ring_offsets = [(ring, [1, *rng.permutation(np.arange(2, len(ring) // 2 + 1))]) for ring in rings if len(ring) > 1]
    rounds: list[Integers] = []
    while sum(map(len, rounds)) < count:
        ring_offsets = [(ring, offsets) for ring, offsets in ring_offsets if offsets]
        ring_pairs = [_pair_at_offset(ring, offsets.pop(0)) for ring, offsets in ring_offsets]
        # Alternate pairs of a ring come first. At offset 1 they are disjoint, so few pairs cover the most items.
        rounds += [rng.permutation(np.concatenate([pairs[parity::2] for pairs in ring_pairs])) for parity in (0, 1)]
    return rng.permuted(np.concatenate(rounds)[:count], axis=1)


def _pair_at_offset(ring: Integers, offset: int) -> Integers:
    pairs = np.stack([ring, np.roll(ring, -offset)], axis=1)
    return pairs[:offset] if 2 * offset == len(ring) else pairs  # Opposite items would be paired twice.
