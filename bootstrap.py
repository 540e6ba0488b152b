"""Install PrefLab into `.venv` beside this file, at the versions in `uv.lock`, and run it.

python3 bootstrap.py [ARGS]        runs `preflab ARGS`
python3 bootstrap.py test [ARGS]   runs `pytest ARGS`
python3 bootstrap.py install       only installs, with the development tools

Any Python from 3.7 can run this script: uv finds or downloads the version that `.python-version` names.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parent
VENV_DIRECTORY = PROJECT_DIRECTORY / ".venv"
UV_DIRECTORY = PROJECT_DIRECTORY / ".uv"
UV_REQUIREMENT = "uv==0.14.1"
PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def ensure_uv() -> Path:
    """Return the project's own uv executable, installing it with pip on first use."""
    target = UV_DIRECTORY / UV_REQUIREMENT.replace("==", "-")
    executable = target / "bin" / ("uv.exe" if os.name == "nt" else "uv")
    if not executable.exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", str(target)]
        if subprocess.call([*command, UV_REQUIREMENT], stdout=sys.stderr):
            sys.exit(f"pip could not install {UV_REQUIREMENT}. On Debian or Ubuntu, pip is the package python3-pip.")
    return executable


def sync_environment(with_dev_tools: bool) -> None:
    """Bring `.venv` up to date with `uv.lock`, keeping any other packages that are installed there."""
    # --frozen installs the lock file as it is, so a mirror in the user's uv settings never ends up in it.
    command = [str(ensure_uv()), "sync", "--frozen", "--inexact", *([] if with_dev_tools else ["--no-dev"])]
    variables = {**os.environ, "UV_PROJECT_ENVIRONMENT": str(VENV_DIRECTORY)}
    variables.pop("VIRTUAL_ENV", None)
    # Checking first takes milliseconds, where even a sync with nothing to install spends seconds on bytecode.
    check = subprocess.run([*command, "--check"], cwd=PROJECT_DIRECTORY, env=variables, capture_output=True)
    if check.returncode == 0:
        return
    print(f"Installing PrefLab into {VENV_DIRECTORY}. The first time, this takes a few minutes.", file=sys.stderr)
    if subprocess.call(command, cwd=PROJECT_DIRECTORY, env=variables):
        sys.exit("uv could not install PrefLab, for the reason given above. Run the same command to retry.")


def main(arguments: list[str]) -> None:
    subcommand = arguments[0] if arguments else None
    sync_environment(with_dev_tools=subcommand in ("test", "install"))
    if subcommand == "install":
        return
    if subcommand == "test":
        os.chdir(PROJECT_DIRECTORY)
        command = [str(PYTHON), "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *arguments[1:]]
    else:
        command = [str(PYTHON), str(PROJECT_DIRECTORY / "launch.py"), *arguments]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)  # Replace this process, so that signals reach PrefLab.


if __name__ == "__main__":
    main(sys.argv[1:])
