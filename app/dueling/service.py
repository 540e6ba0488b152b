"""Creating Dueling RL runs, and reading their files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, computed_field

from app.jobs.process import call_in_worker
from app.labelling.registry import validate_teacher
from pbrl.dueling.algorithms.base import DuelingSettings
from pbrl.dueling.arena import check_algorithm
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.definition import MdpDefinition
from pbrl.errors import InputError
from storage.repositories.pair_sets import check_name, create_pair_set, generate_unused_name
from storage.repositories.runs import Run, add_run
from storage.workspace import Workspace
from teachers.registry import LIKE
from teachers.spec import TeacherSpec

KIND = "duel"
MAX_ROUNDS = 100_000


class DuelConfig(BaseModel):
    mdp: str
    definition: MdpDefinition
    """Stored with the run, so that the run does not depend on the user's file."""
    algorithm: str
    rounds: int
    settings: DuelingSettings = DuelingSettings()
    seed: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def task(self) -> str:
        return f"mdp:{self.mdp}"


def submit_duel_runs(
    workspace: Workspace,
    configs: Sequence[DuelConfig],
    teacher: TeacherSpec,
    name: str | None = None,
    served: bool = False,
) -> list[Run]:
    """Validate all `configs`, and then queue a run for each. `name` is for a single run.

    If `served`, the supervisor executes the runs, and otherwise the caller must.
    """
    if not configs:
        raise InputError("Choose at least one algorithm and one seed.")
    if teacher.is_async and len(configs) > 1:
        raise InputError(f"{teacher.name} labels one run at a time, not {len(configs)}. Choose one algorithm and seed.")
    if teacher.kind == LIKE:
        raise InputError(f"{teacher.name} imitates a teacher of robot clips, and cannot label the duels of an MDP.")
    if name is not None:
        check_name(name)
    for input_sizes in set(map(_validate_config, configs)):
        if served:
            log_path = workspace.get_log_path("validation")
            call_in_worker(log_path, validate_teacher, teacher, workspace.directory, input_sizes)
        else:
            validate_teacher(teacher, workspace.directory, input_sizes)
    return [create_duel_run(workspace, config, teacher, name, served) for config in configs]


def create_duel_run(
    workspace: Workspace, config: DuelConfig, teacher: TeacherSpec, name: str | None = None, served: bool = False
) -> Run:
    """Store a validated run, and a pair set of the same name for its duels."""
    with workspace.db.write_transaction() as connection:
        name = name or generate_unused_name(connection, f"duel-{config.mdp}")
        pair_set = create_pair_set(connection, name, config.task, config.definition.goal)
        return add_run(connection, name, KIND, pair_set, teacher.name, config, served)


def get_regret_path(workspace: Workspace, run: Run) -> Path:
    """Return the file of score and preference regret, shape (2, rounds). The metrics cover only some rounds."""
    return workspace.get_run_directory(run.uid) / "regret.npy"


def get_best_policy_path(workspace: Workspace, run: Run) -> Path:
    return workspace.get_run_directory(run.uid) / "best-policy.json"


def read_best_policy(workspace: Workspace, run: Run) -> list[dict[str, Any]]:
    path = get_best_policy_path(workspace, run)
    return json.loads(path.read_bytes()) if path.exists() else []


def _validate_config(config: DuelConfig) -> tuple[int, int]:
    """Raise `InputError` for an invalid `config`, or return the observation and action sizes of its segments."""
    if not 1 <= config.rounds <= MAX_ROUNDS:
        raise InputError(f"rounds must be from 1 to {MAX_ROUNDS:,}, not {config.rounds:,}.")
    structure = build_mdp(config.definition).structure
    check_algorithm(config.algorithm, config.settings, structure)
    return 2 + structure.feature_dim, structure.action_count
