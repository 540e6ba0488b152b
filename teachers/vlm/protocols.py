"""Prompt protocols, which turn batches of pairs into messages and the replies into labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from statistics import fmean
from typing import Any, NamedTuple

import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.data.labels import Choice
from teachers.vlm.client import CachedModelClient, ParsedResponse
from teachers.vlm.model import Message, VlmFailure, compute_digest
from teachers.vlm.options import PromptProtocol
from teachers.vlm.parsing import EACH_WORDS, PAIR_WORDS, parse_choice, parse_log_odds, parse_text
from teachers.vlm.prompts import fill_prompt

_SWAPPED_CHOICE = {Choice.FIRST: Choice.SECOND, Choice.SECOND: Choice.FIRST, Choice.SKIP: Choice.SKIP}


class PairInput(NamedTuple):
    """The model input for one pair: frames or a coordinate table for each segment."""

    first: Message
    second: Message
    orders: Sequence[Choice] = (Choice.FIRST, Choice.SECOND)
    """The segment that is shown first in each presentation of the pair."""


@dataclass(frozen=True)
class VlmPrediction:
    """A model's label for one pair. The attribute names are stored as keys of the label's `details`."""

    choice: Choice
    answers: list[dict[str, Any]] = field(default_factory=list)
    """One record per order or per clip, with the raw replies. Its `choice` refers to the pair's stored order."""
    seconds: float = 0.0
    revision: str | None = None
    first_probability: float | None = None
    """The probability that the first segment is better. None if the protocol scores no tokens."""
    skipped_because: str | None = None

    @property
    def orders_agree(self) -> bool | None:
        """Whether both orders gave the same choice. None unless both were shown."""
        choices = [answer["choice"] for answer in self.answers if "choice" in answer]
        return choices[0] == choices[1] if len(choices) == 2 else None

    @property
    def confidence(self) -> float | None:
        """The probability of the more likely choice. None if the protocol scores no tokens."""
        return None if self.first_probability is None else max(self.first_probability, 1 - self.first_probability)


type PairResults = list[VlmPrediction | VlmFailure]
type Prompts = Mapping[str, str]
type _TwoStageResponse = tuple[ParsedResponse[str], ParsedResponse[Choice]]


def _run_two_stage(pairs: Sequence[PairInput], client: CachedModelClient, prompts: Prompts, goal: str) -> PairResults:
    """Have the model describe both clips, then choose from its description alone (RL-VLM-F)."""
    messages = _build_comparison_messages(pairs, fill_prompt(prompts["describe"], goal=goal))
    descriptions = client.generate_text(messages, parse_text)
    decision_messages = [
        [fill_prompt(prompts["decide"], goal=goal, notes=description.value)]
        for description in descriptions
        if not isinstance(description, VlmFailure)
    ]
    decisions = iter(client.generate_text(decision_messages, parse_choice))

    def attach_decision(description: ParsedResponse[str]) -> _TwoStageResponse | VlmFailure:
        if isinstance(decision := next(decisions), VlmFailure):
            return VlmFailure(decision.reason, f"{description.reply.text}\n\n{decision.text or ''}")
        return description, decision

    def combine_orders(pair: PairInput, responses: list[_TwoStageResponse]) -> VlmPrediction:
        answers, seconds, revision = [], 0.0, None
        for shown_first, (description, decision) in zip(pair.orders, responses, strict=True):
            choice = decision.value if shown_first == Choice.FIRST else _SWAPPED_CHOICE[decision.value]
            texts = {"reasoning": description.reply.text, "reply": decision.reply.text}
            answers.append({"shown_first": shown_first, "choice": choice, **texts})
            seconds, revision = seconds + description.reply.seconds + decision.reply.seconds, decision.reply.revision
        choices = {Choice(answer["choice"]) for answer in answers}
        if Choice.SKIP in choices:
            return VlmPrediction(Choice.SKIP, answers, seconds, revision, skipped_because="no difference")
        if len(choices) > 1:
            return VlmPrediction(Choice.SKIP, answers, seconds, revision, skipped_because="the orders disagree")
        return VlmPrediction(choices.pop(), answers, seconds, revision)

    results = [result if isinstance(result, VlmFailure) else attach_decision(result) for result in descriptions]
    return _reduce_by_pair(pairs, results, combine_orders)


def _run_pair(pairs: Sequence[PairInput], client: CachedModelClient, prompts: Prompts, goal: str) -> PairResults:
    """Score "First" against "Second", and average the probability over the orders to cancel position bias."""

    def combine_orders(pair: PairInput, responses: list[ParsedResponse[float]]) -> VlmPrediction:
        probabilities = [
            float(scipy.special.expit(response.value if shown_first == Choice.FIRST else -response.value))
            for shown_first, response in zip(pair.orders, responses, strict=True)
        ]
        answers = [
            {"shown_first": shown_first, "choice": _choose_by_probability(value), "first_probability": value}
            for shown_first, value in zip(pair.orders, probabilities, strict=True)
        ]
        return _build_scored_prediction(fmean(probabilities), answers, responses)

    messages = _build_comparison_messages(pairs, fill_prompt(prompts["pair"], goal=goal))
    return _reduce_by_pair(pairs, client.score_tokens(messages, PAIR_WORDS, parse_log_odds), combine_orders)


def _run_each(pairs: Sequence[PairInput], client: CachedModelClient, prompts: Prompts, goal: str) -> PairResults:
    """Score each clip alone, so that order has no effect. The log-odds of "Yes" are its Bradley-Terry score."""

    def combine_clips(pair: PairInput, responses: list[ParsedResponse[float]]) -> VlmPrediction:
        answers = [
            {"clip": clip, "yes_probability": float(scipy.special.expit(response.value))}
            for clip, response in zip((Choice.FIRST, Choice.SECOND), responses, strict=True)
        ]
        first_probability = float(scipy.special.expit(responses[0].value - responses[1].value))
        return _build_scored_prediction(first_probability, answers, responses)

    prompt = fill_prompt(prompts["each"], goal=goal)
    messages = [[*clip, prompt] for pair in pairs for clip in (pair.first, pair.second)]
    results = client.score_tokens(messages, EACH_WORDS, parse_log_odds)
    return _reduce_by_pair(pairs, results, combine_clips, results_per_pair=2)


class ProtocolSpec(NamedTuple):
    predict: Callable[[Sequence[PairInput], CachedModelClient, Prompts, str], PairResults]
    prompt_names: tuple[str, ...]
    """The names of the prompts that the protocol uses. Each takes one model call per order."""
    default_frame_count: int = 1


PROTOCOL_SPECS = {
    PromptProtocol.TWO_STAGE: ProtocolSpec(_run_two_stage, ("describe", "decide")),
    PromptProtocol.PAIR: ProtocolSpec(_run_pair, ("pair",)),
    PromptProtocol.EACH: ProtocolSpec(_run_each, ("each",)),
    PromptProtocol.TEXT: ProtocolSpec(_run_two_stage, ("describe", "decide"), default_frame_count=10),
}


def predict_labels(
    protocol: PromptProtocol, pairs: Sequence[PairInput], client: CachedModelClient, prompts: Prompts, goal: str
) -> PairResults:
    """Return a prediction or a failure for each pair. A pair of identical inputs is skipped without a call."""
    is_distinct = [compute_digest(*pair.first) != compute_digest(*pair.second) for pair in pairs]
    results = iter(PROTOCOL_SPECS[protocol].predict(list(compress(pairs, is_distinct)), client, prompts, goal))
    skipped = VlmPrediction(Choice.SKIP, skipped_because="both sides look exactly the same")
    return [next(results) if has_result else skipped for has_result in is_distinct]


def _build_comparison_messages(pairs: Sequence[PairInput], prompt: str) -> list[Message]:
    """Return one message for each order of each pair."""
    messages: list[Message] = []
    for pair in pairs:
        for shown_first in pair.orders:
            first, second = (pair.first, pair.second) if shown_first == Choice.FIRST else (pair.second, pair.first)
            messages.append(["First clip:\n", *first, "\nSecond clip:\n", *second, f"\n{prompt}"])
    return messages


def _reduce_by_pair[T](
    pairs: Sequence[PairInput],
    results: Sequence[T | VlmFailure],
    combine: Callable[[PairInput, list[T]], VlmPrediction],
    results_per_pair: int | None = None,
) -> PairResults:
    """Return each pair's first failure or, if it has none, `combine` of its consecutive `results`.

    If `results_per_pair` is None, a pair has one result per order.
    """
    remaining = iter(results)
    pair_results: PairResults = []
    for pair in pairs:
        group = list(islice(remaining, results_per_pair or len(pair.orders)))
        failure = next((result for result in group if isinstance(result, VlmFailure)), None)
        responses = [result for result in group if not isinstance(result, VlmFailure)]
        pair_results.append(failure or combine(pair, responses))
    return pair_results


def _choose_by_probability(first_probability: float) -> Choice:
    # Two exactly mirrored orders average to 0.5 only up to rounding error.
    margin = round(first_probability - 0.5, 12)
    return Choice.SKIP if margin == 0 else Choice.FIRST if margin > 0 else Choice.SECOND


def _build_scored_prediction(
    first_probability: float, answers: list[dict[str, Any]], responses: list[ParsedResponse[float]]
) -> VlmPrediction:
    replies, choice = [response.reply for response in responses], _choose_by_probability(first_probability)
    return VlmPrediction(
        choice,
        [
            answer | {"reply": reply.text, "log_probabilities": reply.log_probabilities}
            for answer, reply in zip(answers, replies, strict=True)
        ],
        sum(reply.seconds for reply in replies),
        replies[-1].revision,
        first_probability,
        "even odds" if choice == Choice.SKIP else None,
    )
