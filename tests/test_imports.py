"""Commands that neither train nor render must not import PyTorch or MuJoCo."""

import subprocess
import sys

import pytest

from tests.support.harness import LAUNCH_COMMAND

SLOW_MODULES = {"torch", "mujoco", "dm_control", "metaworld", "transformers", "ray"}


def list_imported_modules(*arguments):
    process = subprocess.run([sys.executable, "-X", "importtime", *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_help_imports_no_slow_module():
    loaded = list_imported_modules(LAUNCH_COMMAND[-1], "--help")
    assert "typer" in loaded
    assert not loaded & {*SLOW_MODULES, "numpy", "pandas", "sqlalchemy", "gradio", "pydantic"}


def test_label_file_commands_import_no_slow_module(preflab, cartpole_workspace, tmp_path):
    preflab("label", "poles", "--teacher", "distance:0.3")
    table, options = tmp_path / "labels.csv", ["--workspace", cartpole_workspace.directory]
    for command in (["export", "--out", table], ["import", table, "--name", "again"], ["audit", "again"]):
        assert not list_imported_modules(LAUNCH_COMMAND[-1], *command, *options) & {*SLOW_MODULES, "gradio"}
    assert not list_imported_modules(LAUNCH_COMMAND[-1], "audit", table) & {
        *SLOW_MODULES,
        "gradio",
        "sqlalchemy",
        "sklearn",
    }


@pytest.mark.parametrize(
    "code",
    [
        "import app.api",
        "from app.web.server import *; from storage.workspace import *; build_app(Workspace(sys.argv[1]))",
    ],
)
def test_api_and_web_app_import_no_slow_module(code, tmp_path):
    assert not list_imported_modules("-c", f"import sys; {code}", tmp_path) & SLOW_MODULES
