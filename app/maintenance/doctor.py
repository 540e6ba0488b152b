"""Diagnostics of the renderer, the training device and the database."""

import tempfile
from pathlib import Path

import torch

from app.results.workspace import DoctorResult
from pbrl.errors import PrefLabError
from pbrl.nn.device import resolve_device
from pbrl.tasks import find_task
from pbrl.tasks.opengl import find_opengl_backend
from storage.formats.video import write_clip
from storage.workspace import DATABASE_FILES, Workspace


def run_diagnostics(directory: Path) -> DoctorResult:
    renderer, problems = None, []
    try:
        _render_test_clip()
        from OpenGL import GL  # It binds to a backend, so it is imported once one has been selected.

        renderer = f"{find_opengl_backend()} ({GL.glGetString(GL.GL_RENDERER).decode()})"
    except (PrefLabError, OSError, RuntimeError) as error:
        problems.append(str(error))
    try:
        if any((directory.expanduser() / name).exists() for name in DATABASE_FILES):
            with Workspace(directory, create=False) as workspace:
                workspace.db.check_integrity()
    except PrefLabError as error:
        problems.append(str(error))
    device = resolve_device("auto")
    description = f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"
    return DoctorResult(renderer=renderer, device=description, problems=problems)


def _render_test_clip() -> None:
    task = find_task("soccer")  # A MuJoCo task that every installation has.
    environment = task.make_environment()
    environment.reset(0)
    frames = task.make_renderer().render_frames(environment.get_scene(), [environment.get_snapshot()] * 2)
    with tempfile.TemporaryDirectory() as directory:
        write_clip(frames, Path(directory, "clip.mp4"))
