"""The `audit` command."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import (
    CodesOption,
    ColumnOption,
    FormatOption,
    JsonOption,
    TeacherOption,
    TrajectoriesOption,
    WorkspaceOption,
    parse_read_options,
)
from app.cli.output import print_result
from storage import DEFAULT_WORKSPACE


def audit_labels(
    source: Annotated[str, typer.Argument(metavar="NAME_OR_FILE", help="A run, a pair set, or a label file.")],
    reference: Annotated[
        str | None,
        typer.Option(metavar="TEACHER", help="Count errors against this teacher. [default: true return]"),
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write findings and plots.")] = None,
    suspects: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the labels, most suspect first.")] = None,
    cleaned: Annotated[Path | None, typer.Option(metavar="FILE", help="Write all labels except suspects.")] = None,
    within_episodes: Annotated[
        bool, typer.Option("--within-episodes", help="Exclude pairs that cross an episode boundary.")
    ] = False,
    margin_in_sample: Annotated[
        bool,
        typer.Option("--margin-in-sample", help="Ignore the margin, as its model was trained on these labels."),
    ] = False,
    file_format: FormatOption = None,
    teacher: TeacherOption = None,
    trajectories: TrajectoriesOption = None,
    columns: ColumnOption = None,
    codes: CodesOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Report each teacher's error rate, the features that its errors depend on, and the labels most likely wrong."""
    from app.audit.findings import MAX_TEACHERS_IN_TEXT
    from app.audit.outputs import AuditOutputPaths, build_audit_result, check_output_paths, write_outputs
    from app.audit.service import AuditOptions, audit_source

    paths = AuditOutputPaths(report=report, suspects=suspects, cleaned=cleaned)
    check_output_paths(paths, Path(source))  # Fail before the audit, which can take minutes.
    read_options = parse_read_options(file_format, teacher, trajectories, columns, codes)
    audited = audit_source(source, workspace, read_options, AuditOptions(reference, within_episodes, margin_in_sample))
    cleaned_count = write_outputs(audited, paths)
    result = build_audit_result(audited)
    lines = list(result.findings)
    if len(result.teachers) > MAX_TEACHERS_IN_TEXT:
        lines.append("Use --report or --json to see the other teachers.")
    if cleaned:
        result.cleaned_labels = cleaned_count
        lines.append(f"Wrote {cleaned_count:,} labels to {cleaned}.")
    lines += [f"Wrote the {name} to {path}." for name, path in (("ranking", suspects), ("report", report)) if path]
    print_result(as_json, result, "\n\n".join(lines))
