"""A scripted browser labels the starter run by true return: `python benchmarks/label_page.py [--minutes 10]`.

It measures launch time and key press latency, and reports the run's final return.
"""

import argparse
import tempfile
import time
from statistics import fmean, median, quantiles

import numpy as np

from pbrl.episodes import play
from pbrl.tasks import get_default_task
from storage.repositories.runs import read_metrics
from tests.support.harness import Server, get_correct_key, launch_chromium, wait_for_pair

# Measures, in the page, the time from a key press until both clips of the next pair are visible and playing.
LATENCY_SCRIPT = """
window.latencies = [];
let lastPress = null;
const getCurrentPair = () => document.querySelector(".pl-current");
addEventListener("keydown", (event) => {
  lastPress = { at: event.timeStamp, pair: getCurrentPair(), playingCount: 0 };
}, true);
addEventListener("playing", (event) => {
  if (!lastPress || getCurrentPair() === lastPress.pair || !getCurrentPair()?.contains(event.target)) return;
  if (++lastPress.playingCount < 2) return;
  const startTime = lastPress.at;
  lastPress = null;
  requestAnimationFrame(() => latencies.push(performance.now() - startTime));
}, true);
"""


def compute_random_return() -> float:
    environment, rng = get_default_task().make_environment(), np.random.default_rng(0)
    episodes = (play(environment, lambda _: rng.uniform(-1, 1, environment.action_size), seed) for seed in range(10))
    return fmean(recorder.episode().true_return for recorder in episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seconds-a-label", type=float, default=3)
    parser.add_argument("--screenshot", help="The path for a screenshot of the final page.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.add_init_script(LATENCY_SCRIPT)
        launch_time = time.monotonic()
        with Server(directory) as server:
            page.goto(server.admin_url)
            page.wait_for_function("document.querySelector('.pl-current video')?.currentTime > 0", timeout=120_000)
            print(f"First pair playing {time.monotonic() - launch_time:.1f} s after launch", flush=True)
            while (start_time := time.monotonic()) + options.seconds_a_label < launch_time + 60 * options.minutes:
                key = get_correct_key(server.workspace, wait_for_pair(page))
                time.sleep(max(0, start_time + options.seconds_a_label - time.monotonic()))
                page.keyboard.press(key)
            curve = server.workspace.db.read(read_metrics, 1)
            latencies = page.evaluate("latencies")
            if options.screenshot:
                wait_for_pair(page)
                page.screenshot(path=options.screenshot)
    p90 = quantiles(latencies, n=10)[-1]
    print(
        f"Key press to next pair playing, {len(latencies)} times: median {median(latencies):.0f} ms, 90% {p90:.0f} ms"
    )
    for point in curve[:: max(1, len(curve) // 15)]:
        print("{seconds:4.0f} s {step:7} steps {labels:4} labels, return {eval_return:4.0f}".format(**point))
    final_return = fmean(point["eval_return"] for point in curve[-5:])
    print(
        f"The last five evaluations average {final_return:.0f}, and a random policy gets {compute_random_return():.0f}"
    )


if __name__ == "__main__":
    main()
