"""A segment as a table of named coordinates, for text-only language models (RL-SaLLM-F)."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from pbrl.arrays import Floats
from pbrl.tasks import TaskFamily, find_task

_COLUMNS_BY_FAMILY = {
    TaskFamily.CARTPOLE: {
        "cart position": slice(0, 1),
        "cart speed": slice(1, 2),
        "pole angle from upright in radians": slice(2, 3),
        "pole angular speed": slice(3, 4),
    },
    TaskFamily.METAWORLD: {
        "gripper xyz": slice(0, 3),
        "gripper opening": slice(3, 4),
        "object xyz": slice(4, 7),
        "target xyz": slice(36, 39),
    },
    TaskFamily.MDP: {"column": slice(0, 1), "row": slice(1, 2), "features": slice(2, None)},
    TaskFamily.GYM: {"observation": slice(None)},
}


def format_coordinate_table(task: str, observations: Floats, steps: Sequence[int]) -> str:
    """Return a `|`-separated table: a header, then one row of `observations` (T, D) for each of `steps`."""
    columns = _get_columns(task)
    rows = [["step", *columns]]
    rows += [[str(step), *(_format_numbers(observations[step, span]) for span in columns.values())] for step in steps]
    return "\n".join(" | ".join(row) for row in rows)


def _format_numbers(values: Floats) -> str:
    return ", ".join(f"{value:z.3f}" for value in np.ravel(values).tolist())


@cache
def _get_columns(task: str) -> Mapping[str, slice]:
    """Return the slice of the observation vector for each column name."""
    family = find_task(task).family
    if family != TaskFamily.DMCONTROL:
        return _COLUMNS_BY_FAMILY[family]
    from pbrl.tasks.dmcontrol import DMControlEnvironment  # Lazy: imports MuJoCo.

    sizes = DMControlEnvironment(task).observation_part_sizes
    ends = accumulate(sizes.values())
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
