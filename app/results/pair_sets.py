"""The results of `pairs`, `label` and `fit`."""

from pathlib import Path

from app.results import JsonResult


class PairsResult(JsonResult):
    name: str
    pairs: int


class LabelResult(JsonResult):
    teacher: str
    labels: int
    new_labels: int
    waiting: int
    failures: int
    model_calls: int
    error_rate: float | None
    gave_up: str | None


class FitResult(JsonResult):
    test_accuracy: float | None
    """None, like `reference` and `split`, if a model was saved but its labels are too few for a held-out split."""
    reference: str | None
    train_labels: int
    test_pairs: int
    split: str | None
    """A `pbrl.data.splits.SplitKind`."""
    input: str
    note: str | None = None
    """Why `test_accuracy` is None."""
    out: Path | None = None
    model_labels: int | None = None
    """How many labels the model in `out` was fitted to."""
