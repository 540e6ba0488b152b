"""Read Minari data sets in HDF5, Arrow or Parquet. `env_spec` names code to import, so it is never used."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pbrl.arrays import Frame
from pbrl.errors import InputError
from storage.formats.episodes import values
from storage.formats.episodes.paths import DatasetRoot, make_natural_sort_key
from storage.formats.episodes.records import (
    EpisodeDataset,
    EpisodeRecord,
    ImageSource,
    SkippedEpisode,
    read_or_skip,
    select_cameras,
)
from storage.formats.label_file import wrap_parse_errors
from storage.formats.stored_video import check_data_file

DEFAULT_FPS = 30.0
"""Minari records no frame rate."""


class _Leaf(NamedTuple):
    """A space that is not a Dict or a Tuple."""

    keys: tuple[str | int, ...]
    """The path from `observations` or `actions`. An integer is an index into a Tuple."""
    kind: str
    """One of "image", "text" and "number"."""
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        return "/".join(map(str, self.keys))

    @property
    def hdf5_name(self) -> str:
        return "/".join(key if isinstance(key, str) else f"_index_{key}" for key in self.keys)


def matches_path(path: Path) -> bool:
    if (path / "data" / "metadata.json").exists():
        return True
    return (path / "metadata.json").exists() and ((path / "main_data.hdf5").exists() or any(path.glob("0/part-0.*")))


def open_dataset(path: Path, cameras: Sequence[str]) -> EpisodeDataset:
    root = DatasetRoot(path)
    directory = root.locate("data" if (path / "data" / "metadata.json").exists() else ".")
    metadata = json.loads(root.read_text(directory / "metadata.json"))
    leaves: list[_Leaf] = []
    for key, field in (("observations", "observation_space"), ("actions", "action_space")):
        if field not in metadata:
            raise InputError(f"metadata.json has no field {field!r}; expected Minari's serialized space.")
        leaves += _list_leaves(json.loads(metadata[field]), (key,))
    selected = select_cameras([leaf.name for leaf in leaves if leaf.kind == "image"], cameras)
    leaves = [leaf for leaf in leaves if leaf.kind != "image" or leaf.name in selected]
    data_format = metadata.get("data_format", "hdf5")
    if data_format == "hdf5":
        with values.open_hdf5(file_path := root.locate(directory / "main_data.hdf5")) as file:
            values.check_hdf5_links(file)
            indices = sorted(int(match[1]) for name in file if (match := re.fullmatch(r"episode_(\d+)", name)))
        episodes = _read_hdf5_episodes(file_path, indices, leaves)
    elif data_format in ("arrow", "parquet"):
        indices = sorted(int(entry.name) for entry in directory.iterdir() if entry.name.isdecimal())
        read_episode = partial(_read_arrow_episode, root, directory, data_format, leaves)
        episodes = (read_or_skip(index, partial(read_episode, index)) for index in indices)
    else:
        raise InputError(f"metadata.json has data_format {data_format!r}; expected hdf5, arrow or parquet.")
    summary = {"dataset_id": metadata.get("dataset_id"), "data_format": data_format, "is_fps_assumed": True}
    return EpisodeDataset("minari", selected, len(indices), summary, episodes)


def _list_leaves(space: dict[str, Any], keys: tuple[str | int, ...]) -> Iterator[_Leaf]:
    if (subspaces := space.get("subspaces")) is not None:
        for key, subspace in subspaces.items() if isinstance(subspaces, dict) else enumerate(subspaces):
            yield from _list_leaves(subspace, (*keys, key))
        return
    shape = tuple(space.get("shape", ()))
    is_image = space.get("dtype") == "uint8" and values.is_image_shape(shape) and np.max(space["high"]) == 255
    yield _Leaf(keys, "image" if is_image else "text" if space["type"] == "Text" else "number", shape)


def _build_record(
    index: int, arrays: dict[_Leaf, Any], rewards: Any, frame_count: int, images: dict[str, ImageSource]
) -> EpisodeRecord:
    """Return the record of an episode's `frame_count` steps, without the observation that follows the last one."""
    features = {
        root_key: {
            leaf.name: array for leaf, array in arrays.items() if (leaf.keys[0], leaf.kind) == (root_key, "number")
        }
        for root_key in ("observations", "actions")
    }
    texts = [array[0] for leaf, array in arrays.items() if (leaf.keys[0], leaf.kind) == ("observations", "text")]
    return EpisodeRecord(
        index=index,
        name=f"episode_{index}",
        frame_count=frame_count,
        fps=DEFAULT_FPS,
        instruction=(texts[0].decode() if isinstance(texts[0], bytes) else texts[0]) or None if texts else None,
        rewards=values.stack_rewards({"rewards": rewards}, frame_count),
        observations=values.stack_features(features["observations"], frame_count),
        actions=values.stack_features(features["actions"], frame_count),
        images=images,
    )


def _read_hdf5_episodes(
    path: Path, indices: list[int], leaves: list[_Leaf]
) -> Iterator[EpisodeRecord | SkippedEpisode]:
    def read_episode(index: int) -> EpisodeRecord:
        group = file[f"episode_{index}"]
        arrays = {leaf: values.get_hdf5_dataset(group, leaf.hdf5_name) for leaf in leaves}
        rewards = values.get_hdf5_dataset(group, "rewards")
        images: dict[str, ImageSource] = {}
        for leaf in (leaf for leaf in leaves if leaf.kind == "image"):
            values.check_length(leaf.name, len(arrays[leaf]), len(rewards))
            images[leaf.name] = partial(values.read_hdf5_images, path, arrays[leaf].name, len(rewards))
        return _build_record(index, arrays, rewards, len(rewards), images)

    with values.open_hdf5(path) as file:
        for index in indices:
            yield read_or_skip(index, partial(read_episode, index))


def _scan_columns(paths: list[Path], data_format: str, leaves: Sequence[_Leaf]) -> Any:
    """Return a scanner of the nested fields `leaves`, each as a column with the leaf's name."""
    from pyarrow import dataset

    columns = {leaf.name: dataset.field(*map(str, leaf.keys)) for leaf in leaves}
    return dataset.dataset(paths, format=data_format).scanner(columns=columns, use_threads=False)


def _read_arrow_episode(
    root: DatasetRoot, directory: Path, data_format: str, leaves: list[_Leaf], index: int
) -> EpisodeRecord:
    parts = sorted(
        root.locate(directory / str(index)).glob("part-*"), key=lambda path: make_natural_sort_key(path.name)
    )
    paths = [root.locate(part) for part in parts or [directory / str(index) / f"part-0.{data_format}"]]
    for path in paths:
        check_data_file(path)
    table_leaves = [leaf for leaf in leaves if leaf.kind != "image"]
    table = _scan_columns(paths, data_format, [*table_leaves, _Leaf(("rewards",), "number", ())]).to_table()
    frame_count = max(len(table) - 1, 0)  # The last row is padding, except in `observations`.
    arrays = {
        leaf: table[leaf.name][:1].to_pylist()
        if leaf.kind == "text"
        else values.convert_column(leaf.name, table[leaf.name])
        for leaf in table_leaves
    }
    images: dict[str, ImageSource] = {
        leaf.name: partial(_read_arrow_images, paths, data_format, leaf, frame_count)
        for leaf in leaves
        if leaf.kind == "image"
    }
    return _build_record(index, arrays, values.convert_column("rewards", table["rewards"]), frame_count, images)


def _read_arrow_images(paths: list[Path], data_format: str, leaf: _Leaf, frame_count: int) -> Iterator[Frame]:
    with wrap_parse_errors(f"a table with images in column {leaf.name!r}"):
        cells = (cell for batch in _scan_columns(paths, data_format, [leaf]).to_batches() for cell in batch[leaf.name])
        for _, cell in zip(range(frame_count), cells, strict=False):
            is_encoded = not values.is_numeric_type(cell.type)
            yield values.convert_image(cell.as_py() if is_encoded else cell.values.to_numpy().reshape(leaf.shape))
