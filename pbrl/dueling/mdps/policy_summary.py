"""A human-readable table of a policy's decisions."""

from typing import Any

import numpy as np

from pbrl.arrays import Integers
from pbrl.dueling.mdps.builder import list_memory_counters
from pbrl.dueling.mdps.definition import MdpDefinition
from pbrl.dueling.mdps.planning import compute_occupancies
from pbrl.dueling.mdps.tabular import MDP

# At most 20 (memory, state) pairs per step can reach this probability, which bounds the table size.
MIN_DECISION_PROBABILITY = 0.05


def list_likely_decisions(definition: MdpDefinition, mdp: MDP, policy: Integers) -> list[dict[str, Any]]:
    """Return the decisions of `policy` (H, M, S) that have at least `MIN_DECISION_PROBABILITY`, in step order.

    The keys are stored as JSON. `step` starts at 1, `remembers` names the features that the memory state has counted,
    and `chance` is the probability that an episode is in this state and memory state at this step.
    """
    memory_names = [
        ", ".join(
            feature.name if count == 1 else f"{feature.name} x{count}"
            for feature, count in zip(definition.features, counters, strict=True)
            if count
        )
        for counters in list_memory_counters(definition)
    ]
    return [
        {
            "step": step,
            "state": definition.states[state],
            "remembers": memory_names[memory],
            "action": definition.actions[action],
            "chance": round(occupancy.item(0, memory, state, action), 3),
        }
        for step, occupancy in enumerate(compute_occupancies(mdp.structure, mdp.transitions, policy[None]), start=1)
        for memory, state, action in np.argwhere(occupancy[0] >= MIN_DECISION_PROBABILITY)
    ]
