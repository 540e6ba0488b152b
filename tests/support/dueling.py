"""Random MDPs and an in-memory duel loop, for the tests and the benchmarks."""

import numpy as np
from scipy.special import expit

from pbrl.data.labels import Choice
from pbrl.dueling.arena import Arena, Regret
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.definition import Distribution, Feature, MdpDefinition
from pbrl.dueling.mdps.planning import compute_true_scores, plan_for_weights


def make_random_definition(
    rng: np.random.Generator, *, states: int, actions: int, horizon: int, features: int, spread: float
) -> MdpDefinition:
    """Return a random MDP with the given numbers of `states`, `actions` and `features`.

    Each action has three successor states. The first feature counts once, and the second only after the first.
    The weights are scaled so that the best policy scores `spread` logits more than the worst.
    """
    state_names = [f"s{index}" for index in range(states)]
    action_names = [f"a{index}" for index in range(actions)]

    def sample_transition() -> Distribution:
        successors = rng.choice(state_names, size=min(3, states), replace=False).tolist()
        return dict(zip(successors, rng.dirichlet(np.full(len(successors), 0.5)).tolist(), strict=True))

    def sample_values() -> dict[str, float | dict[str, float]]:
        samples = rng.standard_normal((states, actions)) / np.sqrt(horizon)
        rows = (dict(zip(action_names, values, strict=True)) for values in samples.tolist())
        return dict(zip(state_names, rows, strict=True))

    flag_weight, *other_weights = rng.standard_normal(features).tolist()
    unscaled = MdpDefinition(
        horizon=horizon,
        states=state_names,
        actions=action_names,
        start={state_names[0]: 1.0},
        transitions={state: {action: sample_transition() for action in action_names} for state in state_names},
        features=[
            Feature(name="flag", weight=flag_weight, values={state_names[-1]: 1.0}, at_most=1),
            *(
                Feature(name=f"f{index}", weight=weight, values=sample_values(), after=None if index else "flag")
                for index, weight in enumerate(other_weights)
            ),
        ],
    )
    mdp = build_mdp(unscaled)
    best_and_worst = plan_for_weights(mdp.structure, mdp.transitions, np.stack([mdp.weights, -mdp.weights]))
    scale = spread / np.ptp(compute_true_scores(mdp, best_and_worst)).item()
    scaled = [feature.model_copy(update={"weight": feature.weight * scale}) for feature in unscaled.features]
    return unscaled.model_copy(update={"features": scaled})


def sample_logistic_choice(first_score: float, second_score: float, rng: np.random.Generator) -> Choice:
    """Sample a label from the paper's Bradley-Terry teacher."""
    return Choice.FIRST if rng.random() < expit(first_score - second_score) else Choice.SECOND


def simulate_duels(arena: Arena, round_count: int, rng: np.random.Generator) -> Regret:
    """Run `round_count` duels in memory with the Bradley-Terry teacher, and return the regret."""
    for _ in range(round_count):
        duel = arena.propose_duel()
        arena.record_choice(
            duel, sample_logistic_choice(arena.mdp.compute_score(duel.first), arena.mdp.compute_score(duel.second), rng)
        )
    return arena.compute_regret()
