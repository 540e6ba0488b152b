"""The results of `serve`, `doctor` and `backup`."""

from pathlib import Path

from app.results import JsonResult


class ServeResult(JsonResult):
    label_url: str
    admin_url: str


class DoctorResult(JsonResult):
    renderer: str | None
    device: str
    problems: list[str]


class BackupResult(JsonResult):
    out: Path
    bytes: int
