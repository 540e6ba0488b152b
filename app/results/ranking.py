"""The results of `rank`."""

from app.results import JsonResult
from app.results.runs import RunResult


class RankedItem(JsonResult):
    name: str
    score: float
    """In logits, with mean 0 over the ranked items."""
    low: float
    high: float
    comparisons: int
    component: int
    """From 1, the largest first. Only scores in one component are comparable."""
    group: str | None


class TeacherWeight(JsonResult):
    name: str
    weight: float
    labels: int


class RankingResult(JsonResult):
    by: str
    labels: int
    components: int
    confidence: float
    ranking: list[RankedItem]
    uncompared: list[str]
    teachers: list[TeacherWeight]
    win_probabilities: dict[str, dict[str, float | None]] | None
    """The probability that the outer key's group beats the inner key's. None unless groups are ranked."""
    notices: list[str]


class RankingRunResult(RunResult):
    pairs: int
    labels: int
    confidence: float | None
    is_settled: bool
    ranking: list[RankedItem]
