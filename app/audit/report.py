"""The audit as a `Report`, with clips of the most suspect labels."""

from collections.abc import Collection, Mapping
from pathlib import Path

from app.audit import findings
from app.audit.plots import build_figures
from app.audit.service import AuditedLabels
from app.reporting.report import Report, serialize_figures
from app.reporting.templating import render_template
from storage.formats.tables.writers import to_json_records

MAX_SUSPECT_CARDS = 12
MAX_TEACHER_CARDS = 200

type ClipPaths = Mapping[str, Path]
"""Video files by segment key, as in the columns `segment_first` and `segment_second`."""


def build_report(audited: AuditedLabels, clips: ClipPaths) -> Report:
    return Report(
        title=f"Audit of {audited.title}",
        summary=render_findings(audited),
        figures=serialize_figures(build_figures(audited.audit)),
        details=render_suspects(audited, clips),
    )


def render_findings(audited: AuditedLabels) -> str:
    audit = audited.audit
    teachers = [
        (name, audit.teachers[name].verdict.feature_dependent, list(findings.describe_teacher(audited, name)))
        for name in findings.sort_teachers(audit)[:MAX_TEACHER_CARDS]
    ]
    return render_template(
        "audit/findings.html",
        title=audited.title,
        overview=findings.describe_overview(audited),
        problems=list(map(findings.describe_problem, audit.problems)),
        visible_teachers=teachers[: findings.MAX_TEACHERS_IN_TEXT],
        collapsed_teachers=teachers[findings.MAX_TEACHERS_IN_TEXT :],
        omitted_count=len(audit.teachers) - len(teachers),
    )


def render_suspects(audited: AuditedLabels, clips: ClipPaths) -> str:
    suspects = list(to_json_records(audited.rank_suspects(MAX_SUSPECT_CARDS)))
    goals = _read_pair_goals(audited, [suspect["pair"] for suspect in suspects])
    return render_template("audit/suspects.html", suspects=suspects, clips=clips, goals=goals)


def _read_pair_goals(audited: AuditedLabels, keys: Collection[str]) -> dict[str, str | None]:
    """Return the goals of pairs by key, or none for a file."""
    if (workspace := audited.workspace) is None:
        return {}
    from storage.repositories.pair_sets import find_pair_set
    from storage.repositories.pairs import list_pair_summaries

    pair_set = workspace.db.read(find_pair_set, audited.title)
    return {pair.key: pair.goal for pair in workspace.db.read(list_pair_summaries, pair_set_id=pair_set.id, keys=keys)}


def render_suspect_clips(audited: AuditedLabels) -> ClipPaths:
    """Return the clips of the report's suspects, or none for a file. It loads MuJoCo: not for the web process."""
    if (workspace := audited.workspace) is None:
        return {}
    # Imported here, so that the report of a file does not load SQLAlchemy.
    from app.rendering.service import render_report_clips
    from storage.formats.video import ensure_preview_clip
    from storage.repositories.labels.segments import SEGMENT_COLUMNS
    from storage.repositories.pair_sets import find_pair_set
    from storage.repositories.segments import get_segment_digests

    segment_ids = audited.rank_suspects(MAX_SUSPECT_CARDS)[SEGMENT_COLUMNS].stack().dropna().astype(int).tolist()
    pair_set = workspace.db.read(find_pair_set, audited.title)
    clips = render_report_clips(workspace, pair_set, workspace.db.read(get_segment_digests, segment_ids))
    return {str(segment_id): ensure_preview_clip(path) for segment_id, path in clips.items()}
