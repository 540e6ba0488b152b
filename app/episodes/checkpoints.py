"""Loading a run's policies and reward model."""

from pbrl.config import RunConfig
from pbrl.errors import InputError
from pbrl.training.checkpoints import TrainedRun, load_trained_models
from storage.repositories.runs import find_run
from storage.workspace import Workspace


def load_trained_run(workspace: Workspace, name: str) -> TrainedRun:
    """Return the models of the run's latest checkpoint, on the CPU."""
    run = workspace.db.read(find_run, name)
    if not (path := workspace.get_checkpoint_path(run.uid)).exists():
        raise InputError(f"The run {name} has no checkpoint of a policy.")
    return load_trained_models(path, RunConfig(**run.config))
