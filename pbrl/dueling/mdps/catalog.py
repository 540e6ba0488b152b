"""The built-in MDPs, which are validated like user-defined ones."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from pbrl.dueling.mdps.definition import ANY_ACTION, CellMark, Distribution, Feature, MdpDefinition, read_definition
from pbrl.errors import make_unknown_name_error


def make_riverswim() -> MdpDefinition:
    """Return RiverSwim: a small reward at the start state, and a large one at the end of a stochastic chain."""
    states = ["bank", "river 1", "river 2", "river 3", "river 4", "source"]
    transitions = {
        state: {"left": {downstream: 1.0}, "right": {downstream: 0.05, state: 0.6, upstream: 0.35}}
        for downstream, state, upstream in zip(states, states[1:], states[2:], strict=False)
    }
    transitions["bank"] = {"left": {"bank": 1.0}, "right": {"bank": 0.4, "river 1": 0.6}}
    transitions["source"] = {"left": {"river 4": 1.0}, "right": {"river 4": 0.4, "source": 0.6}}
    return MdpDefinition(
        goal="Swim to the green cell on the right, and spend as many steps there as possible.",
        horizon=20,
        states=states,
        actions=["left", "right"],
        start={"bank": 1.0},
        transitions=transitions,
        features=[
            Feature(name="rests at the bank", weight=0.005, values={"bank": {"left": 1.0}}),
            Feature(name="swims at the source", weight=1.0, values={"source": {"right": 1.0}}),
            Feature(name="swims in the river", weight=0.0, values={name: {"right": 1.0} for name in states[1:-1]}),
        ],
        board=[[*states]],
        marks={"source": "goal"},
    )


def make_gridworld() -> MdpDefinition:
    """Return a grid in which the door is rewarded only after the key. Moves slip sideways with probability 0.1."""
    rows = ["S...K", ".#L..", "..L#.", "D...."]
    moves = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    tiles = {(y, x): tile for y, row in enumerate(rows) for x, tile in enumerate(row) if tile != "#"}
    names = {(y, x): f"{'ABCDE'[x]}{y + 1}" for y, x in tiles}

    def get_successors(y: int, x: int, down: int, right: int) -> Distribution:
        distribution: Distribution = defaultdict(float)
        for dy, dx, probability in [(down, right, 0.9), (right, down, 0.05), (-right, -down, 0.05)]:
            distribution[names.get((y + dy, x + dx), names[y, x])] += probability
        return distribution

    def list_states(symbol: str) -> list[str]:
        return [names[cell] for cell, tile in tiles.items() if tile == symbol]

    marks: dict[str, CellMark] = {"K": "key", "D": "goal", "L": "hazard"}
    return MdpDefinition(
        goal="The blue robot should pick up the yellow key, then reach the green cell soon, "
        "and stay off the red cells.",
        horizon=16,
        states=list(names.values()),
        actions=list(moves),
        start=dict.fromkeys(list_states("S"), 1.0),
        transitions={
            name: {action: get_successors(*cell, *move) for action, move in moves.items()}
            for cell, name in names.items()
        },
        features=[
            Feature(name="key", weight=1.5, values=dict.fromkeys(list_states("K"), 1.0), at_most=1),
            Feature(name="door", weight=2.0, values=dict.fromkeys(list_states("D"), 1.0), at_most=1, after="key"),
            Feature(name="time to spare", weight=1.0, values=dict.fromkeys(list_states("D"), 0.25), after="door"),
            Feature(name="lava", weight=-2.0, values=dict.fromkeys(list_states("L"), 0.25)),
        ],
        board=[[names.get((y, x)) for x in range(len(row))] for y, row in enumerate(rows)],
        marks={name: mark for symbol, mark in marks.items() for name in list_states(symbol)},
    )


def make_fork() -> MdpDefinition:
    """Return an MDP with two random branches that merge. The exit on the side of the visited branch is rewarded.

    At the merge a Markov policy cannot distinguish the branches, so it succeeds with probability 0.5.
    """
    exits = {"north": {"north exit": 1.0}, "south": {"south exit": 1.0}, "wait": {"merge": 1.0}}
    return MdpDefinition(
        goal="The blue robot should end on the same side, top or bottom, as the branch that it came by.",
        horizon=4,
        states=["start", "north branch", "south branch", "merge", "north exit", "south exit"],
        actions=list(exits),
        start={"start": 1.0},
        transitions={
            "start": {ANY_ACTION: {"north branch": 0.5, "south branch": 0.5}},
            "north branch": {ANY_ACTION: {"merge": 1.0}},
            "south branch": {ANY_ACTION: {"merge": 1.0}},
            "merge": exits,
            "north exit": {ANY_ACTION: {"north exit": 1.0}},
            "south exit": {ANY_ACTION: {"south exit": 1.0}},
        },
        features=[
            Feature(name="came north", weight=0.0, values={"north branch": 1.0}),
            Feature(name="came south", weight=0.0, values={"south branch": 1.0}),
            Feature(name="north again", weight=2.0, values={"north exit": 1.0}, after="came north"),
            Feature(name="south again", weight=2.0, values={"south exit": 1.0}, after="came south"),
            Feature(name="left", weight=-0.5, values={"north exit": 1.0, "south exit": 1.0}),
        ],
        board=[
            [None, "north branch", None, "north exit"],
            ["start", None, "merge", None],
            [None, "south branch", None, "south exit"],
        ],
    )


BUILT_IN_MDPS: dict[str, Callable[[], MdpDefinition]] = {
    "gridworld": make_gridworld,
    "riverswim": make_riverswim,
    "fork": make_fork,
}


def find_definition(name_or_path: str) -> MdpDefinition:
    """Return the built-in MDP with this name, or read the JSON file at this path."""
    if name_or_path in BUILT_IN_MDPS:
        return BUILT_IN_MDPS[name_or_path]()
    path = Path(name_or_path)
    if path.suffix or path.name != name_or_path or path.is_file():
        return read_definition(path)
    raise make_unknown_name_error("MDP", name_or_path, BUILT_IN_MDPS)
