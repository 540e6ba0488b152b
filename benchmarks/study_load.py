"""Load test on loopback, with 100 clients during a training run: `python -m benchmarks.study_load [--kill]`.

Each sends a browser's requests: one answer per second, the queue every two seconds, and each new clip.
`--kill` sends SIGKILL to the server halfway through, and restarts it.
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
from sqlalchemy import select

from app.signing import build_study_url
from app.training.service import create_run
from pbrl.config import make_config
from pbrl.tasks import find_task
from storage.db import schema
from storage.repositories.runs import find_run
from storage.workspace import Workspace
from teachers.spec import parse_teacher
from tests.support.harness import Server, run_command, wait_until
from tests.support.studies import make_study, read_participant_labels, render_sample_clip, write_placeholder_clips

PEOPLE_PER_PAIR = 5
RETRY_TIMEOUT_SECONDS = 120


class LoadTestClient:
    """Uses `http.client`, because a higher-level client would use more CPU than the server."""

    def __init__(self, port: int, link: str) -> None:
        self.connection, self.headers, self.query = HTTPConnection("127.0.0.1", port, timeout=10), {}, ""
        self.acknowledged_ids: list[int] = []
        self.latencies_ms: list[float] = []
        self.error_count = 0
        self.fetched_clips: set[str] = set()
        self.query = "?" + self.send_request(link)[0].headers["location"].partition("?")[2]
        self.send_request("/api/begin", {})
        self.queue = self.refresh_queue()
        self.connection.close()  # The server would close it as idle while the other clients connect.

    def send_request(self, path: str, body: dict | None = None):
        """Return the response and its body, retrying after connection errors as the browser does."""
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        while True:
            try:
                method, payload = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
                self.connection.request(method, path + self.query, payload, self.headers)
                response = self.connection.getresponse()
                content = response.read()
            except OSError, HTTPException:
                self.error_count += 1
                self.connection.close()
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)
                continue
            self.error_count += response.status >= 400
            if cookie := response.headers["set-cookie"]:
                self.headers = {"Cookie": cookie.partition(";")[0], "Content-Type": "application/json"}
            return response, content

    def refresh_queue(self) -> dict:
        queue = json.loads(self.send_request("/api/questions")[1])
        for clip in {pair[side] for pair in queue["pairs"] for side in ("left", "right")} - self.fetched_clips:
            self.send_request(f"/{clip}")
            self.fetched_clips.add(clip)
        return queue

    def submit_labels(self, start_time: float, count: int) -> None:
        queue = self.queue
        for second in range(count):
            time.sleep(max(0, start_time + second - time.monotonic()))
            question, request_time = queue["pairs"][0]["id"], time.monotonic()
            answer = {"scope": queue["scope"], "question": question, "said": "left", "response_ms": 1000}
            if json.loads(self.send_request("/api/answer", answer)[1])["saved"]:
                self.acknowledged_ids.append(question)
            self.latencies_ms.append(1000 * (time.monotonic() - request_time))
            del queue["pairs"][0]
            if second % 2 or len(queue["pairs"]) <= 2:
                queue = self.refresh_queue()


def list_stored_question_ids(workspace: Workspace) -> list[int]:
    with workspace.db.read_transaction() as connection:
        return list(connection.scalars(select(schema.labels.c.question_id).where(schema.labels.c.role.is_not(None))))


def get_training_step(workspace: Workspace) -> int:
    return workspace.db.read(find_run, "background").step


def run_benchmark(directory: Path, participant_count: int, seconds: int, kill_server: bool) -> None:
    workspace, sizes = Workspace(directory), {"people_per_pair": PEOPLE_PER_PAIR, "pairs_per_person": seconds}
    study = make_study(
        workspace, pairs=participant_count * seconds // PEOPLE_PER_PAIR, practice=0, gold=0, repeats=0, **sizes
    )
    write_placeholder_clips(workspace, render_sample_clip(workspace))
    config = make_config(find_task("cartpole"), "quick", {"steps": 1_000_000})
    create_run(workspace, config, parse_teacher("oracle"), "background", served=True)
    with Server(directory) as server, ThreadPoolExecutor(participant_count) as pool:
        wait_until(lambda: get_training_step(workspace), 300)
        clients = [
            LoadTestClient(server.port, build_study_url(workspace, "", study.token)) for _ in range(participant_count)
        ]
        start_time, first_step = time.monotonic(), get_training_step(workspace)
        delays = np.random.default_rng(0).random(participant_count)
        futures = [
            pool.submit(client.submit_labels, start_time + delay, seconds)
            for client, delay in zip(clients, delays, strict=True)
        ]
        if kill_server:
            time.sleep(seconds / 2)
            server.process.kill()
            server.process.wait()
            acknowledged = {question for client in clients for question in client.acknowledged_ids}
            lost_ids = acknowledged - {*list_stored_question_ids(workspace)}
            print(f"Acknowledged before the kill: {len(acknowledged):,}. Lost: {len(lost_ids)}")
        with Server(directory, server.port) if kill_server else nullcontext():
            for future in futures:
                future.result()
            elapsed_seconds = time.monotonic() - start_time

    acknowledged = {id_ for client in clients for id_ in client.acknowledged_ids}
    stored = list_stored_question_ids(workspace)
    by_pair = read_participant_labels(workspace, study).groupby("pair")["teacher"]
    print(f"{len(acknowledged):,} labels acknowledged in {elapsed_seconds:.1f} s, and {len(stored):,} stored")
    print(f"Lost: {len(acknowledged - {*stored})}. Duplicated: {(by_pair.size() - by_pair.nunique()).sum()}")
    print(f"Participants per pair: {by_pair.size().min()} to {by_pair.size().max()}, with a quota of {PEOPLE_PER_PAIR}")
    print(f"Failed requests: {sum(client.error_count for client in clients)}{', outage included' * kill_server}")
    median, p95, maximum = np.percentile([ms for client in clients for ms in client.latencies_ms], [50, 95, 100])
    print(f"Save latency: median {median:.1f} ms, 95th percentile {p95:.1f} ms, maximum {maximum:.0f} ms")
    print(f"The background run advanced {get_training_step(workspace) - first_step:,} steps")
    print(f"Load average: {os.getloadavg()[0]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--kill", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        count = options.people * options.seconds // PEOPLE_PER_PAIR
        run_command("pairs", "poles", "--task", "cartpole", "--count", count, workspace=directory)
        run_benchmark(Path(directory), options.people, options.seconds, options.kill)


if __name__ == "__main__":
    main()
