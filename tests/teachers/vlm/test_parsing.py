import math

import pytest

from pbrl.errors import InputError
from teachers.spec import parse_teacher
from teachers.vlm.model import ModelReply, VlmFailure
from teachers.vlm.options import DEFAULT_MODEL
from teachers.vlm.parsing import parse_choice, parse_log_odds
from teachers.vlm.prompts import check_prompts, fill_prompt


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("First", "first"),
        ("**Second.**", "second"),
        ("The second clip does the task better.", "second"),
        ("The pole leans in the first.\nAnswer: Clip 2", "second"),
        ("<think>\nFirst\n</think>\nNeither", "skip"),
        ("The first clip does better.", "first"),
        ("No difference.", "skip"),
        ("Both", "skip"),
    ],
)
def test_unambiguous_answer_is_parsed(text, choice):
    assert parse_choice(ModelReply(text, 0, None)) == choice


@pytest.mark.parametrize(
    "text",
    ["", " \n", "First, Second.", "First\nSecond", "Not the first", "The first is worse", "First?", "-1", "0", "12"],
)
def test_ambiguous_answer_is_failure(text):
    assert isinstance(parse_choice(ModelReply(text, 0, None)), VlmFailure)


@pytest.mark.parametrize("log_probabilities", [{"Yes": -6.0, "No": -9.0}, {"Yes": math.nan, "No": -0.1}])
def test_improbable_or_nan_answer_is_failure(log_probabilities):
    assert isinstance(parse_log_odds(ModelReply("The", 0, None, log_probabilities)), VlmFailure)


def test_vlm_spec_name_is_canonical():
    assert parse_teacher("vlm").name == f"vlm:{DEFAULT_MODEL}"
    assert parse_teacher("vlm:qwen2.5vl:72b, frames=4 ,endpoint=lab").name == "vlm:qwen2.5vl:72b,endpoint=lab,frames=4"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("vlm:", "name after the colon"),
        ("vlm:a/b,frame=2", "Did you mean frames"),
        ("vlm:a/b,frames=0", "frames"),
        ("vlm:a/b,protocol=quick", "two-stage"),
        ("vlm:a/b,endpoint=lab,revision=main", "cannot be combined with endpoint"),
    ],
)
def test_invalid_options_are_rejected(spec, message):
    with pytest.raises(InputError, match=message):
        parse_teacher(spec)


@pytest.mark.parametrize("prompts", [{"each": "$gaol"}, {"decide": "Which?"}, {"pair": " "}, {"other": "x"}])
def test_invalid_prompts_are_rejected(prompts):
    with pytest.raises(InputError, match="prompt"):
        check_prompts(prompts)


def test_substituted_values_are_not_expanded():
    assert fill_prompt("{a} $5 $goal $notes", goal="$notes", notes="$goal") == "{a} $5 $notes $goal"
