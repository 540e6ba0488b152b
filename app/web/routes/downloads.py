"""Files generated on request. They bypass Gradio, whose cache would keep copies of erased participants' labels."""

from collections.abc import Callable, Sequence
from mimetypes import guess_type
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import fastapi
import pandas as pd
from fastapi import APIRouter, HTTPException, Response

from app.scoring.service import export_keep_list, export_scores
from app.scoring.store import get_scores_path
from app.studies.participants import export_labels
from app.studies.report_cache import get_report_html_path
from app.sweeps.report.outputs import build_file_generators
from app.sweeps.report.results import SweepData
from storage.formats.tables.writers import write_table
from storage.repositories.episodes import list_episode_sets
from storage.repositories.labels.table import read_label_table
from storage.repositories.noise_estimates import read_downweighted_labels
from storage.repositories.runs import list_runs
from storage.repositories.studies.studies import list_studies
from storage.repositories.sweeps import list_sweeps
from storage.workspace import Workspace

RowId = Annotated[int, fastapi.Path(ge=1, lt=2**63)]


def create_downloads_router(workspace: Workspace) -> APIRouter:
    router = APIRouter()

    @router.get("/runs/{run_id}/labels.csv")
    def download_run_labels(run_id: RowId) -> Response:
        with workspace.db.read_transaction() as connection:
            table = read_label_table(connection, _get_first_or_404(list_runs(connection, id=run_id)).pair_set.id)
        return _export_attachment("labels.csv", lambda path: write_table(table, path))

    @router.get("/runs/{run_id}/doubts.csv")
    def download_downweighted_labels(run_id: RowId) -> Response:
        rows = workspace.db.read(read_downweighted_labels, run_id)
        table = pd.DataFrame(rows, columns=_get_first_or_404(rows)._fields)
        return _export_attachment("doubts.csv", lambda path: write_table(table, path))

    @router.get("/studies/{study_id}/labels.csv")
    def download_study_labels(study_id: RowId) -> Response:
        study = _get_first_or_404(workspace.db.read(list_studies, id=study_id))
        return _export_attachment("labels.csv", lambda path: export_labels(workspace, study, path))

    @router.get("/studies/{study_id}/comparison.html")
    def download_comparison(study_id: RowId) -> Response:
        path = get_report_html_path(workspace, _get_first_or_404(workspace.db.read(list_studies, id=study_id)))
        if not path.exists():
            raise HTTPException(404)
        return _make_attachment(path.name, path.read_bytes())

    @router.get("/sweeps/{sweep_id}/{name}")
    def download_sweep_file(sweep_id: RowId, name: str) -> Response:
        sweep = _get_first_or_404(workspace.db.read(list_sweeps, id=sweep_id))
        if not (generate_content := build_file_generators(workspace, SweepData.read(workspace, sweep)).get(name)):
            raise HTTPException(404)
        return _make_attachment(name, generate_content())

    def find_scored_set_name(uid: str) -> str:
        matches = [entry for entry in workspace.db.read(list_episode_sets) if entry.uid == uid]
        return _get_first_or_404([entry.name for entry in matches if get_scores_path(workspace, entry).exists()])

    @router.get("/episode-sets/{uid}/scores.{suffix}")
    def download_scores(uid: str, suffix: Literal["csv", "parquet"], repo_id: str | None = None) -> Response:
        name = find_scored_set_name(uid)
        return _export_attachment(f"scores.{suffix}", lambda path: export_scores(workspace, name, path, repo_id))

    @router.get("/episode-sets/{uid}/keep.{suffix}")
    def download_keep_list(
        uid: str, suffix: Literal["csv", "json"], fraction: Annotated[float, fastapi.Query(gt=0, le=1)]
    ) -> Response:
        name = find_scored_set_name(uid)
        return _export_attachment(f"keep.{suffix}", lambda path: export_keep_list(workspace, name, fraction, path))

    return router


def _get_first_or_404[Row](rows: Sequence[Row]) -> Row:
    if not rows:
        raise HTTPException(404)
    return rows[0]


def _export_attachment(name: str, write_file: Callable[[Path], object]) -> Response:
    with TemporaryDirectory() as directory:
        write_file(path := Path(directory, name))
        return _make_attachment(name, path.read_bytes())


def _make_attachment(name: str, content: bytes) -> Response:
    headers = {"Content-Disposition": "attachment", "Cache-Control": "no-store"}
    return Response(content, media_type=guess_type(name)[0] or "text/plain", headers=headers)
