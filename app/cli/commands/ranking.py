"""The `rank` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.options import (
    CodesOption,
    ColumnOption,
    FormatOption,
    JsonOption,
    SeedOption,
    TrajectoriesOption,
    WorkspaceOption,
    parse_read_options,
)
from app.cli.output import print_result, run_in_foreground
from app.jobs.runtime import defer_garbage_collection
from pbrl.errors import InputError
from storage import DEFAULT_WORKSPACE

if TYPE_CHECKING:
    from app.ranking.ranker import Ranking

MAX_PRINTED_ROWS, MAX_PRINTED_COLUMNS = 40, 10


def rank_items(
    source: Annotated[
        str,
        typer.Argument(
            metavar="NAME_OR_FILE", help="A run, a pair set or a label file. With --choose-pairs, an episode set."
        ),
    ],
    by: Annotated[
        str | None, typer.Option(help="segment, episode or group. [default: episode if known, else segment]")
    ] = None,
    teachers: Annotated[
        list[str] | None, typer.Option("--teacher", help="Use only this teacher's labels. Repeatable.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="TABLE", help="Write the ranking, as in ranking.csv.")] = None,
    choose_pairs: Annotated[
        int | None, typer.Option(metavar="N", help="Start a run that chooses up to N pairs as their labels arrive.")
    ] = None,
    labeller: Annotated[
        str | None, typer.Option(metavar="TEACHER", help="The teacher of the chosen pairs. [default: human]")
    ] = None,
    worst: Annotated[
        int, typer.Option(metavar="K", help="Choose pairs to find the K worst episodes. 0 orders all episodes.")
    ] = 0,
    name: Annotated[str | None, typer.Option(help="The run's name. [default: the set's name and a number]")] = None,
    seed: SeedOption = 0,
    file_format: FormatOption = None,
    trajectories: TrajectoriesOption = None,
    columns: ColumnOption = None,
    codes: CodesOption = None,
    directory: WorkspaceOption = DEFAULT_WORKSPACE,
    as_json: JsonOption = False,
) -> None:
    """Rank segments, episodes or groups from their labels, or choose the pairs that settle a ranking soonest."""
    with defer_garbage_collection():
        from app.ranking.service import RankingPayload, rank_source, submit_ranking_run
    from storage.formats.tables.writers import TABLE_SUFFIXES, check_destination, write_table
    from storage.workspace import Workspace
    from teachers.registry import HUMAN
    from teachers.spec import parse_teacher

    if choose_pairs is not None:
        if by or teachers or out or file_format or trajectories or columns or codes:
            raise InputError(
                "--choose-pairs takes only --labeller, --worst, --name and --seed. "
                "Pass the other options to `preflab rank RUN` afterwards."
            )
        payload = RankingPayload(episode_set=source, max_pairs=choose_pairs, worst_count=worst, seed=seed)
        workspace = Workspace(directory, create=False)
        run = submit_ranking_run(workspace, payload, parse_teacher(labeller or HUMAN), name)
        run_in_foreground(workspace, run, as_json)
        return
    if labeller or worst or name or seed:
        raise InputError("--labeller, --worst, --name and --seed apply only with --choose-pairs.")
    if out:
        check_destination(out, TABLE_SUFFIXES)
        if out.resolve() == Path(source).resolve():
            raise InputError(f"--out {out} would overwrite the input. Choose another path.")
    read_options = parse_read_options(file_format, None, trajectories, columns, codes)
    with defer_garbage_collection():
        ranking = rank_source(source, directory, read_options, by, teachers or ())
    paragraphs = _format_ranking(ranking)
    if out:
        write_table(ranking.build_table(), out)
        paragraphs.append(f"Wrote the ranking to {out}.")
    print_result(as_json, ranking.to_result(), "\n\n".join(paragraphs))


def _format_ranking(ranking: Ranking) -> list[str]:
    table = ranking.build_table().dropna(axis="columns", how="all").fillna("")
    if ranking.component_count == 1:
        table = table.drop(columns="component")
    paragraphs = [
        f"{len(table):,} {ranking.level}s ranked from {ranking.label_count:,} labels, with 95% intervals. "
        f"An estimated {ranking.confidence:.0%} of their pairs are in the right order.",
        table.to_string(index=False, float_format="{:.2f}".format, max_rows=MAX_PRINTED_ROWS),
    ]
    if (matrix := ranking.win_probabilities) is not None and len(matrix) <= MAX_PRINTED_COLUMNS:
        text = matrix.to_string(float_format="{:.0%}".format, na_rep="-", index_names=False)
        paragraphs.append(f"The probability that the row beats the column:\n{text}")
    if 1 < len(ranking.teachers) <= MAX_PRINTED_COLUMNS:
        weights = ", ".join(f"{teacher.name} {teacher.weight:.2f}" for teacher in ranking.teachers)
        paragraphs.append(f"Teacher weights: {weights}.")
    return paragraphs + ranking.list_notices()
