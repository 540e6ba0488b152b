"""Write per-frame scores as the Parquet file that LeRobot loads from a data set's `scores` directory."""

import json
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbrl.errors import InputError
from pbrl.files import atomic_write

_KEY_COLUMNS = ["index", "episode_index", "frame_index"]
_LEROBOT_VERSION = "0.7.1"  # The release whose score format this module writes.


def write_lerobot_scores(table: pd.DataFrame, metadata: Mapping[str, Any], path: Path) -> None:
    """Write the columns `index`, `episode_index`, `frame_index` and `score` of `table`.

    `metadata` is the data set's `EpisodeDataset.metadata`. LeRobot loads the file only for a data set that is opened
    with the same `repo_id`, which is inferred from the directory: replace it if the user names another.
    """
    import pyarrow as pa
    from pyarrow import parquet

    identity_keys = ("repo_id", "total_episodes", "total_frames")
    if missing := [key for key in identity_keys if key not in metadata]:
        raise InputError(f"metadata has no {', '.join(missing)}; expected the metadata of a LeRobot data set.")
    if missing := [name for name in (*_KEY_COLUMNS, "score") if name not in table or table[name].isna().any()]:
        raise InputError(f"table has missing values in {', '.join(missing)}; expected a value for every frame.")
    identity = {key: metadata[key] for key in identity_keys}
    signal = {"description": "The reward that a model learned from preferences predicts.", "greater_is_better": True}
    schema = pa.schema(
        [*((name, pa.int64()) for name in _KEY_COLUMNS), ("score", pa.float32())],
        metadata={
            "lerobot.scores.format": "lerobot.scores",
            "lerobot.scores.schema_version": "1",
            "lerobot.scores.dataset": json.dumps(
                identity | {"lerobot_version": _LEROBOT_VERSION, "revision": metadata.get("codebase_version")}
            ),
            "lerobot.scores.info": json.dumps({"provenance": {"tool": "preflab"}, "signals": {"score": signal}}),
        },
    )
    rows = table[schema.names].reset_index(drop=True).sort_values(["episode_index", "frame_index"])
    scores = pa.table([rows[name].to_numpy() for name in schema.names], schema.names).cast(schema)
    _, episode_starts = np.unique(rows["episode_index"], return_index=True)
    with atomic_write(path) as temporary_path, parquet.ParquetWriter(temporary_path, schema) as writer:
        for start, end in pairwise([*episode_starts, len(rows)]):  # LeRobot merges files by one row group per episode.
            writer.write_table(scores.slice(start, end - start), row_group_size=end - start)
