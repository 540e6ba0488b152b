"""The `duel` command."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import JsonOption, SeedOption, WorkspaceOption
from app.cli.output import run_in_foreground
from storage import DEFAULT_WORKSPACE


def run_duel(
    algorithm: Annotated[str, typer.Option(help="lpbrl, lpbrl-unknown, dps or random.")],
    rounds: Annotated[int, typer.Option(help="The number of duels.")],
    mdp: Annotated[str, typer.Option(help="gridworld, riverswim, fork, or your own FILE.json.")] = "gridworld",
    teacher: Annotated[
        str,
        typer.Option(help="human, oracle, KIND:RATE or vlm:MODEL. stochastic is the paper's logistic teacher."),
    ] = "stochastic",
    seed: SeedOption = 0,
    mode: Annotated[
        str, typer.Option(help="practical (no regret guarantee) or theory (the paper's constants).")
    ] = "practical",
    policies: Annotated[int, typer.Option(help="The size of the policy class.")] = 200,
    width_scale: Annotated[float, typer.Option(help="Multiplies LPbRL's confidence width.")] = 1.0,
    bonus_scale: Annotated[float, typer.Option(help="Multiplies lpbrl-unknown's model bonuses.")] = 1.0,
    name: Annotated[str | None, typer.Option(help="The run's name. [default: the MDP's name and a number]")] = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Run Dueling RL on a tabular MDP, and measure its regret. Ctrl-C stops it, and `preflab resume` resumes it."""
    from pbrl.dueling.mdps.catalog import find_definition

    definition = find_definition(mdp)  # An invalid file is rejected before the slow imports.

    from app.dueling.service import DuelConfig, submit_duel_runs
    from pbrl.dueling.algorithms.base import DuelingSettings
    from storage.workspace import Workspace
    from teachers.spec import parse_teacher

    settings = DuelingSettings(mode, policies, width_scale, bonus_scale)
    config = DuelConfig(
        mdp=Path(mdp).stem, definition=definition, algorithm=algorithm, rounds=rounds, settings=settings, seed=seed
    )
    workspace = Workspace(directory, lazy=True)
    (run,) = submit_duel_runs(workspace, [config], parse_teacher(teacher), name)
    run_in_foreground(workspace, run, as_json)
