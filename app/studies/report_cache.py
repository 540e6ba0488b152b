"""The files in which a study's job saves its latest comparison. They name no participant."""

from pathlib import Path

from storage.repositories.studies.studies import Study
from storage.workspace import Workspace


def get_report_json_path(workspace: Workspace, study: Study) -> Path:
    """Return the path of the `Report` as JSON, which the Studies page shows."""
    # A restored database reuses study ids. Pair sets from before schema 0004 have their row id as their uid.
    pair_set = study.pair_set
    directory_name = str(study.id) if pair_set.uid == str(pair_set.id) else f"{study.id}-{pair_set.uid}"
    return workspace.ensure_directory("studies", directory_name) / "comparison.json"


def get_report_html_path(workspace: Workspace, study: Study) -> Path:
    return get_report_json_path(workspace, study).with_suffix(".html")


def delete_comparison(workspace: Workspace, study: Study) -> None:
    """Delete the saved comparison, which is stale once a participant is excluded, included or erased."""
    get_report_json_path(workspace, study).unlink(missing_ok=True)
    get_report_html_path(workspace, study).unlink(missing_ok=True)
