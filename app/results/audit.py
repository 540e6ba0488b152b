"""The JSON result of the `audit` command."""

from typing import Any

from app.results import JsonResult


class IntervalResult(JsonResult):
    value: float
    low: float
    high: float


class ProportionResult(IntervalResult):
    count: int


class ErrorCurvePoint(JsonResult):
    feature: float
    error: ProportionResult


class SideBiasResult(JsonResult):
    side: str
    chosen: ProportionResult
    p_value: float | None


class ResemblanceResult(JsonResult):
    kind: str
    flips: str | None
    explained: float


class EffectResult(JsonResult):
    z: float
    p_value: float
    direction: str


class TeacherAuditResult(JsonResult):
    first: int
    second: int
    ties: int
    skips: int
    side_bias: SideBiasResult | None
    self_consistency: ProportionResult | None
    reference: str | None
    errors: int
    error_rate: float | None
    resembles: ResemblanceResult | None
    curves: dict[str, list[ErrorCurvePoint]]
    reason: str
    effects: dict[str, EffectResult]
    tested: list[str]
    close_calls: bool | None
    drift: str | None
    fatigue: bool | None
    compared: int
    error_interval: tuple[float, float] | None
    feature_dependent: bool | None
    drivers: list[str]
    leads: list[str]


class AgreementResult[KappaT](JsonResult):
    a: str
    b: str
    pairs: int
    agreed: float
    kappa: KappaT | None


class ProblemResult(JsonResult):
    kind: str
    count: int
    examples: list[str]


class AuditResult(JsonResult):
    labels: int
    pairs: int
    findings: list[str]
    teachers: dict[str, TeacherAuditResult]
    reference_teacher: str | None
    agreement: list[AgreementResult[float]]
    alpha: float | None
    suspect_count: int
    suspect_evidence: list[str]
    suspects: list[dict[str, Any]]
    """The label table's `pair`, `teacher`, `choice` and, where it has one, `label_id`, with `chance_wrong`."""
    problems: list[ProblemResult]
    cleaned_labels: int | None = None
