"""Seconds to render a pair of 50-frame clips from stored states: `python benchmarks/clips.py`."""

import tempfile
import time
from statistics import median

import numpy as np

from app.rendering.service import ensure_clip, get_renderer
from pbrl.episodes import play, sample_segments
from pbrl.tasks import PAPER_TASKS, find_task
from storage.repositories.segments import add_segments
from storage.workspace import Workspace

PAIR_COUNT = 5


def time_pair_rendering(workspace: Workspace, task: str) -> float:
    """Return the median seconds per pair."""
    environment, rng = find_task(task).make_environment(), np.random.default_rng(0)
    episode = play(environment, lambda _: rng.uniform(-1, 1, environment.action_size), 0).episode()
    segments = list({segment.digest: segment for segment in sample_segments([episode], 50, 50, rng)}.values())
    stored = list(zip(workspace.db.write(add_segments, segments), segments, strict=True))
    get_renderer(task)  # Not timed: the app creates one renderer per task at startup.
    durations = []
    for index in range(PAIR_COUNT):
        start_time = time.perf_counter()
        for segment_id, segment in stored[2 * index : 2 * index + 2]:
            ensure_clip(workspace, task, segment_id, segment.digest)
        durations.append(time.perf_counter() - start_time)
    return median(durations)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in PAPER_TASKS:
            print(f"{name:15} {time_pair_rendering(Workspace(directory), name):.2f} s", flush=True)
