"""The MDP task family: trajectories as segments and clips, which are stored, labelled and audited like any other."""

import zlib
from collections.abc import Sequence

import numpy as np

from pbrl.arrays import Floats, Frame
from pbrl.dueling.mdps.definition import MdpDefinition
from pbrl.dueling.mdps.drawing import Board, draw_frames
from pbrl.dueling.mdps.tabular import Trajectory
from pbrl.episodes import Segment
from pbrl.errors import InputError
from pbrl.tasks.interface import Environment, Renderer


class TrajectoryConverter:
    """Converts trajectories to segments. An observation is the board column and row, then the step's features."""

    def __init__(self, definition: MdpDefinition, weights: Floats) -> None:
        board = Board.from_definition(definition)
        self._scene = zlib.compress(board.model_dump_json().encode())  # Compressed, as each segment stores it.
        self._positions = np.array([(cell.column, cell.row) for cell in board.cells])
        self._one_hot = np.eye(len(definition.actions), dtype=np.float32)
        self._weights = weights

    def to_segment(self, trajectory: Trajectory) -> Segment:
        steps = zip(trajectory.states.tolist(), trajectory.actions.tolist(), strict=True)
        return Segment(
            observations=np.hstack([self._positions[trajectory.states], trajectory.step_features], dtype="f4"),
            actions=self._one_hot[trajectory.actions],
            rewards=(trajectory.step_features @ self._weights).astype(np.float32),
            scene=self._scene,
            snapshots=[bytes(step) for step in steps],
        )


class BoardRenderer:
    """Renders MDP segments. The scene contains the board, so the MDP's definition file is not needed."""

    def render_frames(self, scene: bytes, snapshots: Sequence[bytes]) -> list[Frame]:
        states, actions = zip(*snapshots, strict=True)
        return draw_frames(Board.model_validate_json(zlib.decompress(scene)), states, actions)


def make_environment(name: str, renderable: bool) -> Environment:
    raise InputError(f"Task {name!r} is a tabular MDP, which has no environment and supports only Dueling RL.")


def make_renderer(name: str) -> Renderer:
    return BoardRenderer()
