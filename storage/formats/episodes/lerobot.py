"""Read LeRobot data sets: v2.0 and v2.1, with files per episode, and v3.0, where episodes share files."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pbrl.arrays import Frame, Integers
from pbrl.errors import InputError
from storage.formats.episodes.paths import DatasetRoot, fill_template
from storage.formats.episodes.records import EpisodeDataset, EpisodeRecord, read_or_skip, select_cameras
from storage.formats.episodes.values import (
    convert_column,
    convert_image,
    is_numeric_type,
    stack_features,
    stack_rewards,
)
from storage.formats.label_file import wrap_parse_errors
from storage.formats.stored_video import MAX_MISSING_FRAMES, VideoStream, check_data_file, check_fps, probe_video

_VERSIONS = ("v2.0", "v2.1", "v3.0")
# For each array: the names of a column that holds all of it, or else the prefixes of the columns that hold its parts.
_FEATURE_COLUMNS = {
    "observations": (("observation.state", "state"), ("observation.", "state.")),
    "actions": (("action", "actions"), ("action.", "actions.")),
    "rewards": (("next.reward", "reward", "rewards"), ()),
}


class _EpisodeEntry(NamedTuple):
    """An episode's row in the metadata. Paths are relative to the data set."""

    episode_index: int
    tasks: list[str]
    first_frame_index: int
    data_path: str
    videos: dict[str, tuple[str, float]]
    """The path and the start in seconds, for each camera."""


def matches_path(path: Path) -> bool:
    return (path / "meta" / "info.json").exists()


def open_dataset(path: Path, cameras: Sequence[str]) -> EpisodeDataset:
    root = DatasetRoot(path)
    info = json.loads(root.read_text("meta/info.json"))
    if (version := info.get("codebase_version")) not in _VERSIONS:
        raise InputError(f"meta/info.json has codebase_version {version!r}; expected one of {', '.join(_VERSIONS)}.")
    dtypes = {key: feature.get("dtype") for key, feature in info.get("features", {}).items()}
    video_keys = [key for key, dtype in dtypes.items() if dtype == "video"]
    try:
        check_fps(fps := float(info["fps"]))
        read_entries = _read_v3_entries if version == "v3.0" else _read_v2_entries
        entries, frame_count = read_entries(root, info, video_keys if info.get("video_path") else [])
    except KeyError as error:
        raise InputError(f"The metadata in meta/ has no field {error}, which LeRobot {version} requires.") from error
    if len({entry.episode_index for entry in entries}) < len(entries):
        raise InputError("The metadata in meta/ lists an episode_index more than once; expected unique values.")
    missing_cameras = [
        key
        for key in video_keys
        if not any(key in entry.videos and root.locate(entry.videos[key][0]).exists() for entry in entries)
    ]
    if requested := [key for key in cameras if key in missing_cameras]:
        raise InputError(f"Camera {requested[0]!r} is listed in meta/info.json, but has no video files.")
    all_cameras = [key for key, dtype in dtypes.items() if dtype in ("video", "image")]
    selected = select_cameras([key for key in all_cameras if key not in missing_cameras], cameras)
    reader = _EpisodeReader(root, fps, entries, selected, all_cameras, has_shared_files=version == "v3.0")
    metadata = {
        "codebase_version": version,
        "repo_id": _infer_repo_id(root),
        # LeRobot rejects a score file whose totals exceed those in meta/info.json, even if these are wrong.
        "total_episodes": min(len(entries), int(info.get("total_episodes") or len(entries))),
        "total_frames": min(frame_count, int(info.get("total_frames") or frame_count)),
        "missing_cameras": missing_cameras,
    }
    episodes = (read_or_skip(entry.episode_index, partial(reader.read_episode, entry)) for entry in entries)
    return EpisodeDataset(f"lerobot-{version}", selected, len(entries), metadata, episodes)


def _infer_repo_id(root: DatasetRoot) -> str:
    """Return OWNER/NAME from the location, as in LeRobot's and Hugging Face's caches. No file records it."""
    if root.hub_repository:
        return root.hub_repository.name.removeprefix("datasets--").replace("--", "/")
    return f"{root.directory.parent.name}/{root.directory.name}"


def _read_json_lines(root: DatasetRoot, path: str) -> list[Any]:
    with wrap_parse_errors(f"JSON Lines, in {path}"):
        return [json.loads(line) for line in root.read_text(path).split("\n") if line.strip()]


def _open_parquet(path: Path) -> Any:
    from pyarrow import parquet

    check_data_file(path)
    with wrap_parse_errors(f"Parquet, in {path.name}"):
        return parquet.ParquetFile(path, pre_buffer=False)


def _get_tasks(row: dict[str, Any]) -> list[str]:
    tasks = row.get("tasks") or []
    return [task for task in ([tasks] if isinstance(tasks, str) else tasks) if isinstance(task, str)]


def _read_v2_entries(root: DatasetRoot, info: Any, video_keys: list[str]) -> tuple[list[_EpisodeEntry], int]:
    """Return the episodes in index order, and their total frame count."""
    entries, frame_count = [], 0
    for row in sorted(_read_json_lines(root, "meta/episodes.jsonl"), key=lambda row: row["episode_index"]):
        index = int(row["episode_index"])
        fields = {"episode_index": index, "episode_chunk": index // int(info.get("chunks_size") or 1000)}
        videos = {key: (fill_template(info["video_path"], video_key=key, **fields), 0.0) for key in video_keys}
        data_path = fill_template(info["data_path"], **fields)
        entries.append(_EpisodeEntry(index, _get_tasks(row), frame_count, data_path, videos))
        frame_count += int(row["length"])
    return entries, frame_count


def _read_v3_entries(root: DatasetRoot, info: Any, video_keys: list[str]) -> tuple[list[_EpisodeEntry], int]:
    """Return the episodes in index order, and their total frame count."""

    def get_file_fields(row: dict[str, Any], prefix: str) -> dict[str, int]:
        return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

    entries, frame_count = [], 0
    for path in root.locate("meta/episodes").rglob("[!.]*.parquet"):
        with _open_parquet(root.locate(path)) as file:
            rows = file.read([name for name in file.schema_arrow.names if not name.startswith("stats/")]).to_pylist()
        for row in rows:
            videos = {
                key: (
                    fill_template(info["video_path"], video_key=key, **get_file_fields(row, f"videos/{key}")),
                    float(row[f"videos/{key}/from_timestamp"]),
                )
                for key in video_keys
                if row.get(f"videos/{key}/from_timestamp") is not None
            }
            data_path = fill_template(info["data_path"], **get_file_fields(row, "data"))
            index, first_frame_index = int(row["episode_index"]), int(row["dataset_from_index"])
            entries.append(_EpisodeEntry(index, _get_tasks(row), first_frame_index, data_path, videos))
            frame_count += int(row["length"])
    return sorted(entries, key=lambda entry: entry.episode_index), frame_count


def _read_task_texts(root: DatasetRoot) -> dict[int, str]:
    """Return the text of each `task_index`. It is empty if the data set has no task table."""
    rows = []
    if (path := root.locate("meta/tasks.parquet")).exists():
        with _open_parquet(path) as file:
            rows = file.read().to_pylist()
    elif root.locate("meta/tasks.jsonl").exists():
        rows = _read_json_lines(root, "meta/tasks.jsonl")
    texts = {row.get("task_index"): row.get("task", row.get("__index_level_0__")) for row in rows}
    return {index: text for index, text in texts.items() if isinstance(text, str)}


class _FrameTable(NamedTuple):
    table: Any
    columns: dict[str, list[str]]
    """The columns of each array in `_FEATURE_COLUMNS`."""
    episode_indices: Integers | None
    """The episode of each row, or None if the file holds one episode."""


class _EpisodeReader:
    def __init__(
        self,
        root: DatasetRoot,
        fps: float,
        entries: list[_EpisodeEntry],
        cameras: list[str],
        all_cameras: list[str],
        *,
        has_shared_files: bool,
    ) -> None:
        self._root, self._fps, self._cameras, self._all_cameras = root, fps, cameras, all_cameras
        self._has_shared_files = has_shared_files
        self._video_keys = {key for entry in entries for key in entry.videos}
        self._task_texts = _read_task_texts(root)
        self._start_times = defaultdict(list)
        for path, start_seconds in sorted(video for entry in entries for video in entry.videos.values()):
            self._start_times[path].append(start_seconds)
        # Consecutive episodes share files, so each file is located and read once.
        self._locate = lru_cache(maxsize=64)(root.locate)
        self._probe_video = lru_cache(maxsize=64)(probe_video)
        self._get_frame_table = lru_cache(maxsize=1)(self._read_frame_table)

    def read_episode(self, entry: _EpisodeEntry) -> EpisodeRecord:
        data_path = self._locate(entry.data_path)
        video_paths = {key: self._locate(path) for key, (path, _) in entry.videos.items() if key in self._cameras}
        table, columns, episode_indices = self._get_frame_table(data_path)
        rows = (
            np.arange(len(table)) if episode_indices is None else np.flatnonzero(episode_indices == entry.episode_index)
        )
        if not len(rows):
            raise InputError(f"{entry.data_path} has no row of episode {entry.episode_index}.")
        table = table.slice(rows[0], rows[-1] - rows[0] + 1)
        if len(table) != len(rows):
            raise InputError(f"The rows of episode {entry.episode_index} in {entry.data_path} are not consecutive.")
        frame_count, videos = len(rows), []
        for key in (key for key in self._cameras if key in self._video_keys):
            if key not in entry.videos:
                raise InputError(f"The episode has no video of camera {key!r}.")
            videos.append(VideoStream(key, video_paths[key], entry.videos[key][1]))
            frame_count = min(frame_count, self._count_video_frames(videos[-1], entry.videos[key][0], len(rows)))
        arrays = {role: {name: convert_column(name, table[name]) for name in names} for role, names in columns.items()}
        return EpisodeRecord(
            index=entry.episode_index,
            name=f"episode_{entry.episode_index:06d}",
            frame_count=frame_count,
            fps=self._fps,
            instruction=self._get_instruction(entry, table),
            observations=stack_features(arrays["observations"], frame_count),
            actions=stack_features(arrays["actions"], frame_count),
            rewards=stack_rewards(arrays["rewards"], frame_count),
            first_frame_index=entry.first_frame_index,
            videos=videos,
            images={
                key: partial(_read_images, self._root, data_path, key, int(rows[0]), frame_count)
                for key in self._cameras
                if key not in self._video_keys
            },
        )

    def _read_frame_table(self, path: Path) -> _FrameTable:
        with _open_parquet(path) as file:
            names = [
                field.name
                for field in file.schema_arrow
                if field.name not in self._all_cameras and is_numeric_type(field.type)
            ]
            columns = {
                role: [name for name in exact_names if name in names][:1]
                or [name for name in names if name.startswith(prefixes)]
                for role, (exact_names, prefixes) in _FEATURE_COLUMNS.items()
            }
            used_names = {"episode_index", "task_index"}.union(*columns.values())
            table = file.read([name for name in names if name in used_names], use_threads=False)
        if not self._has_shared_files:
            return _FrameTable(table, columns, None)
        return _FrameTable(table, columns, convert_column("episode_index", table["episode_index"])[:, 0])

    def _count_video_frames(self, stream: VideoStream, relative_path: str, row_count: int) -> int:
        """Return `row_count`, less the last frame if the next episode in the file starts there.

        `to_timestamp` is ignored, because some writers record the time of the last frame rather than its end.
        """
        file_frames = round((self._probe_video(stream.path).seconds - stream.start_seconds) * self._fps)
        start_times = self._start_times[relative_path]
        next_index = bisect_right(start_times, stream.start_seconds)
        next_start = start_times[next_index : next_index + 1]
        own_frames = round((next_start[0] - stream.start_seconds) * self._fps) if next_start else row_count
        available = min(file_frames, own_frames) if stream.start_seconds >= 0 else 0
        if available < max(row_count - MAX_MISSING_FRAMES, 1):
            raise InputError(
                f"{relative_path} has {max(available, 0)} frames of this episode from {stream.start_seconds:.2f} s; "
                f"expected {row_count}."
            )
        return min(row_count, own_frames)

    def _get_instruction(self, entry: _EpisodeEntry, table: Any) -> str | None:
        """Return the task of the first frame, or else the first listed one. The list can have other annotations."""
        task = None
        if len(entry.tasks) != 1 and "task_index" in table.column_names:
            task = self._task_texts.get(convert_column("task_index", table["task_index"])[0, 0])
        if entry.tasks and task not in entry.tasks:
            task = entry.tasks[0]
        return (task or "").strip() or None


def _read_images(root: DatasetRoot, path: Path, key: str, first_row: int, frame_count: int) -> Iterator[Frame]:
    """Yield the images of column `key`, reading only the row groups that hold them."""
    with wrap_parse_errors(f"a table with images in column {key!r}"), _open_parquet(path) as file:
        group_starts = [0, *accumulate(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))]
        first_group = bisect_right(group_starts, first_row) - 1
        batches = file.iter_batches(32, range(first_group, file.num_row_groups), [key], use_threads=False)
        offset = first_row - group_starts[first_group]
        for cell in islice((cell for batch in batches for cell in batch[key]), offset, offset + frame_count):
            image = cell.as_py()
            if isinstance(image, dict):
                image = image["bytes"] or root.locate(image["path"]).read_bytes()
            yield convert_image(image)
