"""Time the path from a data set to a ranking: `python benchmarks/episodes_in_browser.py DATASET [--labels 10]`.

In an empty workspace, it runs the guide's commands and then starts the app. It measures the time from the start of
`import-episodes` until a pair of its episodes plays, the key press latency, and the duration of `rank`.
With --while-training, the app starts first, so the commands compete with its starter run.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from label_page import LATENCY_SCRIPT

from storage.repositories.labels.log import LabelSelector, summarize_labels
from storage.repositories.pair_sets import find_pair_set
from storage.workspace import Workspace
from tests.support.harness import Server, launch_chromium, run_command, wait_for_pair, wait_until

IS_PLAYING_SCRIPT = """() => {
  const videos = [...document.querySelectorAll(".pl-current video")];
  return videos.length === 2 && videos.every((video) => video.currentTime > 0);
}"""


def queue_pairs(options: argparse.Namespace, directory: str) -> float:
    """Import the data set and queue pairs of it. Return the start time."""
    start_time = time.monotonic()
    for arguments in (
        ("import-episodes", options.dataset, "--name", "robot"),
        ("pairs", "robot-pairs", "--episodes", "robot", "--count", options.pairs),
        ("label", "robot-pairs", "--teacher", "human"),
    ):
        run_command(*arguments, workspace=directory)
        print(f"`{arguments[0]}` finished at {time.monotonic() - start_time:.1f} s", flush=True)
    return start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--labels", type=int, default=10)
    parser.add_argument("--screenshot", help="The path for a screenshot of the first pair.")
    parser.add_argument("--while-training", action="store_true")
    parser.add_argument("--keep", help="A new directory for a copy of the labelled workspace.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        workspace = Workspace(Path(directory))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.add_init_script(LATENCY_SCRIPT)
        start_time = 0.0 if options.while_training else queue_pairs(options, directory)
        with Server(directory) as server:
            page.goto(server.admin_url, timeout=120_000)
            if options.while_training:
                wait_for_pair(page)
                start_time = queue_pairs(options, directory)
                page.reload()
            page.wait_for_function(IS_PLAYING_SCRIPT, timeout=300_000)
            print(f"First pair playing at {time.monotonic() - start_time:.1f} s", flush=True)
            if options.screenshot:
                page.screenshot(path=options.screenshot)

            for _ in range(options.labels):
                wait_for_pair(page)
                page.keyboard.press("ArrowLeft")
            page.wait_for_function(f"latencies.length >= {options.labels}", timeout=300_000)
            latencies = page.evaluate("latencies")
            print(
                f"Key press to next pair playing, {len(latencies)} times: "
                f"median {median(latencies):.0f} ms, maximum {max(latencies):.0f} ms",
                flush=True,
            )

            selector = LabelSelector(workspace.db.read(find_pair_set, "robot-pairs").id)
            wait_until(lambda: workspace.db.read(summarize_labels, selector).label_count == options.labels)
            start_time = time.monotonic()
            run_command("rank", "robot-pairs", workspace=directory)
            print(f"`rank` took {time.monotonic() - start_time:.1f} s")
        workspace.close()
        if options.keep:
            shutil.copytree(directory, options.keep)


if __name__ == "__main__":
    main()
