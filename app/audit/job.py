"""The target of the Audit page's worker process."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from app.audit.outputs import AuditOutputPaths, write_outputs
from app.audit.report import MAX_SUSPECT_CARDS, build_report, render_suspect_clips, render_suspects
from app.audit.requests import AuditRequest, AuditUpdate
from app.audit.service import AuditedLabels, audit_file, audit_pair_set
from app.label_files.sources import parse_column_mapping
from storage.formats.label_file import ReadOptions
from storage.workspace import Workspace

MAX_LABELS_TO_RELABEL = 200
_TRAJECTORY_SUFFIXES = (".hdf5", ".h5", ".npz")


def run_audit(workspace: Workspace, request: AuditRequest, output_directory: Path) -> Iterator[AuditUpdate]:
    if request.files:
        audited = _audit_uploads(request, output_directory)
    else:
        audited = audit_pair_set(workspace, request.pair_set or "", request.options)
    report, teachers = build_report(audited, {}), list(audited.audit.teachers)
    yield AuditUpdate(report, teachers)

    clips, suspects = render_suspect_clips(audited), audited.audit.suspects
    report.details = render_suspects(audited, clips)
    downloads = {"report": output_directory / "audit.html", "json": output_directory / "audit.json"}
    if suspects.evidence:
        downloads["cleaned"] = output_directory / "cleaned.csv"
    write_outputs(audited, AuditOutputPaths(**downloads), report)
    ranking = audited.rank_suspects(min(max(suspects.count, MAX_SUSPECT_CARDS), MAX_LABELS_TO_RELABEL))
    label_ids = {str(key): rows["label_id"].tolist() for key, rows in ranking.groupby("pair", sort=False) if clips}
    yield AuditUpdate(report, teachers, label_ids, downloads)


def _audit_uploads(request: AuditRequest, output_directory: Path) -> AuditedLabels:
    """Audit one uploaded file, or several as the pickles of a label directory with optional trajectories."""
    source, trajectories = request.files[0], None
    if len(request.files) > 1:
        source = output_directory / "the uploaded files"  # Its name is the report's title.
        source.mkdir()
        for path in request.files:
            if path.suffix.lower() in _TRAJECTORY_SUFFIXES:
                trajectories = path
            else:
                shutil.copy(path, source)
    columns = parse_column_mapping(request.columns)
    read_options = ReadOptions(columns=columns, codes=request.codes, trajectories=trajectories)
    return audit_file(source, read_options, request.options)
