"""The interface between prompt protocols and model backends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Protocol, Self

from pbrl.arrays import Frame
from teachers.vlm.options import PromptProtocol

type MessagePart = str | Frame
type Message = Sequence[MessagePart]
"""One user turn: text and frames, in order."""


@dataclass(frozen=True)
class ModelReply:
    """A model's reply to one message. The field names are the JSON keys of the reply cache files."""

    text: str
    """The generated text or, from `score_tokens`, the most likely first token."""
    seconds: float
    """The latency. A batch's time is divided among its replies."""
    revision: str | None
    """The model version, or None if the server reports none."""
    log_probabilities: dict[str, float] | None = None
    """The log-probability of each scored word. None from `generate_text`."""


@dataclass(frozen=True)
class VlmFailure:
    """An error that affects one message or pair, and that a retry may fix."""

    reason: str
    text: str | None = None
    """The model's output, if there was any."""

    @classmethod
    def from_truncation(cls, text: str, max_tokens: int) -> Self:
        return cls(f"The reply was cut off at tokens={max_tokens}. Increase the tokens option if it needs more.", text)


type ReplyCallback = Callable[[int, ModelReply | VlmFailure], None]
"""Called with a message's index and result as soon as it is available, so that it can be saved immediately."""


class CallLimitError(Exception):
    """The endpoint's `max_calls` is reached. Every completed call has been passed to the `ReplyCallback`."""


class ModelBackend(Protocol):
    """A model backend. Its methods raise `InputError` for an error that would affect every message."""

    name: str
    default_protocol: PromptProtocol
    call_count: int
    """The number of messages sent so far, including retries."""

    def get_pair_batch_size(self, calls_per_pair: int) -> int:
        """Return the number of pairs to label in the next batch."""

    def generate_text(self, messages: Sequence[Message], max_tokens: int, on_reply: ReplyCallback) -> None:
        """Generate a text reply to each message."""

    def score_tokens(self, messages: Sequence[Message], words: Sequence[str], on_reply: ReplyCallback) -> None:
        """Compute the log-probability that each reply starts with each of `words`, ignoring case."""


def compute_digest(*parts: MessagePart) -> str:
    """Return a hex digest of `parts`. It is the reply cache key, so a change invalidates stored replies."""
    digest = blake2b(digest_size=16)
    for part in parts:
        content = part.encode() if isinstance(part, str) else part.tobytes()
        digest.update(len(content).to_bytes(8) + content)
    return digest.hexdigest()
