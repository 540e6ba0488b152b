"""What every format must do."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

from pbrl.errors import InputError
from storage.formats.episodes import extract_archive, open_episode_dataset
from storage.formats.stored_video import read_frames
from tests.support import episode_datasets as samples

WRITERS = {
    **{f"lerobot-{version}": partial(samples.write_lerobot, version=version) for version in ("v2.0", "v2.1", "v3.0")},
    **{f"lerobot-{v} images": partial(samples.write_lerobot, version=v, dtype="image") for v in ("v2.1", "v3.0")},
    **{
        f"minari {data_format} {is_jpeg=}": partial(samples.write_minari, data_format=data_format, is_jpeg=is_jpeg)
        for data_format in ("hdf5", "arrow", "parquet")
        for is_jpeg in (True, False)
    },
    "robomimic": lambda path: samples.write_robomimic(path.with_suffix(".hdf5")),
    "videos": samples.write_video_directory,
}


@pytest.mark.parametrize("name", WRITERS)
def test_episodes_have_their_own_frames_and_steps(tmp_path, name):
    dataset = open_episode_dataset(WRITERS[name](tmp_path / "set"))
    episodes = list(dataset.episodes)
    assert (dataset.format, dataset.episode_count, len(dataset.cameras)) == (name.split()[0], 3, 1)
    assert [(episode.index, episode.frame_count) for episode in episodes] == list(enumerate(samples.LENGTHS))
    assert json.loads(json.dumps(dataset.metadata)) == dataset.metadata
    for episode in episodes:
        indices = range(episode.frame_count)
        videos = [read_frames(video, episode.fps, indices) for video in episode.videos]
        [frames] = [*videos, *(read_images() for read_images in episode.images.values())]
        expected_numbers = [samples.get_frame_number(episode.index, index) for index in indices]
        assert [samples.read_frame_number(frame) for frame in frames] == expected_numbers
        if name != "videos":
            arrays = episode.observations, episode.actions, episode.rewards
            for array, expected in zip(arrays, samples.make_steps(episode.index, len(indices)), strict=True):
                np.testing.assert_array_equal(array, expected, strict=True)


@pytest.mark.parametrize("name", ["lerobot-v3.0", "minari hdf5 is_jpeg=True", "robomimic", "videos"])
def test_unknown_camera_error_lists_cameras(tmp_path, name):
    path = WRITERS[name](tmp_path / "set")
    with pytest.raises(InputError, match=f"'side'.*{open_episode_dataset(path).cameras[0]}"):
        open_episode_dataset(path, ["side"])


@pytest.mark.parametrize("name", ["lerobot-v3.0", "minari hdf5 is_jpeg=True", "robomimic", "videos"])
def test_archive_opens_as_its_content(tmp_path, name):
    (tmp_path / "source").mkdir()
    WRITERS[name](tmp_path / "source/set")
    shutil.make_archive(tmp_path / "upload", "zip", tmp_path / "source")
    dataset = open_episode_dataset(extract_archive(tmp_path / "upload.zip", tmp_path / "output"))
    assert dataset.format == name.split()[0]
    assert [(episode.frame_count, episode.group) for episode in dataset.episodes] == [(12, None), (7, None), (9, None)]


def test_parent_of_a_data_set_is_not_read_as_videos(tmp_path):
    samples.write_lerobot(tmp_path / "owner/set", "v3.0")
    with pytest.raises(InputError, match="expected the path of one: owner/set"):
        open_episode_dataset(tmp_path)


@pytest.mark.parametrize(("name", "message"), [("absent", "missing"), ("notes.txt", "Unknown format"), ("", "no meta")])
def test_other_paths_are_rejected(tmp_path, name, message):
    (tmp_path / "notes.txt").write_text("text")
    with pytest.raises(InputError, match=message):
        open_episode_dataset(tmp_path / name)
