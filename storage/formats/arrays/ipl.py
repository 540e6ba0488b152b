"""Read and write IPL's `.npz` format: one row per label, with the arrays of both segments."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pbrl.data.labels import Choice, encode_targets
from pbrl.episodes import Segment
from pbrl.errors import InputError
from pbrl.files import atomic_write
from storage.formats.arrays.containers import NamedArrays, read_npz, require_array
from storage.formats.label_file import (
    MAX_ARRAY_BYTES,
    LabelFile,
    ReadOptions,
    build_segment_columns,
    check_size,
    wrap_parse_errors,
)
from storage.formats.tables.cells import convert_records
from storage.formats.tables.columns import to_label_file
from storage.formats.tables.writers import encode_json_lines

# PrefLab's exports add this array, which IPL's loader ignores. It has each row of the label table as JSON,
# with the origin of each segment, (episode, start), under the keys `place_1` and `place_2`.
_ROWS_ARRAY = "preflab_rows"
_SIDES = {"1": "segment_first", "2": "segment_second"}
_ARRAY_NAMES = ["label", _ROWS_ARRAY, *(f"{name}_{side}" for name in ("obs", "action", "reward") for side in _SIDES)]


def read_ipl(path: Path, options: ReadOptions) -> LabelFile:
    arrays = read_npz(path, _ARRAY_NAMES)
    if "label" not in arrays:
        raise InputError("Missing array 'label'. If the file contains trajectories, pass it to --trajectories.")
    labels = require_array(arrays, "label", (), 1)
    with wrap_parse_errors("a PrefLab export"):
        rows = [json.loads(row) for row in arrays.get(_ROWS_ARRAY, ["{}"] * len(labels))]
        origins = {side: [_parse_origin(*row.pop(f"place_{side}", (None, 0))) for row in rows] for side in _SIDES}
    if len(rows) != len(labels):
        raise InputError(f"Array {_ROWS_ARRAY!r} has {len(rows):,} rows; expected {len(labels):,}, one per label.")
    first, second = (_build_segments(arrays, side, origins[side]) for side in _SIDES)
    _check_same_shape([first[0], second[0]], "Expected the same shapes for the first and second segments.")

    records = [
        {"pair": "_".join(map(_hash_segment, pair)), **row, "choice": label}
        for *pair, row, label in zip(first, second, rows, labels.tolist(), strict=True)
    ]
    cells = convert_records(enumerate(records, start=1))
    table = to_label_file(cells, replace(options, codes=options.codes or "ipl"), path.stem).table
    columns, segments = build_segment_columns(first, second)
    # Exported features take precedence: their task may compute magnitude from something other than actions.
    return LabelFile(table.assign(**{name: columns[name] for name in columns if name not in table}), segments)


def write_ipl(table: pd.DataFrame, segments: Mapping[str, Segment], path: Path) -> int:
    """Write the labels atomically and return their count. Skips are omitted, because IPL has no code for them."""
    table = table[table["choice"] != Choice.SKIP]
    if table.empty:
        raise InputError("There are no labels to write; expected at least one that is not a skip.")
    if not table.reindex(columns=list(_SIDES.values())).isin(list(segments)).all(axis=None):
        raise InputError("Some labels have no segments, which the .npz format requires. Export a table format instead.")
    _check_same_shape(segments.values(), "Export one pair set at a time.")
    sample = next(iter(segments.values()))
    check_size(2 * len(table) * (sample.observations.nbytes + sample.actions.nbytes), MAX_ARRAY_BYTES, "The export")

    arrays: NamedArrays = {"label": 1 - encode_targets(table["choice"].to_numpy(str))}
    for side, column in _SIDES.items():
        side_segments = [segments[key] for key in table[column]]
        arrays[f"obs_{side}"] = np.stack([segment.observations for segment in side_segments])
        arrays[f"action_{side}"] = np.stack([segment.actions for segment in side_segments])
        if all(segment.rewards is not None for segment in segments.values()):
            arrays[f"reward_{side}"] = np.array([segment.rewards for segment in side_segments])
        origins = [(segment.episode, segment.start) for segment in side_segments]
        table = table.drop(columns=column).assign(**{f"place_{side}": origins})
    arrays[_ROWS_ARRAY] = np.array(list(encode_json_lines(table.drop(columns="choice"))))
    with atomic_write(path) as temporary_path, temporary_path.open("xb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    return len(table)


def _parse_origin(episode: object, start: int) -> tuple[str | None, int]:
    return None if episode is None else str(episode), int(start)


def _build_segments(arrays: NamedArrays, side: str, origins: list[tuple[str | None, int]]) -> list[Segment]:
    # Imported episodes may lack observations or actions, which are then exported with 0 columns.
    observations = require_array(arrays, f"obs_{side}", (len(origins),), 3, min_size=0)
    shape_prefix = observations.shape[:2]
    actions = require_array(arrays, f"action_{side}", shape_prefix, 3, min_size=0 if observations.size else 1)
    rewards = require_array(arrays, f"reward_{side}", shape_prefix, 2) if f"reward_{side}" in arrays else None
    return [
        Segment(observations[i], actions[i], None if rewards is None else rewards[i], episode=episode, start=start)
        for i, (episode, start) in enumerate(origins)
    ]


def _check_same_shape(segments: Iterable[Segment], hint: str) -> None:
    shapes = sorted({(segment.observations.shape, segment.actions.shape) for segment in segments})
    if len(shapes) > 1:
        raise InputError(f"Segments differ in shape: (observations, actions) is {shapes[0]} and {shapes[1]}. {hint}")


def _hash_segment(segment: Segment) -> str:
    """Return a digest of the observations and actions, which is the same in files with and without rewards."""
    return Segment(segment.observations, segment.actions).digest[:12]
