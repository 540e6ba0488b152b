"""The kinds of job. To add one, subclass `Job` and add an entry to `JOB_TYPES`."""

import pkgutil
from abc import ABC, abstractmethod
from typing import Any

from pydantic import BaseModel

from app.jobs.context import JobContext
from app.results.runs import RunResult
from storage.db.engine import Connection
from storage.repositories.runs import Run
from storage.workspace import Workspace

JOB_TYPES = {
    "train": "app.training.job:TrainingJob",
    "duel": "app.dueling.job:DuelJob",
    "pairs": "app.pair_sets.job:PairSetJob",
    "rank": "app.ranking.job:RankingJob",
    "score": "app.scoring.job:ScoringJob",
    "study": "app.studies.job:StudyJob",
    "vlm": "app.vlm.job:VlmJob",
}
"""By the value stored in `runs.kind`. Classes are named, not imported, because some load PyTorch."""


class Job[PayloadT: BaseModel](ABC):
    """The resumable work behind one row of `runs`."""

    payload_type: type[PayloadT]
    """The model of `runs.config`."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        self.workspace, self.run = workspace, run
        self.payload = self.payload_type.model_validate(run.config)

    @abstractmethod
    def execute(self, context: JobContext) -> bool:
        """Continue from the stored progress. Return True if the job finished, or False if it was stopped."""

    @abstractmethod
    def summarize(self) -> tuple[RunResult, str]:
        """Return the outcome of a finished or stopped job, as its JSON model and as a sentence."""

    def on_finished(self, connection: Connection) -> None:  # noqa: B027
        """Called in the transaction that marks the job as finished."""


def load_job(workspace: Workspace, run: Run) -> Job[Any]:
    return pkgutil.resolve_name(JOB_TYPES[run.kind])(workspace, run)
