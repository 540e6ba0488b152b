"""Allocation of a study's pairs to one participant."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from pbrl.arrays import Integers

SIDES = ("left", "right")


class Role(StrEnum):
    """The purpose of a trial."""

    MAIN = "main"
    """Counts toward the pair's quota of participants, and is used in the comparison."""
    PRACTICE = "practice"
    GOLD = "gold"
    """An easy pair, which measures attention."""
    REPEAT = "repeat"
    """An earlier pair with its sides swapped, which measures consistency."""
    LIVE = "live"
    """A query from a live run."""


class StudyTrial(NamedTuple):
    pair_id: int
    first_shown_on: str
    role: Role


def allocate_trials(
    pair_ids: Integers,
    side_counts: Integers,
    expired_counts: Integers,
    quota: int,
    count: int,
    rng: np.random.Generator,
) -> list[StudyTrial]:
    """Return up to `count` main trials in random order, on pairs with fewer than `quota` allocations.

    `side_counts`, (pairs, 2), counts each pair's allocations with the first segment on the left and on the right.
    `expired_counts`, (pairs,), counts allocations whose lease has expired. They do not count toward `quota`, but lower
    the pair's priority, since their participants may return. Pairs with the fewest allocations are chosen first,
    which minimizes the number of participants needed.
    """
    allocation_counts = side_counts.sum(axis=1)
    order = np.lexsort((rng.random(len(allocation_counts)), allocation_counts + expired_counts))
    rows = rng.permutation(order[allocation_counts[order] < quota][:count])
    # An unbalanced pair gets its less frequent side. The balanced pairs then even out this participant's sides.
    sides = np.argmin(side_counts[rows], axis=1)
    is_balanced = side_counts[rows, 0] == side_counts[rows, 1]
    missing_right_count = (len(rows) + rng.integers(2)) // 2 - sides[~is_balanced].sum()
    sides[is_balanced] = rng.permutation(int(is_balanced.sum())) < missing_right_count
    return [StudyTrial(int(pair), SIDES[side], Role.MAIN) for pair, side in zip(pair_ids[rows], sides, strict=True)]


def add_quality_checks(
    main_trials: Sequence[StudyTrial],
    practice_ids: Sequence[int],
    gold_ids: Sequence[int],
    repeat_count: int,
    rng: np.random.Generator,
) -> list[StudyTrial]:
    """Return the practice trials, followed by `main_trials` with gold trials and repeats inserted.

    Gold trials get uniformly random positions. A repeat copies an early trial, and is placed in the second half of
    the trials after it.
    """
    main_count = len(main_trials)
    trials = [*main_trials, *_make_balanced_trials(gold_ids, Role.GOLD, rng)]
    positions = (np.arange(main_count) / main_count).tolist() + rng.random(len(gold_ids)).tolist()
    for index in rng.permutation(min(main_count, max(repeat_count, main_count // 2)))[:repeat_count].tolist():
        pair_id, side, _ = main_trials[index]
        trials.append(StudyTrial(pair_id, SIDES[side == SIDES[0]], Role.REPEAT))
        positions.append(rng.uniform((1 + positions[index]) / 2, 1))
    return _make_balanced_trials(practice_ids, Role.PRACTICE, rng) + [trials[index] for index in np.argsort(positions)]


def _make_balanced_trials(pair_ids: Sequence[int], role: Role, rng: np.random.Generator) -> list[StudyTrial]:
    """Return one trial per pair, with the first segment on the left in a random half of them."""
    sides = rng.permutation(len(pair_ids)) + rng.integers(2)
    return [StudyTrial(pair_id, SIDES[side % 2], role) for pair_id, side in zip(pair_ids, sides, strict=True)]
