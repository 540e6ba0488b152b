"""HTML cards that show each pair with a VLM's reasoning and answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from app.reporting.templating import render_template
from app.vlm.files import get_frame_path
from pbrl.data.labels import Choice
from storage.repositories.vlm import VlmAnswer
from storage.workspace import Workspace


class _CardSide(NamedTuple):
    name: str
    true_return: float | None
    is_better: bool
    frame_paths: dict[int, Path]
    """The cached frames that were sent to the model, by step."""
    coordinate_table: str | None
    clip_url: str | None


class _AnswerCard(NamedTuple):
    answer: VlmAnswer
    result: str
    headline: str
    sides: list[_CardSide]


def render_cards(workspace: Workspace, answers: Sequence[VlmAnswer]) -> str:
    return render_template("vlm/cards.html", cards=[_build_card(workspace, answer) for answer in answers])


def _build_card(workspace: Workspace, answer: VlmAnswer) -> _AnswerCard:
    (first, second), details = answer.pair.returns, answer.details
    winner = None if first is None or second is None or first == second else "first" if first > second else "second"
    sides = [
        _CardSide(
            name,
            true_return,
            name == winner,
            _find_cached_frames(workspace, digest, details.get("frames", {}).get(name, [])),
            details.get("coordinates", {}).get(name),
            f"../clips/{digest}.mp4" if workspace.get_clip_path(digest).exists() else None,
        )
        for name, true_return, digest in zip(("first", "second"), (first, second), answer.pair.digests, strict=True)
    ]
    if answer.failure:
        return _AnswerCard(answer, "Failed", answer.failure, sides)
    if answer.choice == Choice.SKIP:
        return _AnswerCard(answer, "Skipped", str(details.get("skipped_because", "")).capitalize(), sides)
    confidence = f" with {details['confidence']:.0%} confidence" if details.get("confidence") else ""
    result = "Labelled" if winner is None else "Right" if answer.choice == winner else "Wrong"
    return _AnswerCard(answer, result, f"The model chose the {answer.choice} clip{confidence}", sides)


def _find_cached_frames(workspace: Workspace, digest: str, steps: list[int]) -> dict[int, Path]:
    return {step: path for step in steps if (path := get_frame_path(workspace, digest, step)).exists()}
