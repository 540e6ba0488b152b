import json
import os
import re
import shutil
import sys

import pytest
from hypothesis import settings

from app.cli.main import main
from storage.workspace import Workspace
from tests.support import harness

os.environ["OMP_NUM_THREADS"] = "1"  # Tests run in parallel, and spinning threads would starve each other.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every subprocess would compile the project again.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _keep_denormals():
    """Training flushes them for its whole process, and Hypothesis refuses to draw floats without them."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


class CliRunner:
    """Runs `preflab` in this process, which spares each call the import of PyTorch."""

    def __init__(self, directory, monkeypatch, capsys):
        self.directory, self._monkeypatch, self._capsys = directory, monkeypatch, capsys

    def _run(self, arguments):
        line = ["preflab", *map(str, arguments), "--workspace", str(self.directory), "--json"]
        self._monkeypatch.setattr(sys, "argv", line)
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, self._capsys.readouterr()

    def __call__(self, *arguments):
        """Run a command that must succeed, and return its JSON result."""
        code, output = self._run(arguments)
        assert code == 0, output.err
        return json.loads(output.out)

    def expect_error(self, *arguments):
        """Run a command that must exit with code 2, and return its error message."""
        code, output = self._run(arguments)
        assert (code, output.out) == (2, "")
        assert "Traceback" not in output.err
        return output.err


@pytest.fixture
def preflab(tmp_path, monkeypatch, capsys):
    return CliRunner(tmp_path / "workspace", monkeypatch, capsys)


@pytest.fixture
def workspace(preflab):
    """The workspace that the `preflab` fixture works in."""
    with Workspace(preflab.directory) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def _cartpole_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cartpole")
    harness.run_command("pairs", "poles", "--task", "cartpole", "--count", 200, workspace=directory)
    return directory


@pytest.fixture
def cartpole_workspace(preflab, _cartpole_directory):
    """The workspace of the `preflab` fixture, holding `poles`: 200 unlabelled pairs of cartpole."""
    shutil.copytree(_cartpole_directory, preflab.directory, dirs_exist_ok=True)
    with Workspace(preflab.directory) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def browser():
    if harness.CHROMIUM_PATH is None:
        reason = "No Chromium on PATH or in PREFLAB_CHROMIUM"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    with harness.launch_chromium() as instance:
        yield instance


@pytest.fixture
def page(browser):
    """A browser tab that fails the test on a script error or a request to a third party."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(60_000)
    tab, errors = context.new_page(), []
    # Gradio loads its parts lazily, and navigation aborts those requests. An error status is still a failure.
    aborted_import = re.compile(r"Failed to fetch dynamically imported module: \S+/assets/")
    tab.on("pageerror", lambda error: aborted_import.match(str(error)) or errors.append(str(error)))
    tab.on(
        "response",
        lambda response: "/assets/" in response.url and response.status >= 400 and errors.append(response.url),
    )
    tab.on(
        "request",
        lambda request: request.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or errors.append(request.url),
    )
    yield tab
    context.close()
    assert not errors


@pytest.fixture
def no_opengl(tmp_path_factory):
    """Environment variables under which every OpenGL library fails to load."""
    if sys.platform != "linux":
        pytest.skip("Only Linux can lack OpenGL")
    directory = tmp_path_factory.mktemp("no-opengl")
    for library in ("EGL", "OSMesa", "GL", "OpenGL"):
        for version in ("", *(f".{number}" for number in range(10))):
            (directory / f"lib{library}.so{version}").touch()
    return {"LD_LIBRARY_PATH": str(directory)}
