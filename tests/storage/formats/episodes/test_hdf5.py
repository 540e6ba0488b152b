"""Minari and robomimic files."""

import h5py
import numpy as np
import pytest

from pbrl.errors import InputError
from storage.formats.episodes import open_episode_dataset
from tests.support import episode_datasets as samples


@pytest.mark.parametrize("write", [samples.write_minari, samples.write_robomimic])
def test_episodes_are_in_numeric_order(tmp_path, write):
    dataset = open_episode_dataset(write(tmp_path / "set.hdf5", lengths=[1] * 11))
    assert [(episode.index, episode.observations[0, 0]) for episode in dataset.episodes] == [(i, i) for i in range(11)]


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ({"train": [0, 1], "better": [0, 2], "better_operator_1": [0], "worse": [1]}, ["better", "worse", "better"]),
        ({"train": [0, 1], "valid": [2], "20_percent": [0]}, ["train", "train", "valid"]),
        ({}, [None] * 3),
    ],
)
def test_masks_give_groups(tmp_path, masks, expected):
    dataset = open_episode_dataset(samples.write_robomimic(tmp_path / "set.hdf5", masks=masks))
    assert [episode.group for episode in dataset.episodes] == expected


def test_non_finite_state_skips_its_episode(tmp_path):
    with h5py.File(path := samples.write_robomimic(tmp_path / "set.hdf5"), "a") as file:
        file["data/demo_1/obs/object"][3, 0] = np.nan
    first, skipped, last = open_episode_dataset(path).episodes
    assert (first.fps, skipped.episode, last.frame_count) == (samples.FPS, 1, 9)
    assert "Row 4 of 'object' has NaN" in skipped.reason


def test_channels_first_images_are_read(tmp_path):
    frames = np.stack(samples.make_episode_frames(0, 2))
    with h5py.File(path := samples.write_robomimic(tmp_path / "set.hdf5", [2]), "a") as file:
        file["data/demo_0/obs/wrist_image"] = frames.transpose(0, 3, 1, 2)
    [episode] = open_episode_dataset(path, ["wrist_image"]).episodes
    np.testing.assert_array_equal(list(episode.images["wrist_image"]()), frames)


@pytest.mark.parametrize("is_link", [True, False])
def test_values_in_another_file_are_refused(tmp_path, is_link):
    other = samples.write_robomimic(tmp_path / "other.hdf5")
    with h5py.File(path := samples.write_robomimic(tmp_path / "set.hdf5"), "a") as file:
        del file["data/demo_1/actions"]
        if is_link:
            file["data/demo_1/actions"] = h5py.ExternalLink(other, "data/demo_1/actions")
        else:
            file.create_dataset("data/demo_1/actions", (7, 2), "uint8", external=other)
    with pytest.raises(InputError, match="leaves"):
        list(open_episode_dataset(path).episodes)
