"""Read robomimic HDF5 files, and those of LIBERO and RoboCasa, which share the layout."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pbrl.errors import InputError
from storage.formats.episodes import values
from storage.formats.episodes.paths import make_natural_sort_key
from storage.formats.episodes.records import (
    EpisodeDataset,
    EpisodeRecord,
    ImageSource,
    SkippedEpisode,
    read_or_skip,
    select_cameras,
)
from storage.formats.stored_video import check_fps

HDF5_SUFFIXES = (".hdf5", ".h5")
DEFAULT_FPS = 20.0
"""robosuite's default `control_freq`."""
_SPLIT_MASK_PATTERN = re.compile(r"(^|_)(train|valid|val|test)$|^\d+_(percent|demos)")


def matches_path(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES and path.is_file()


def open_dataset(path: Path, cameras: Sequence[str]) -> EpisodeDataset:
    with values.open_hdf5(path) as file:
        values.check_hdf5_links(file)
        if "data" not in file:
            raise InputError(
                f"The file has no group 'data'; found {list(file)[:5]}. Expected robomimic's data/demo_N. "
                "For Minari, pass the data set's directory."
            )
        data = file["data"]
        names = sorted((name for name in data if re.fullmatch(r"demo_\d+", name)), key=make_natural_sort_key)
        first_observations = _list_observations(data[names[0]]) if names else {}
        selected = select_cameras([key for key, dataset in first_observations.items() if _is_camera(dataset)], cameras)
        # Depth maps and point clouds have more axes, and are not states.
        state_keys = [key for key, item in first_observations.items() if item.ndim <= 2 and item.dtype.kind in "biuf"]
        env_args = _parse_json_attribute(data, "env_args")
        control_freq = (env_args.get("env_kwargs") or {}).get("control_freq")
        check_fps(fps := float(control_freq or DEFAULT_FPS))
        instruction = _parse_json_attribute(data, "problem_info").get("language_instruction")
        groups = _read_groups(file, len(names))

    def read_episode(index: int, name: str, demo: Any) -> EpisodeRecord:
        get_dataset = partial(values.get_hdf5_dataset, demo)
        states = {key: get_dataset(f"obs/{key}") for key in state_keys}
        arrays = {key: {key: get_dataset(key)} if key in demo else {} for key in ("actions", "rewards", "states")}
        camera_datasets = {key: get_dataset(f"obs/{key}") for key in selected}
        frame_count = next(map(len, (arrays["actions"] or states or camera_datasets or arrays["states"]).values()), 0)
        if not frame_count:
            raise InputError(f"{name} has 0 frames; expected at least 1.")
        images: dict[str, ImageSource] = {}
        for key, dataset in camera_datasets.items():
            values.check_length(key, len(dataset), frame_count)
            images[key] = partial(values.read_hdf5_images, path, dataset.name, frame_count)
        text = _parse_json_attribute(demo, "ep_meta").get("lang") or instruction
        return EpisodeRecord(
            index=index,
            name=name,
            frame_count=frame_count,
            fps=fps,
            group=groups.get(name),
            instruction=text if isinstance(text, str) and text else None,
            observations=values.stack_features(states or arrays["states"], frame_count),
            actions=values.stack_features(arrays["actions"], frame_count),
            rewards=values.stack_rewards(arrays["rewards"], frame_count),
            images=images,
        )

    def read_episodes() -> Iterator[EpisodeRecord | SkippedEpisode]:
        with values.open_hdf5(path) as file:
            for name in names:
                index = int(name.removeprefix("demo_"))
                yield read_or_skip(index, partial(read_episode, index, name, file["data"].get(name)))

    metadata = {"env_name": env_args.get("env_name"), "is_fps_assumed": not control_freq}
    return EpisodeDataset("robomimic", selected, len(names), metadata, read_episodes())


def _list_observations(demo: Any) -> dict[str, Any]:
    return {key: item for key, item in sorted(demo.get("obs", {}).items()) if hasattr(item, "dtype")}


def _is_camera(dataset: Any) -> bool:
    return dataset.dtype == "uint8" and values.is_image_shape(dataset.shape[1:])


def _parse_json_attribute(group: Any, name: str) -> dict[str, Any]:
    parsed = json.loads(group.attrs.get(name) or "{}")
    return parsed if isinstance(parsed, dict) else {}


def _read_groups(file: Any, demo_count: int) -> dict[str, str]:
    """Return the group of each demo: the largest mask that lists it, so `better` rather than `better_operator_1`.

    Splits, such as `train` and `20_percent`, and masks of all demos apply only if there is no other mask.
    """
    masks = {
        name: list(values.get_hdf5_dataset(file, f"mask/{name}").asstr()[:])
        for name, mask in file.get("mask", {}).items()
        if mask.size
    }
    named = [name for name in masks if not _SPLIT_MASK_PATTERN.search(name) and len(masks[name]) < demo_count]
    return {demo: name for name in sorted(named or masks, key=lambda name: len(masks[name])) for demo in masks[name]}
