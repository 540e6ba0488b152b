"""Parsers of model replies. An ambiguous reply is a failure, never a label."""

import math
import re

from pbrl.data.labels import Choice
from teachers.vlm.model import ModelReply, VlmFailure

PAIR_WORDS, EACH_WORDS = ("First", "Second"), ("Yes", "No")
MIN_ANSWER_PROBABILITY = 0.25
"""The minimum total probability of the two answer words. Below it, the model is not answering the question."""

_CHOICE_BY_ANSWER = {
    **dict.fromkeys(["first", "1"], Choice.FIRST),
    **dict.fromkeys(["second", "2"], Choice.SECOND),
    **dict.fromkeys(["neither", "both", "same", "no difference", "unsure"], Choice.SKIP),
}
_ANSWER_PATTERN = re.compile(
    rf"(?:(?:final )?(?:answer|verdict) )?(?:the )?(?:clip )?({'|'.join(_CHOICE_BY_ANSWER)})(?: clip| one)?"
    r"(?: (?:is|does|performs)(?: the task| the| a)? (?:better|best)(?: job)?)?"
)


def parse_text(reply: ModelReply) -> str | VlmFailure:
    """Return the reply text without its `<think>` block."""
    return reply.text.rpartition("</think>")[2].strip() or VlmFailure("The reply was empty.", reply.text)


def parse_choice(reply: ModelReply) -> Choice | VlmFailure:
    """Return the choice in the reply, where `FIRST` is the clip that was shown first.

    At least one line must consist of an answer alone, and all such lines must agree.
    """
    if isinstance(text := parse_text(reply), VlmFailure):
        return text
    # Keep the minus sign, so that -1 ("no difference" in other tools' prompts) does not parse as 1.
    lines = (" ".join(re.findall(r"-?\d+|[^\W\d_]+|\?", line)) for line in text.lower().splitlines())
    choices = {_CHOICE_BY_ANSWER[match[1]] for line in lines if (match := _ANSWER_PATTERN.fullmatch(line))}
    if len(choices) != 1:
        return VlmFailure("The answer was not one of First, Second and Neither.", reply.text)
    return choices.pop()


def parse_log_odds(reply: ModelReply) -> float | VlmFailure:
    """Return the log-odds of the first scored word against the second."""
    log_probabilities = reply.log_probabilities or {}
    if not all(map(math.isfinite, log_probabilities.values())):
        return VlmFailure("The model's log-probabilities were not finite.", reply.text)
    if sum(map(math.exp, log_probabilities.values())) < MIN_ANSWER_PROBABILITY:
        return VlmFailure(f"The reply did not begin with {' or '.join(log_probabilities)}.", reply.text)
    first, second = log_probabilities.values()
    return first - second
