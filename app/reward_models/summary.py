"""The outcome of a fit as text, for commands and pages. It does not load PyTorch."""

from app.results.pair_sets import FitResult

_SPLIT_DESCRIPTIONS = {
    "episodes": "from other episodes",
    "segments": "that share no step with the training pairs. Episodes are unknown, so they may share episodes",
    "pairs": "that it did not train on. Their segments overlap the training pairs', so new episodes may score lower",
}


def describe_accuracy(result: FitResult, learner: str) -> str:
    if result.test_accuracy is None or result.split is None:
        return f"The accuracy is unknown. {result.note}"
    return (
        f"{learner}, trained on {result.train_labels:,} labels, agrees with the {result.reference} on "
        f"{result.test_accuracy:.1%} of {result.test_pairs:,} pairs {_SPLIT_DESCRIPTIONS[result.split]}."
    )
