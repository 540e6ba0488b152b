"""An audit's JSON result and output files, for the command, the Audit page and `app.api`."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from app.audit.findings import list_findings
from app.audit.service import AuditedLabels
from app.results.audit import AuditResult, TeacherAuditResult
from pbrl.audit.teacher import TeacherAudit
from pbrl.errors import InputError
from storage.formats.exports import LABEL_SUFFIXES, write_labels
from storage.formats.tables.writers import TABLE_SUFFIXES, check_destination, to_json_records, write_table

if TYPE_CHECKING:
    from app.reporting.report import Report

MAX_LISTED_SUSPECTS = 100
_SUFFIXES = {"report": (".html", ".htm"), "json": (".json",), "suspects": TABLE_SUFFIXES, "cleaned": LABEL_SUFFIXES}


class AuditOutputPaths(NamedTuple):
    """The destination of each output. None skips it."""

    report: Path | None = None
    json: Path | None = None
    suspects: Path | None = None
    cleaned: Path | None = None


def check_output_paths(paths: AuditOutputPaths, source_path: Path | None) -> None:
    """Raise `InputError` if a path is unwritable, has a wrong suffix, or would overwrite the input or an output."""
    used_paths = {source_path and source_path.resolve(): "the input"}
    for name, path in paths._asdict().items():
        if path is not None:
            check_destination(path, _SUFFIXES[name])
            if other := used_paths.get(path.resolve()):
                raise InputError(f"The {name} output {path} would overwrite {other}. Choose another path.")
            used_paths[path.resolve()] = f"the {name} output"


def write_outputs(audited: AuditedLabels, paths: AuditOutputPaths, report: Report | None = None) -> int:
    """Check all `paths`, write each, and return the number of labels in the cleaned file, or 0 without one.

    If `report` is None it is built here, which loads MuJoCo to render the clips of a pair set.
    """
    check_output_paths(paths, audited.source_path)
    cleaned_count = 0
    if paths.cleaned:
        cleaned = audited.require_suspects().drop_suspects(audited.table)
        cleaned_count = write_labels(cleaned, audited.load_segments(cleaned), paths.cleaned)
    if paths.suspects:
        write_table(audited.require_suspects().rank_labels(audited.table), paths.suspects)
    if paths.json:
        paths.json.write_text(build_audit_result(audited).to_json(), encoding="utf-8")
    if paths.report:
        from app.audit.report import build_report, render_suspect_clips  # It loads Plotly.

        (report or build_report(audited, render_suspect_clips(audited))).write_html(paths.report)
    return cleaned_count


def build_audit_result(audited: AuditedLabels) -> AuditResult:
    audit = audited.audit
    ranking = audited.rank_suspects(MAX_LISTED_SUSPECTS)
    suspects = list(to_json_records(ranking.filter(["pair", "teacher", "choice", "label_id", "chance_wrong"])))
    return AuditResult.from_attributes(
        audit,
        findings=list_findings(audited),
        teachers={name: _build_teacher_result(teacher) for name, teacher in audit.teachers.items()},
        suspect_count=audit.suspects.count,
        suspect_evidence=audit.suspects.evidence,
        suspects=suspects,
    )


def _build_teacher_result(teacher: TeacherAudit) -> TeacherAuditResult:
    rate = teacher.error_rate
    return TeacherAuditResult.from_attributes(
        teacher, teacher.verdict, error_rate=rate and rate.value, error_interval=rate and (rate.low, rate.high)
    )
