"""Running the Audit page's audits in a worker, so that a large one never blocks the Label page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from app.audit.service import AuditOptions
from app.jobs.process import Worker
from app.reporting.report import Report
from pbrl.data.labels import TeacherKind
from storage.repositories.pair_sets import find_pair_set
from storage.repositories.queue.questions import request_corrections
from storage.repositories.teachers import get_or_create_teacher_id
from storage.workspace import Workspace
from teachers.registry import HUMAN


@dataclass(frozen=True)
class AuditRequest:
    pair_set: str | None
    """Audited if `files` is empty."""
    files: list[Path]
    columns: list[str]
    """Assignments such as `choice=verdict`."""
    codes: str | None
    options: AuditOptions


@dataclass(frozen=True)
class AuditUpdate:
    """The worker sends two: one with the findings and plots, and then one that adds clips and downloads."""

    report: Report = field(default_factory=Report)
    teachers: list[str] = field(default_factory=list)
    suspect_label_ids: dict[str, list[int]] = field(default_factory=dict)
    """By pair key, most suspect first, for the pairs that a person can relabel."""
    downloads: dict[str, Path] = field(default_factory=dict)
    """By the field names of `AuditOutputPaths`."""


def stream_audit(workspace: Workspace, request: AuditRequest) -> Iterator[AuditUpdate]:
    """Yield updates as they arrive. Their downloads exist until the iteration ends."""
    with (
        TemporaryDirectory(prefix="preflab-audit-") as directory,
        Worker("app.audit.job:run_audit", workspace.get_log_path("audit")) as worker,
    ):
        yield from worker.stream(workspace, request, Path(directory))


def request_relabelling(workspace: Workspace, name: str, label_ids_by_key: Mapping[str, list[int]]) -> int:
    """Queue pairs on the Label page, in order, as corrections of the given labels. Return how many were added."""
    with workspace.db.write_transaction() as connection:
        teacher_id = get_or_create_teacher_id(connection, HUMAN, TeacherKind.HUMAN)
        return request_corrections(connection, find_pair_set(connection, name).id, label_ids_by_key, teacher_id)
