import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbrl.config import make_config
from pbrl.tasks import find_task
from pbrl.training.query_schedule import QueryCounts, compute_label_allowance, count_due_queries, should_pause_training

PAPER_CONFIG = make_config(find_task("walker-walk"), "paper")


def test_paper_preset_allows_100_labels_per_session():
    steps = (9999, 10_000, 29_999, 30_000, 189_999, 190_000, 900_000)
    assert [compute_label_allowance(PAPER_CONFIG, step, is_async=False) for step in steps] == [
        0,
        100,
        100,
        200,
        900,
        1000,
        1000,
    ]


@given(st.integers(1000, 10**6), st.integers(1, 5000), st.booleans())
def test_quick_preset_spends_exactly_the_label_budget(steps, labels, is_async):
    config = make_config(find_task("walker-walk"), "quick", {"steps": steps, "feedback.labels": labels})
    assert compute_label_allowance(config, int(0.8 * steps) + 1, is_async=False) == labels
    assert count_due_queries(config, steps, is_async, QueryCounts(labels - 1, 1)) == 0


def test_async_teacher_is_refilled_to_open_pairs():
    assert [count_due_queries(PAPER_CONFIG, 1000, True, QueryCounts(3, pending)) for pending in (0, 4, 6)] == [6, 2, 0]


@pytest.mark.parametrize(
    ("step", "last_label_step", "is_trained", "pending_count", "expected"),
    [
        (9999, 0, False, 6, False),
        (10_000, 0, False, 6, True),
        (39_999, 20_000, True, 6, False),
        (40_000, 20_000, True, 6, True),
        (900_000, 20_000, True, 0, False),
    ],
)
def test_training_pauses_only_for_overdue_labels(step, last_label_step, is_trained, pending_count, expected):
    assert expected == should_pause_training(
        PAPER_CONFIG,
        step=step,
        last_label_step=last_label_step,
        is_reward_model_trained=is_trained,
        pending_count=pending_count,
    )
