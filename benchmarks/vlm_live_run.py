"""Web request latency while a local VLM labels for a training run: `python -m benchmarks.vlm_live_run`."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from teachers.vlm.options import SMALL_MODEL
from tests.support.harness import Server, run_command

TRAIN_ARGUMENTS = ["train", "--task", "cartpole", "--teacher", f"vlm:{SMALL_MODEL}", "--steps", 7000, "--labels", 12]
IDLE_REQUEST_COUNT = 50


def measure_latency_ms(client):
    """Return the latency of the Label page's request for its next pairs, which reads the database."""
    time.sleep(0.2)
    start_time = time.monotonic()
    client.get("/api/questions").raise_for_status()
    return 1000 * (time.monotonic() - start_time)


def main():
    with tempfile.TemporaryDirectory() as directory:
        run_command("pairs", "no-starter-run", "--task", "cartpole", "--count", 1, workspace=directory)
        with Server(directory) as server, httpx.Client(base_url=server.base_url, timeout=60) as client:
            client.get(server.label_url)
            latencies = {"Idle": [measure_latency_ms(client) for _ in range(IDLE_REQUEST_COUNT)], "During the run": []}
            with ThreadPoolExecutor() as pool:
                run = pool.submit(run_command, *TRAIN_ARGUMENTS, workspace=directory)
                while not run.done():
                    latencies["During the run"].append(measure_latency_ms(client))
    print("The run {status} after {steps} steps, with {labels} labels.".format(**run.result()))
    for phase, samples in latencies.items():
        median, p95 = np.percentile(samples, [50, 95])
        print(f"{phase}: median {median:.0f} ms, 95th percentile {p95:.0f} ms, over {len(samples)} requests.")


if __name__ == "__main__":
    main()
