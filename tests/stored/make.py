"""Archive a small workspace that has rows in every table: `python -m tests.stored.make`.

Run it once for each release that changes a stored format, and keep the earlier archives.
"""

import shutil
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

from starlette.testclient import TestClient

from app.jobs.context import JobContext
from app.jobs.lifecycle import execute_job
from app.training.service import create_run
from pbrl.config import make_config
from pbrl.tasks import find_task
from storage.workspace import Workspace
from teachers.spec import parse_teacher
from tests.support.episode_datasets import write_lerobot
from tests.support.harness import run_command
from tests.support.studies import ScriptedParticipant, create_labelling_app, make_study, write_placeholder_clips

TINY_SETTINGS = {
    "feedback.segment_steps": 4,
    "sac.hidden": [4],
    "reward.hidden": [4],
    "reward.max_updates": 5,
    "steps": 600,
}
TINY_SETTINGS |= {"feedback.labels": 80, "feedback.session_pairs": 80, "final_episodes": 1, "switch_updates": 1}


def write_workspace(directory):
    """Populate a workspace, and return its schema revision."""

    def run_preflab(*arguments):
        return run_command(*arguments, workspace=directory)

    settings = [argument for name, value in TINY_SETTINGS.items() for argument in ("--set", f"{name}={value}")]
    run_preflab("pairs", "poles", "--task", "cartpole", "--count", 40, *settings)
    run_preflab("label", "poles", "--teacher", "distance:0.2")
    run_preflab("label", "poles", "--teacher", "human")
    run_preflab("label", "poles", "--teacher", "oracle")
    run_preflab("train", "--task", "cartpole", "--labels-from", "poles", "--name", "offline", *settings)
    run_preflab("export", "poles", "--out", directory / "poles.csv")
    run_preflab("import", directory / "poles.csv", "--name", "imported", "--teacher", "Zoë", "--column", "teacher=")
    run_preflab("duel", "--algorithm", "lpbrl", "--rounds", 3, "--mdp", "fork", "--name", "duel")
    (directory / "grid.toml").write_text('tasks = ["cartpole"]\nteachers = ["like:distance:0.2"]\nseeds = 1')
    run_preflab("sweep", directory / "grid.toml", *settings)
    source = write_lerobot(directory.with_name("lerobot"), "v3.0")
    run_preflab("import-episodes", source, "--name", "robot")
    run_preflab("pairs", "recorded", "--episodes", "robot", "--count", 3, "--seconds", 0.4)

    workspace = Workspace(directory)
    run = create_run(
        workspace, make_config(find_task("cartpole"), "quick", TINY_SETTINGS), parse_teacher("uniform:0.2"), "half"
    )
    with patch.object(JobContext, "should_continue", lambda self, step, paused: step < 400):
        execute_job(workspace, run, threading.Event())
    write_placeholder_clips(workspace)
    study = make_study(workspace, pairs=6, practice=1, gold=1, repeats=1)
    script = ScriptedParticipant(TestClient(create_labelling_app(workspace)), workspace, study.token).start_session()
    script.submit_answer()
    script.submit_answer(queue := script.get_queue())
    script.post("undo", scope=queue["scope"], question=queue["pairs"][0]["id"])
    script.post("flag", scope=queue["scope"], question=script.get_queue()["pairs"][1]["id"])
    with workspace.db.read_transaction() as connection:
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    workspace.db.truncate_wal()
    workspace.close()
    run_preflab("export", "--out", directory / "labels.csv")
    return revision


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        name = f"workspace-{write_workspace(source := Path(temporary_directory, 'source'))}"
        ignore = shutil.ignore_patterns("clips", "locks", "logs", "scratch", "secret", "sweeps", "poles.csv")
        copy = shutil.copytree(source, Path(temporary_directory, "copy"), ignore=ignore)
        print(shutil.make_archive(str(Path(__file__).with_name(name)), "zip", copy))
