import numpy as np
import pytest
from PIL import ImageColor

from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.catalog import make_gridworld
from pbrl.dueling.mdps.drawing import KEY_COLOR, ROBOT_COLOR
from pbrl.dueling.task import TrajectoryConverter
from pbrl.errors import InputError
from pbrl.tasks import find_task
from pbrl.tasks.interface import FRAME_SIZE
from tests.support.dueling import make_random_definition


def make_segment(definition, state_names):
    mdp, states = build_mdp(definition), np.array([definition.states.index(name) for name in state_names])
    trajectory = mdp.structure.build_trajectory(states, np.zeros_like(states))
    return TrajectoryConverter(definition, mdp.weights).to_segment(trajectory)


def render_frames(segment):
    return find_task("mdp:any").make_renderer().render_frames(segment.scene, segment.snapshots)


def find_centroid(color, frame):
    """Return the (x, y) centroid of the pixels with `color`, as fractions of the frame size."""
    rows, columns = np.nonzero((frame == ImageColor.getrgb(color)).all(axis=-1))
    return np.array([columns.mean(), rows.mean()]) / FRAME_SIZE


def test_segment_return_equals_trajectory_score():
    assert make_segment(make_gridworld(), ["A4", "C2", "E1", "E1", "A4", "A4"]).true_return == -0.5 + 1.5 + 2 + 0.25


def test_frames_show_robot_carrying_key():
    frames = render_frames(make_segment(make_gridworld(), ["A1", "E1", "E4"]))
    assert [frame.shape for frame in frames] == [(FRAME_SIZE, FRAME_SIZE, 3)] * 3
    assert find_centroid(ROBOT_COLOR, frames[0]) == pytest.approx([0.12, 0.17], abs=0.03)
    assert find_centroid(KEY_COLOR, frames[0]) == pytest.approx([0.88, 0.17], abs=0.03)
    assert find_centroid(KEY_COLOR, frames[2]) == pytest.approx([0.88, 0.73], abs=0.03)


def test_default_board_fits_largest_mdp():
    rng = np.random.default_rng(0)
    definition = make_random_definition(rng, states=100, actions=2, horizon=2, features=3, spread=1)
    (frame,) = render_frames(make_segment(definition, ["s99"]))
    assert np.all(find_centroid(ROBOT_COLOR, frame) > 0.8)


def test_mdp_task_has_no_environment():
    with pytest.raises(InputError, match="supports only Dueling RL"):
        find_task("mdp:gridworld").make_environment()
