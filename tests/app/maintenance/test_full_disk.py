"""A full disk gives one message and leaves no partial file. RLIMIT_FSIZE simulates it."""

import errno
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import select

from app.rendering import status
from app.rendering import worker as renderer
from app.rendering.service import ensure_clip
from pbrl.data.labels import TeacherKind
from pbrl.errors import StorageError
from storage.db import schema
from storage.formats.video import read_clip, write_clip
from storage.repositories.queue import questions
from storage.repositories.teachers import get_or_create_teacher_id
from tests.support.harness import LAUNCH_COMMAND

resource = pytest.importorskip("resource")
ERROR_TEXT = os.strerror(errno.EFBIG)
STUDY_TOML = 'name = "pilot"\npair_set = "poles"\nconsent = "I agree."\n'


@contextmanager
def limit_file_size(max_bytes):
    """Python ignores SIGXFSZ, so a write past the limit raises OSError."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_failed_encoding_leaves_no_clip(tmp_path):
    frames = list(np.random.default_rng(0).integers(256, size=(8, 64, 64, 3), dtype=np.uint8))
    with pytest.raises(OSError, match=f"clip.mp4: {ERROR_TEXT}"), limit_file_size(4000):
        write_clip(frames, tmp_path / "clip.mp4")
    assert list(tmp_path.iterdir()) == []


def test_failed_checkpoint_write_names_file_and_reason(tmp_path):
    import torch

    from pbrl.training import checkpoints

    with pytest.raises(StorageError, match=f"checkpoint.pt: {ERROR_TEXT}"), limit_file_size(4000):
        checkpoints.save_checkpoint({"weights": torch.zeros(100_000)}, tmp_path / "checkpoint.pt")
    assert list(tmp_path.iterdir()) == []


def test_failed_database_write_raises_storage_error(workspace):
    with pytest.raises(StorageError, match="disk"), limit_file_size(1000):
        workspace.db.write(get_or_create_teacher_id, "human", TeacherKind.HUMAN)


def test_truncated_cached_clip_is_rendered_again(cartpole_workspace):
    with cartpole_workspace.db.read_transaction() as connection:
        segment = connection.execute(select(schema.segments.c["id", "digest"])).first()
    path = ensure_clip(cartpole_workspace, "cartpole", *segment)
    frame_count = len(read_clip(path))
    os.truncate(path, path.stat().st_size // 2)
    assert len(read_clip(ensure_clip(cartpole_workspace, "cartpole", *segment))) == frame_count


def test_renderer_retries_after_write_error(cartpole_workspace, monkeypatch):
    with cartpole_workspace.db.write_transaction() as connection:
        teacher_id = get_or_create_teacher_id(connection, "human", TeacherKind.HUMAN)
        questions.enqueue_questions(connection, 1, [1], teacher_id, questions.Priority.LIVE_RUN)
    monkeypatch.setattr(renderer, "WRITE_RETRY_SECONDS", 0)
    worker = renderer.RenderWorker(cartpole_workspace)
    with limit_file_size(1000):
        worker._render_next_pair()
    assert ERROR_TEXT in status.read_render_errors(cartpole_workspace)["cartpole"]
    worker._expire_write_errors()
    worker._render_next_pair()
    assert (
        status.read_render_errors(cartpole_workspace),
        len(list(cartpole_workspace.directory.glob("clips/*.mp4"))),
    ) == ({}, 2)


@pytest.fixture
def full_clip_directory(monkeypatch):
    def write_clip_on_full_disk(*arguments):
        with limit_file_size(1000):
            write_clip(*arguments)

    monkeypatch.setattr("app.rendering.service.write_clip", write_clip_on_full_disk)


def test_audit_report_on_full_disk_gives_one_message(preflab, cartpole_workspace, tmp_path, full_clip_directory):
    preflab("label", "poles", "--teacher", "uniform:0.2")
    message = preflab.expect_error("audit", "poles", "--report", tmp_path / "report.html")
    assert message.endswith(f".mp4: {ERROR_TEXT}.\n")
    assert not (tmp_path / "report.html").exists()


def test_study_create_on_full_disk_gives_one_message(preflab, cartpole_workspace, tmp_path, full_clip_directory):
    (config := tmp_path / "study.toml").write_text(STUDY_TOML)
    message = preflab.expect_error("study", "create", config)
    assert f".mp4: {ERROR_TEXT}. The study exists." in message
    assert list(cartpole_workspace.directory.glob("clips/*")) == []


def test_backup_on_full_disk_leaves_no_directory(preflab, workspace, tmp_path):
    with limit_file_size(40_000):
        message = preflab.expect_error("backup", tmp_path / "backup")
    assert "Cannot write the backup" in message
    assert not (tmp_path / "backup").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has /dev/full")
def test_full_standard_output_gives_one_message(workspace, tmp_path):
    command = [*LAUNCH_COMMAND, "backup", tmp_path / "backup", "--workspace", workspace.directory]
    with Path("/dev/full").open("w") as output:
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (2, "Error: No space left on device.\n")


def test_failed_workbook_export_prints_one_line(preflab, cartpole_workspace, tmp_path):
    preflab("label", "poles", "--teacher", "oracle")
    command = [
        *LAUNCH_COMMAND,
        "export",
        "--out",
        tmp_path / "labels.xlsx",
        "--workspace",
        cartpole_workspace.directory,
    ]
    with limit_file_size(40_000):
        process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), process.stderr
    assert not list(tmp_path.glob("*.xlsx"))
