"""The prompt protocols, on a fake model that compares numbers in place of clips."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbrl.data.labels import Choice
from pbrl.tasks import find_task
from teachers.vlm.client import CachedModelClient
from teachers.vlm.coordinates import format_coordinate_table
from teachers.vlm.model import ModelReply, VlmFailure
from teachers.vlm.options import PromptProtocol
from teachers.vlm.prompts import DEFAULT_PROMPTS
from teachers.vlm.protocols import PairInput, predict_labels

SCORES = st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), max_size=6)


class FakeModel:
    """Prefers the higher number, adds `bias` to the first one, and fails if the first one is `failing_score`."""

    def __init__(self, bias=0.0, failing_score=None):
        self.bias, self.failing_score, self.received = bias, failing_score, []

    def _compare_scores(self, messages, on_reply):
        for index, message in enumerate(messages):
            self.received.append(text := "".join(message))
            first, second, *_ = *map(int, re.findall(r"<(-?\d)>", text)), 0
            if first == self.failing_score:
                on_reply(index, VlmFailure("Injected failure."))
            else:
                yield index, text, f"<{first}> <{second}>", first + self.bias - second

    def generate_text(self, messages, max_tokens, on_reply):
        for index, text, notes, margin in self._compare_scores(messages, on_reply):
            answer = "Neither" if abs(margin) < 1 else "First" if margin > 0 else "Second"
            on_reply(index, ModelReply(answer if "notes" in text else notes, 1.0, "r"))

    def score_tokens(self, messages, words, on_reply):
        for index, _, _, margin in self._compare_scores(messages, on_reply):
            log_probabilities = {words[0]: -math.log1p(math.exp(-margin)), words[1]: -math.log1p(math.exp(margin))}
            on_reply(index, ModelReply(words[0], 1.0, "r", log_probabilities))


def run_protocol(protocol, scores, model, cache=None, **orders):
    pairs = [PairInput([f"<{first}>"], [f"<{second}>"], **orders) for first, second in scores]
    return predict_labels(
        protocol, pairs, CachedModelClient(model, {} if cache is None else cache, 10), DEFAULT_PROMPTS, "Be high."
    )


def get_true_choices(scores):
    return ["skip" if first == second else "first" if first > second else "second" for first, second in scores]


@given(SCORES, st.sampled_from(PromptProtocol), st.sampled_from([["first"], ["second"], ["first", "second"]]))
def test_unbiased_model_is_correct_in_any_order(scores, protocol, orders):
    results = run_protocol(protocol, scores, FakeModel(), orders=list(map(Choice, orders)))
    assert [result.choice for result in results] == get_true_choices(scores)


@given(SCORES, st.floats(-8, 8), st.sampled_from([PromptProtocol.PAIR, PromptProtocol.EACH]))
def test_token_scoring_cancels_position_bias(scores, bias, protocol):
    assert [result.choice for result in run_protocol(protocol, scores, FakeModel(bias))] == get_true_choices(scores)


def test_pair_protocol_averages_both_orders():
    (result,) = run_protocol(PromptProtocol.PAIR, [(1, 0)], FakeModel(bias=2))
    expected = [1 / (1 + math.exp(-3)), 1 / (1 + math.exp(1))]
    assert [answer["first_probability"] for answer in result.answers] == pytest.approx(expected)
    assert (result.confidence, result.orders_agree) == (pytest.approx(sum(expected) / 2), False)


@pytest.mark.parametrize(("bias", "reason"), [(5, "the orders disagree"), (1, "no difference")])
def test_two_stage_skips_unless_orders_agree(bias, reason):
    (result,) = run_protocol(PromptProtocol.TWO_STAGE, [(1, 0)], FakeModel(bias))
    assert (result.choice, result.skipped_because, len(result.answers)) == ("skip", reason, 2)


@given(SCORES, st.sampled_from(PromptProtocol), st.integers(-3, 3))
def test_failure_is_isolated_and_retried(scores, protocol, failing_score):
    model, cache = FakeModel(failing_score=failing_score), {}
    has_failed = [isinstance(result, VlmFailure) for result in run_protocol(protocol, scores, model, cache)]
    assert has_failed == [failing_score in pair and pair[0] != pair[1] for pair in scores]

    cached, working_model = {text for text in model.received if f"<{failing_score}>" not in text}, FakeModel()
    assert [result.choice for result in run_protocol(protocol, scores, working_model, cache)] == get_true_choices(
        scores
    )
    assert len(set(model.received)) == len(model.received)
    assert cached.isdisjoint(working_model.received)


@pytest.mark.parametrize(("task", "name", "column"), [("soccer", "target xyz", 36), ("walker-walk", "height", 14)])
def test_coordinate_table_names_columns(task, name, column):
    observations = np.arange(find_task(task).make_environment().observation_size, dtype=float)[None]
    names, values = (line.split(" | ") for line in format_coordinate_table(task, observations, [0]).splitlines())
    assert values[names.index(name)].startswith(f"{column}.000")
