"""Querying a model about stored pairs. It loads MuJoCo and PyTorch, so the web process must not use it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from app.rendering.service import ensure_clip, get_renderer
from app.vlm.files import get_frame_path
from pbrl.arrays import Frame
from pbrl.data.labels import Choice
from pbrl.errors import InputError, StorageError
from pbrl.files import atomic_write
from storage.formats.stored_video import VideoStream, probe_video, read_frames
from storage.formats.video import read_clip
from storage.repositories.pair_sets import PairSet
from storage.repositories.pairs import PairSummary
from storage.repositories.queue.questions import Question
from storage.repositories.segments import load_segments
from storage.workspace import Workspace
from teachers.spec import TeacherSpec
from teachers.vlm.client import CachedModelClient, ReplyCache
from teachers.vlm.coordinates import format_coordinate_table
from teachers.vlm.model import Message, ModelBackend, VlmFailure
from teachers.vlm.options import PromptProtocol, parse_options
from teachers.vlm.protocols import PROTOCOL_SPECS, PairInput, VlmPrediction, predict_labels

_PREDICTION_KEYS = ("revision", "answers", "orders_agree", "first_probability", "confidence", "skipped_because")


class PairEvaluation(NamedTuple):
    outcome: VlmPrediction | VlmFailure
    details: dict[str, Any]
    """The prompts, inputs and replies, as stored in `labels.details` or `failures.details`."""


class _SegmentInput(NamedTuple):
    steps: list[int]
    message: Message
    """One frame for each of `steps`, or a single coordinate table."""


class PairEvaluator:
    def __init__(
        self,
        workspace: Workspace,
        pair_set: PairSet,
        spec: TeacherSpec,
        backend: ModelBackend,
        prompts: Mapping[str, str],
        cache: ReplyCache,
    ) -> None:
        self._workspace, self._pair_set, self.backend = workspace, pair_set, backend
        self._options = options = parse_options(spec.options)
        self._protocol = options.protocol or backend.default_protocol
        protocol_spec = PROTOCOL_SPECS[self._protocol]
        self._frame_count = options.frames or protocol_spec.default_frame_count
        self._prompts = {name: prompts[name] for name in protocol_spec.prompt_names}
        self._client = CachedModelClient(backend, cache, options.tokens)
        self.is_single_order = options.orders == "one" and self._protocol != PromptProtocol.EACH
        if self._protocol != PromptProtocol.TEXT:
            pair_set.check_has_video()
        elif not pair_set.task:
            raise InputError(
                f"protocol=text needs the named coordinates of a simulator task, and the pairs of {pair_set.name} are "
                "imported. Use a model that accepts images, with protocol=two-stage, pair or each."
            )
        if self._protocol != PromptProtocol.TEXT and pair_set.task:
            get_renderer(pair_set.task)  # If this machine cannot render, raise now instead of failing each pair.

    @property
    def batch_size(self) -> int:
        """The number of pairs for the next call of `evaluate_pairs`."""
        return self.backend.get_pair_batch_size(len(self._prompts) * (1 if self.is_single_order else 2))

    def evaluate_pairs(self, pairs: Sequence[Question | PairSummary]) -> list[PairEvaluation]:
        """Return one evaluation for each pair, in order."""
        evaluations: dict[int, PairEvaluation] = {}
        for goal in dict.fromkeys(pair.goal for pair in pairs):
            group = {index: pair for index, pair in enumerate(pairs) if pair.goal == goal}
            evaluations |= self._evaluate_group(group, goal or "")
        return [evaluations[index] for index in range(len(pairs))]

    def _evaluate_group(self, pairs: Mapping[int, Question | PairSummary], goal: str) -> dict[int, PairEvaluation]:
        """Evaluate pairs that share `goal`. The result has the keys of `pairs`."""
        evaluations = {}
        settings = {"model": self.backend.name, "endpoint": self._options.endpoint, "protocol": self._protocol}
        shared_details = settings | {"goal": goal, "prompts": self._prompts}
        inputs: dict[int, list[_SegmentInput]] = {}
        for index, pair in pairs.items():
            try:
                inputs[index] = list(map(self._load_input, pair.segment_ids, pair.digests, strict=True))
            except OSError as error:  # A disk or encoder error would recur for every other pair.
                raise StorageError(f"Clips cannot be written or read: {error}") from error
            except Exception as error:
                evaluations[index] = PairEvaluation(VlmFailure(f"Rendering failed: {error}"), shared_details)
        batch = [
            PairInput(first.message, second.message, self._select_orders(pairs[index]))
            for index, (first, second) in inputs.items()
        ]
        outcomes = predict_labels(self._protocol, batch, self._client, self._prompts, goal)
        for index, outcome in zip(inputs, outcomes, strict=True):
            evaluations[index] = PairEvaluation(outcome, shared_details | self._build_details(outcome, *inputs[index]))
        return evaluations

    def _select_orders(self, pair: Question | PairSummary) -> list[Choice]:
        """Return the segment shown first in each presentation. With one order, it is the question's left segment."""
        orders = [Choice.FIRST, Choice.SECOND]
        return [orders[pair.first_shown_on == "right"]] if self.is_single_order else orders

    def _load_input(self, segment_id: int, digest: str) -> _SegmentInput:
        if self._protocol == PromptProtocol.TEXT:
            segment = self._workspace.db.read(load_segments, [segment_id])[segment_id]
            steps = select_steps(len(segment), self._frame_count)
            return _SegmentInput(
                steps, [format_coordinate_table(str(self._pair_set.task), segment.observations, steps)]
            )
        # Frames are decoded from the clip, so that the model gets the same pixels as a person.
        steps, frames = self._read_frames(ensure_clip(self._workspace, self._pair_set.task, segment_id, digest))
        for step, frame in zip(steps, frames, strict=True):
            if not (path := get_frame_path(self._workspace, digest, step)).exists():
                with atomic_write(path) as temporary_path:
                    Image.fromarray(frame).save(temporary_path, quality=90)
        return _SegmentInput(steps, [*frames])

    def _read_frames(self, clip_path: Path) -> tuple[list[int], list[Frame]]:
        """Return the steps to show, and their frames."""
        if self._pair_set.task:  # Cached replies are keyed by this decoder's pixels, and these clips are short.
            frames = read_clip(clip_path)
            steps = select_steps(len(frames), self._frame_count)
            return steps, [frames[step] for step in steps]
        video = probe_video(clip_path)
        steps = select_steps(video.frame_count, self._frame_count)
        return steps, read_frames(VideoStream("", clip_path), video.fps, steps)

    def _build_details(
        self, outcome: VlmPrediction | VlmFailure, first: _SegmentInput, second: _SegmentInput
    ) -> dict[str, Any]:
        details: dict[str, Any] = {"frames": {"first": first.steps, "second": second.steps}}
        if self._protocol == PromptProtocol.TEXT:
            details["coordinates"] = {"first": first.message[0], "second": second.message[0]}
        if isinstance(outcome, VlmFailure):
            return details | {"reply": outcome.text}
        return details | {key: getattr(outcome, key) for key in _PREDICTION_KEYS}


def select_steps(segment_length: int, count: int) -> list[int]:
    """Return up to `count` evenly spaced step indices in ascending order, always including the last step."""
    return np.unique(np.linspace(segment_length - 1, 0, count).round().astype(int)).tolist()
