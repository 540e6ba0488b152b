import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from pbrl.errors import InputError
from storage.formats.episodes import EpisodeRecord, open_episode_dataset, write_lerobot_scores
from storage.formats.stored_video import write_playback_clip
from tests.support import episode_datasets as samples

VIDEO = f"videos/chunk-000/{samples.CAMERA}/episode_000001.mp4"
TABLE = "data/chunk-000/episode_000001.parquet"
V3_EPISODES = "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture
def root(tmp_path):
    return samples.write_lerobot(tmp_path / "owner/set")


def update_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def update_table(path, transform):
    transform(pd.read_parquet(path)).to_parquet(path)


def read_episodes(root):
    return list(open_episode_dataset(root).episodes)


def read_clip_numbers(episode, path):
    write_playback_clip(episode.videos, episode.fps, 0, episode.frame_count, path)
    return [samples.read_frame_number(frame) for frame in samples.decode_video(path)]


@pytest.mark.parametrize("end_error", [0, -1 / samples.FPS])
def test_v3_clip_holds_exactly_its_own_episode(tmp_path, end_error):
    root = samples.write_lerobot(tmp_path / "set", "v3.0", lengths=(11, 6, 21, 1, 9), episodes_per_file=4)
    column = f"videos/{samples.CAMERA}/to_timestamp"
    update_table(root / V3_EPISODES, lambda table: table.assign(**{column: table[column] + end_error})[::-1])
    episodes = read_episodes(root)
    assert [episode.first_frame_index for episode in episodes] == [0, 11, 17, 38, 39]
    for index, length in enumerate((11, 6, 21, 1, 9)):
        expected = [samples.get_frame_number(index, frame) for frame in range(length)]
        assert read_clip_numbers(episodes[index], tmp_path / "clip.mp4") == expected


def test_v3_episode_never_extends_into_the_next(tmp_path):
    root = samples.write_lerobot(tmp_path / "set", "v3.0", episodes_per_file=3)
    column = f"videos/{samples.CAMERA}/from_timestamp"
    update_table(root / V3_EPISODES, lambda table: table.assign(**{column: [0, 1.1, 1.5]}))
    first, second, _ = read_episodes(root)
    assert (first.frame_count, len(first.actions)) == (11, 11)
    assert "4 frames of this episode from 1.10 s; expected 7" in second.reason


def test_cameras_are_selected_in_order(tmp_path):
    root = samples.write_lerobot(tmp_path / "set", lengths=(3,), cameras=("a", "b", "c"))
    dataset = open_episode_dataset(root, ["c", "a"])
    assert dataset.cameras == [video.camera for video in next(dataset.episodes).videos] == ["c", "a"]


def test_camera_without_files_is_omitted(tmp_path):
    root = samples.write_lerobot(tmp_path / "set", lengths=(3,), cameras=("a", "b"))
    shutil.rmtree(root / "videos/chunk-000/a")
    dataset = open_episode_dataset(root)
    assert (dataset.cameras, dataset.metadata["missing_cameras"]) == (["b"], ["a"])
    assert next(dataset.episodes).frame_count == 3
    with pytest.raises(InputError, match=r"'a'.*no video files"):
        open_episode_dataset(root, ["a"])


def test_other_column_names_and_types_are_read(root):
    observations, actions, _ = samples.make_steps(1, 7)
    samples.write_table(root / TABLE, pa.table({"state": observations.tolist(), "actions": actions.tolist()}))
    update_info(root, total_episodes=100, total_frames=1, splits={"train": "0:100"})
    _, episode, _ = read_episodes(root)
    np.testing.assert_array_equal(episode.observations, observations, strict=True)
    np.testing.assert_array_equal(episode.actions, actions, strict=True)
    assert (episode.rewards, episode.first_frame_index) == (None, 12)


@pytest.mark.parametrize("text_column", ["task", "__index_level_0__"])
def test_instruction_is_the_task_of_the_first_frame(tmp_path, text_column):
    root = samples.write_lerobot(tmp_path / "set", "v3.0", cameras=())
    samples.write_table(root / "meta/tasks.parquet", pa.table({"task_index": [0, 1], text_column: ["Lift", "Push"]}))
    update_table(root / V3_EPISODES, lambda table: table.assign(tasks=[["valid", "Lift"], [], ["Other"]]))
    assert [episode.instruction for episode in read_episodes(root)] == ["Lift", "Push", "Other"]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda root: (root / VIDEO).unlink(), "missing"),
        (lambda root: (root / VIDEO).write_bytes((root / VIDEO).read_bytes()[:500]), "truncated"),
        (lambda root: (root / VIDEO).write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda root: (root / TABLE).write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda root: (root / TABLE).write_text("text"), "Parquet"),
        (lambda root: samples.write_video(root / VIDEO, samples.make_episode_frames(1, 5)), "5 frames"),
        (lambda root: update_table(root / TABLE, lambda table: table.assign(action=[[0, np.inf]] * 7)), "infinity"),
        (
            lambda root: update_table(root / TABLE, lambda table: table.assign(action=[[0], [0, 1]] * 3 + [[0]])),
            "length",
        ),
    ],
)
def test_broken_episode_is_skipped(root, damage, reason):
    damage(root)
    first, skipped, last = read_episodes(root)
    assert isinstance(first, EpisodeRecord) and isinstance(last, EpisodeRecord)
    assert skipped.episode == 1 and reason in skipped.reason


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_path": "../{episode_index}.parquet"}, "leaves"),
        ({"video_path": "../set-2/{episode_index}.mp4"}, "leaves"),
        ({"video_path": "{episode_index.__class__}"}, "invalid field"),
        ({"video_path": "{episode_index:0999999999d}"}, "invalid field"),
        ({"codebase_version": "v1.6"}, "v1.6"),
        ({"fps": 0}, "fps is 0"),
    ],
)
def test_invalid_info_is_refused(root, changes, message):
    update_info(root, **changes)
    with pytest.raises(InputError, match=message):
        read_episodes(root)


def test_link_out_of_the_data_set_is_refused(root, tmp_path):
    (root / VIDEO).symlink_to((root / VIDEO).rename(tmp_path / "other.mp4"))
    with pytest.raises(InputError, match="leaves"):
        read_episodes(root)


def test_hub_snapshot_may_link_only_to_blobs(tmp_path):
    repository = tmp_path / "datasets--owner--set"
    root = samples.write_lerobot(repository / "snapshots/0123")
    (repository / "blobs").mkdir()
    for index, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(repository / f"blobs/{index}").relative_to(path.parent, walk_up=True))
    blob = (root / VIDEO).resolve()
    (tmp_path / "blobs").mkdir()
    blob.symlink_to(blob.rename(tmp_path / "blobs/shared"))
    dataset = open_episode_dataset(root)
    assert (dataset.metadata["repo_id"], [item.frame_count for item in dataset.episodes]) == ("owner/set", [12, 7, 9])
    blob.unlink()
    blob.symlink_to((tmp_path / "blobs/shared").rename(tmp_path / "other.mp4"))
    with pytest.raises(InputError, match="leaves"):
        read_episodes(root)


def test_score_file_has_lerobot_schema(root, tmp_path):
    table = pd.DataFrame(
        {"index": [12, 1, 0], "episode_index": [1, 0, 0], "frame_index": [0, 1, 0], "score": [3, 2, 1]}
    )
    write_lerobot_scores(table, open_episode_dataset(root).metadata, tmp_path / "scores.parquet")
    file = parquet.ParquetFile(tmp_path / "scores.parquet")
    assert [file.read_row_group(index)["score"].to_pylist() for index in range(file.num_row_groups)] == [[1, 2], [3]]
    assert file.schema_arrow.types == [pa.int64()] * 3 + [pa.float32()]
    metadata = file.schema_arrow.metadata
    assert (metadata[b"lerobot.scores.format"], metadata[b"lerobot.scores.schema_version"]) == (b"lerobot.scores", b"1")
    identity = json.loads(metadata[b"lerobot.scores.dataset"])
    assert (identity["repo_id"], identity["total_episodes"], identity["total_frames"]) == ("owner/set", 3, 28)
    with pytest.raises(InputError, match="LeRobot data set"):
        write_lerobot_scores(table, {}, tmp_path / "scores.parquet")
