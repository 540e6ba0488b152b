"""Label indices refer to the same rows as D4RL's `qlearning_dataset`."""

import numpy as np
import pytest

from pbrl.errors import InputError
from storage.formats.arrays.trajectories import read_trajectories


def write_trajectories(path, row_count, **flagged_rows):
    rows = np.arange(row_count)
    flags = {name: np.isin(rows, indices) for name, indices in flagged_rows.items()}
    np.savez(path, observations=rows[:, None], actions=rows[:, None], **flags)
    return path


def test_gymnasium_names_mark_episodes(tmp_path):
    trajectories = read_trajectories(write_trajectories(tmp_path / "data.npz", 10, terminations=[6], truncations=[3]))
    assert trajectories.observations.ravel().tolist() == [0, 1, 2, 4, 5, 6, 7, 8]
    assert trajectories.episode_starts.tolist() == [0, 0, 0, 3, 3, 3, 6, 6]


@pytest.mark.parametrize(
    ("terminals", "index", "expected_row"), [([], 4000, 4004), ([499], 1497, 1497), ([499], 1498, 1499)]
)
def test_missing_timeouts_use_locomotion_time_limit(tmp_path, terminals, index, expected_row):
    trajectories = read_trajectories(write_trajectories(tmp_path / "hopper.npz", 5000, terminals=terminals))
    assert trajectories.extract_segment(index, 2).observations[0] == expected_row


def test_missing_timeouts_are_rejected_for_other_domains(tmp_path):
    with pytest.raises(InputError, match="Missing array 'timeouts'"):
        read_trajectories(write_trajectories(tmp_path / "door-human-v0.npz", 500, terminals=[]))
