"""The results of `score`, and of the job that fits a model and scores an episode set."""

from pathlib import Path

from app.results import JsonResult
from app.results.runs import RunResult


class EpisodeScore(JsonResult):
    episode: str
    episode_index: int
    group: str | None
    frames: int
    score: float
    """The mean over its frames."""


class ScoreResult(JsonResult):
    name: str
    input: str
    episodes: int
    frames: int
    out: Path | None
    kept: int | None
    keep_out: Path | None
    scores: list[EpisodeScore]


class ScoringRunResult(RunResult):
    episodes: int
    test_accuracy: float | None
