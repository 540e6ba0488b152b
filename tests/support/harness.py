"""Helpers that run the CLI, the server and a browser, for tests and benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from sqlalchemy import select

from storage.db import schema
from storage.workspace import Workspace

LAUNCH_COMMAND = [sys.executable, str(Path(__file__).parents[2] / "launch.py")]
CHROMIUM_PATH = os.environ.get("PREFLAB_CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


def wait_until(condition, timeout=90):
    """Return the first truthy result of `condition`. `timeout` (seconds) only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition!r} was not true within timeout={timeout} s"
        time.sleep(0.05)
    return value


def run_command(*arguments, workspace):
    """Run a command in a subprocess, and return its JSON result."""
    command = [*LAUNCH_COMMAND, *map(str, arguments), "--workspace", str(workspace), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


class Server:
    """`preflab serve` in a subprocess."""

    def __init__(self, directory, port=0, env=None):
        command = [
            *LAUNCH_COMMAND,
            "serve",
            "--no-browser",
            "--json",
            "--port",
            str(port),
            "--workspace",
            str(directory),
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {}))
        links = json.loads(self.process.stdout.readline())
        self.label_url, self.admin_url = links["label_url"], links["admin_url"]
        self.base_url = self.label_url.partition("/label")[0]
        self.port = int(self.base_url.rpartition(":")[2])
        self.workspace = Workspace(directory)

    def list_child_processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=60)
        self.workspace.close()


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


def wait_for_pair(page, state="ready"):
    """Return the current question's id, once it is playing (`watching`) or accepts a vote (`ready`)."""
    page.wait_for_selector(f".pl-label[data-state={state}]", timeout=90_000)
    return int(page.get_attribute(".pl-current", "data-question"))


def get_correct_key(workspace, question_id):
    """Return the keyboard key that prefers the segment with the higher true return."""
    statement = (
        select(schema.questions.c.first_shown_on, schema.pairs.c.return_first, schema.pairs.c.return_second)
        .join_from(schema.questions, schema.pairs)
        .where(schema.questions.c.id == question_id)
    )
    with workspace.db.read_transaction() as connection:
        first_side, first_return, second_return = connection.execute(statement).one()
    if first_return == second_return:
        return "ArrowDown"
    return "ArrowLeft" if (first_return > second_return) == (first_side == "left") else "ArrowRight"
