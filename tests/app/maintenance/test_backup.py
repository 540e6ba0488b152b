"""A backup is complete, and restoring its database attaches no file to the wrong row."""

import re
import shutil
from pathlib import Path

import pytest
from pydantic import RootModel

import app
from app.rendering import status
from app.rendering.worker import RenderWorker
from app.studies.report_cache import get_report_json_path
from app.training import service
from app.vlm.files import open_reply_cache
from pbrl.config import make_config
from pbrl.files import atomic_write
from pbrl.tasks import find_task
from storage import backup
from storage import workspace as workspace_module
from storage.repositories.pair_sets import create_pair_set
from storage.repositories.runs import RunStatus, add_run, update_run
from storage.repositories.studies.studies import add_study
from storage.workspace import DATABASE_NAME, Workspace
from teachers.spec import parse_teacher
from teachers.vlm.model import ModelReply


def create_run(workspace, name):
    with workspace.db.write_transaction() as connection:
        pair_set = create_pair_set(connection, name, "cartpole", "Stay up")
        return add_run(connection, name, "train", pair_set, "oracle", RootModel({}), False)


def restore_database(workspace, backup_directory):
    workspace.close()
    shutil.copyfile(backup_directory / DATABASE_NAME, workspace.db.path)
    return Workspace(workspace.directory)


def test_backup_has_all_data_files_and_no_caches(preflab, workspace, tmp_path):
    data_names = ["prompts.toml", "endpoints.toml", "runs/a/checkpoint.pt", "replies/1-2/key.json", "models/vae.pt"]
    data_names += ["studies/1/comparison.json", "sweeps/grid/curves.csv"]
    for name in [*data_names, "clips/a.mp4", "runs/a/policy-1.mp4", "runs/a/.1f-checkpoint.pt", "unrelated.txt"]:
        (path := workspace.directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    result = preflab("backup", output := tmp_path / "backup")
    files = {path.relative_to(output).as_posix(): path.read_bytes() for path in output.rglob("*") if path.is_file()}
    assert files.keys() == {*data_names, "secret", DATABASE_NAME}
    assert all(files[name] == name.encode() for name in data_names)
    assert result["bytes"] == sum(map(len, files.values()))


def test_workspace_directories_are_data_or_transient():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(app.__file__).parent.rglob("*.py"))
    names = set(re.findall(r'ensure_directory\("(\w+)"', source))
    assert names
    assert names <= {*workspace_module.DATA_ENTRIES, *workspace_module.TRANSIENT_ENTRIES}


def test_backup_checkpoints_match_database_snapshot(workspace, tmp_path, monkeypatch):
    finishing_run, active_run = runs = [create_run(workspace, name) for name in ("finishing", "active")]
    for run in runs:
        workspace.get_checkpoint_path(run.uid).write_text("early")
    copy_changed_files = backup._FileCopier.copy_changed_files

    def copy_then_progress(*arguments):
        copy_changed_files(*arguments)
        for run in runs:
            with atomic_write(workspace.get_checkpoint_path(run.uid)) as temporary_path:
                temporary_path.write_text("late")
        workspace.db.write(update_run, finishing_run.id, status=RunStatus.FINISHED)

    monkeypatch.setattr(backup._FileCopier, "copy_changed_files", copy_then_progress)
    backup.create_backup(workspace, tmp_path / "backup")
    with Workspace(tmp_path / "backup") as copy:
        assert [copy.get_checkpoint_path(run.uid).read_text() for run in (finishing_run, active_run)] == [
            "late",
            "early",
        ]


def test_new_run_after_restore_has_no_checkpoint(preflab, workspace, tmp_path):
    preflab("backup", tmp_path / "backup")
    lost_run = create_run(workspace, "run")
    workspace.get_checkpoint_path(lost_run.uid).touch()
    with restore_database(workspace, tmp_path / "backup") as restored:
        new_run = create_run(restored, "run")
        assert (new_run.id, restored.get_checkpoint_path(new_run.uid).exists()) == (lost_run.id, False)
        assert new_run.pair_set.uid != lost_run.pair_set.uid  # It names the VAE of an imported pair set.


def test_new_study_after_restore_has_no_saved_comparison(preflab, workspace, tmp_path):
    def create_study(workspace):
        with workspace.db.write_transaction() as connection:
            return add_study(connection, "study", create_pair_set(connection, "study", "cartpole", "Stay up"), {}, {})

    preflab("backup", tmp_path / "backup")
    get_report_json_path(workspace, create_study(workspace)).touch()
    with restore_database(workspace, tmp_path / "backup") as restored:
        assert not get_report_json_path(restored, create_study(restored)).exists()


def test_reused_teacher_id_does_not_get_another_models_replies(workspace):
    pair_set = create_run(workspace, "run").pair_set
    open_reply_cache(workspace, pair_set, 1, "vlm:a")["key"] = ModelReply("first", 1.0, None)
    replies = [open_reply_cache(workspace, pair_set, 1, name).get("key") for name in ("vlm:a", "vlm:b")]
    assert replies == [ModelReply("first", 1.0, None), None]


def test_run_ignores_checkpoint_ahead_of_restored_database(preflab, workspace, tmp_path):
    config = make_config(
        find_task("cartpole"),
        "quick",
        {
            "steps": 600,
            "random_steps": 200,
            "exploration_steps": 200,
            "feedback.labels": 2,
            "final_episodes": 1,
            "evaluation_episodes": 1,
        },
    )
    service.create_run(workspace, config, parse_teacher("oracle"), "run")
    preflab("backup", tmp_path / "backup")
    assert preflab("resume", "run")["labels"] == 2
    shutil.copytree(workspace.directory / "runs", tmp_path / "backup" / "runs")
    preflab.directory = tmp_path / "backup"
    assert preflab("resume", "run")["labels"] == 2


def test_renderer_ignores_watched_directory_without_run(workspace):
    status.mark_run_watched(workspace, "7")
    assert RenderWorker(workspace)._render_next_policy() is False


def test_restored_database_is_not_combined_with_stale_wal(preflab, workspace, tmp_path):
    preflab("backup", tmp_path / "backup")
    create_run(workspace, "later")
    crashed = shutil.copytree(workspace.directory, tmp_path / "crashed")
    shutil.copyfile(tmp_path / "backup" / DATABASE_NAME, crashed / DATABASE_NAME)
    with pytest.raises(ValueError, match="-wal belongs to a database that was replaced"):
        Workspace(crashed)
    (crashed / f"{DATABASE_NAME}-wal").unlink()
    with Workspace(crashed) as restored:
        assert create_run(restored, "later").id == 1
        assert (crashed / f"{DATABASE_NAME}-wal").stat().st_size > 0
        Workspace(crashed).close()
