"""The `import-episodes` command."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import JsonOption, RewardMatchesGoalOption, WorkspaceOption
from app.cli.output import print_result
from storage import DEFAULT_WORKSPACE

MAX_LISTED_SKIPS = 20


def import_episode_set(
    path: Annotated[
        Path, typer.Argument(help="A LeRobot, Minari or robomimic data set, a directory of videos, or a ZIP of one.")
    ],
    name: Annotated[str, typer.Option(help="The new episode set's name.")],
    goal: Annotated[str | None, typer.Option(help="The goal to show. [default: each episode's instruction]")] = None,
    cameras: Annotated[
        list[str] | None, typer.Option("--camera", metavar="KEY", help="A camera to import. Repeatable. [default: all]")
    ] = None,
    reward_matches_goal: RewardMatchesGoalOption = False,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Copy a robot's recorded episodes into the workspace."""
    from app.episode_sets.service import import_episodes
    from storage.workspace import Workspace

    result = import_episodes(Workspace(directory, lazy=True), path, name, goal, cameras or (), reward_matches_goal)
    lines = [
        f"{name}: copied {result.episodes:,} episodes ({result.frames:,} frames) into the workspace. "
        f"Cameras: {', '.join(result.cameras) or 'none'}."
    ]
    if result.missing_cameras:
        lines.append(f"Cameras without files: {', '.join(result.missing_cameras)}.")
    if result.assumed_frame_rate:
        lines.append(
            f"The data set states no frame rate, so {result.assumed_frame_rate:g} frames per second is assumed."
        )
    lines += [f"Skipped episode {entry.episode}: {entry.reason}" for entry in result.skipped[:MAX_LISTED_SKIPS]]
    if len(result.skipped) > MAX_LISTED_SKIPS:
        lines.append(f"{len(result.skipped):,} episodes were skipped in total. The Episodes page lists them.")
    print_result(as_json, result, "\n".join(lines))
