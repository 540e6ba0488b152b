"""The `serve`, `doctor` and `backup` commands."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import JsonOption, WorkspaceOption
from app.cli.output import print_result
from storage import DEFAULT_WORKSPACE


def serve_app(
    host: Annotated[
        str, typer.Option(help="The address to listen on. The default accepts only local connections.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 7860,
    browser: Annotated[bool, typer.Option(help="Open the app in a browser.")] = True,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Start the web app. In an empty workspace, it also starts a run that waits for your labels."""
    import webbrowser

    from app.results.workspace import ServeResult
    from app.web.serving import serve

    def print_links(links: ServeResult) -> None:
        text = (
            "PrefLab is running. Ctrl-C stops it.\n"
            f"  All pages (keep this link secret): {links.admin_url}\n"
            f"  Label page only:                   {links.label_url}"
        )
        print_result(as_json, links, text)
        if browser:
            webbrowser.open(links.admin_url)

    serve(directory, host, port, print_links)


def run_doctor(directory: WorkspaceOption = DEFAULT_WORKSPACE, as_json: JsonOption = False) -> None:
    """Check rendering, the training device and the database. Exits with 1 if a check fails."""
    from app.maintenance.doctor import run_diagnostics

    result = run_diagnostics(directory)
    lines = [f"Renderer: {result.renderer or 'none'}", f"Device: {result.device}"]
    print_result(as_json, result, "\n".join([*lines, *(result.problems or ["No problems found."])]))
    if result.problems:
        raise typer.Exit(1)


def back_up_workspace(
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="A new directory, which becomes a workspace.")
    ],
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Copy the workspace, except for caches. It is safe while people are labelling."""
    from app.results.workspace import BackupResult
    from storage.backup import create_backup
    from storage.workspace import Workspace

    with Workspace(directory, create=False) as workspace:
        result = BackupResult(out=output_directory, bytes=create_backup(workspace, output_directory))
    print_result(as_json, result, f"Wrote {result.bytes / 1e6:,.1f} MB to {output_directory}.")
