"""The results of the commands on episode sets."""

from app.results import JsonResult


class SkippedEpisodeResult(JsonResult):
    episode: int | str
    reason: str


class EpisodeImportResult(JsonResult):
    name: str
    format: str
    episodes: int
    frames: int
    cameras: list[str]
    missing_cameras: list[str]
    assumed_frame_rate: float | None
    skipped: list[SkippedEpisodeResult]
