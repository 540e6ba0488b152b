"""The time and peak memory of `import-episodes` on 10,000 LeRobot episodes: `python -m benchmarks.episode_import`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import episode_datasets as samples
from tests.support.harness import LAUNCH_COMMAND

EPISODE_COUNT, FRAME_COUNT = 10_000, 50


def write_datasets(directory: Path) -> list[Path]:
    """Write v2.1 and v3.0 data sets. Their videos are copies of one file, to save time."""
    paths = []
    for version, file_episodes in (("v2.1", 1), ("v3.0", 100)):
        root = samples.write_lerobot(
            directory / version, version, [FRAME_COUNT] * EPISODE_COUNT, (), episodes_per_file=100
        )
        source = samples.write_video(
            directory / "source.mp4", samples.make_episode_frames(0, FRAME_COUNT) * file_episodes
        )
        info = json.loads((root / "meta/info.json").read_text())
        info["features"]["top"] = {"dtype": "video"}
        (root / "meta/info.json").write_text(json.dumps(info))
        for index in range(EPISODE_COUNT // file_episodes):
            fields = {"chunk_index": 0, "file_index": index, "episode_chunk": index // 1000, "episode_index": index}
            target = root / info["video_path"].format(video_key="top", **fields)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        for path in root.glob("meta/episodes/*/*.parquet"):
            table = samples.parquet.read_table(path).to_pandas()
            table["videos/top/chunk_index"], table["videos/top/file_index"] = 0, table["data/file_index"]
            table["videos/top/from_timestamp"] = table["episode_index"] % file_episodes * FRAME_COUNT / samples.FPS
            table.to_parquet(path)
        paths.append(root)
    return paths


def measure_import(path: Path) -> None:
    arguments = ["import-episodes", path, "--name", "set", "--json", "--workspace", f"{path}-workspace"]
    start = time.perf_counter()
    with subprocess.Popen([*LAUNCH_COMMAND, *arguments], stdout=subprocess.PIPE) as process:
        result, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{path.name}: {result['episodes']} episodes, {time.perf_counter() - start:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for dataset_path in write_datasets(Path(temporary_directory)):
            measure_import(dataset_path)
