import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

from pbrl.audit.summary import audit_labels
from pbrl.data.labels import Choice
from pbrl.errors import InputError
from tests.support.synthetic_labels import flip_labels, inject_noise, make_oracle_labels

CHOICE_BY_SYMBOL = {"1": "first", "2": "second", "=": "tie", "?": "skip"}


def make_table(**symbols_by_teacher):
    """Build a label table from one character per pair: 1, 2, = for a tie, ? for a skip and . for no label."""
    rows = [
        (pair, teacher, CHOICE_BY_SYMBOL[symbol])
        for teacher, symbols in symbols_by_teacher.items()
        for pair, symbol in enumerate(symbols)
        if symbol != "."
    ]
    return pd.DataFrame(rows, columns=["pair", "teacher", "choice"])


def test_errors_count_only_decisive_comparisons():
    table = make_table(ada="1122=?1").assign(return_first=[1, 0, 0, 0, 1, 1, 0.5], return_second=0.5)
    ada = audit_labels(table).teachers["ada"]
    assert (ada.first, ada.second, ada.ties, ada.skips, ada.compared, ada.errors) == (3, 2, 1, 1, 4, 1)
    wilson = binomtest(1, 4).proportion_ci(method="wilson")
    assert (ada.error_rate.low, ada.error_rate.high) == pytest.approx((wilson.low, wilson.high))


def test_repeated_labels_do_not_narrow_interval():
    table = inject_noise(make_oracle_labels(200), "uniform")
    original, tripled = (audit_labels(pd.concat([table] * copies)).teachers["ada"].error_rate for copies in (1, 3))
    assert (tripled.low, tripled.high, tripled.count) == pytest.approx((original.low, original.high, 600))


def test_consensus_excludes_own_labels_and_can_tie():
    audit = audit_labels(make_table(ada="1111", bob="221=", cy="21.=", di=".2.2"))
    ada = audit.teachers["ada"]
    assert (ada.reference, ada.compared, ada.errors) == ("consensus", 3, 2)


def test_kappa_and_alpha_match_reference_values():
    table = make_table(ada="1122=1212=?", bob="1121=2212=1")
    audit = audit_labels(table)
    (agreement,) = audit.agreement
    assert (agreement.a, agreement.b, agreement.pairs) == ("ada", "bob", 10)
    assert agreement.kappa == pytest.approx(cohen_kappa_score(list("1122=1212="), list("1121=2212=")))
    # 20 labels with category totals 8, 8 and 4, and two pairs that disagree: 1 - 19 * 4 / (400 - 144).
    assert audit.alpha == pytest.approx(0.703125)


def test_agreement_uses_latest_label():
    table = pd.concat([make_table(ada="12", bob="12"), make_table(ada="21")])
    assert audit_labels(table).agreement[0].agreed == 0
    newest_first = table.assign(created_at=pd.to_datetime(["2026-03-02"] * 4 + ["2026-03-01"] * 2))
    assert audit_labels(newest_first).agreement[0].agreed == 1


def test_pair_names_are_scoped_to_pair_set():
    audit = audit_labels(make_table(ada="12", bob="21").assign(pair_set=["x", "x", "y", "y"]))
    assert (audit.pairs, audit.agreement) == (4, [])


def test_self_consistency_counts_repeated_pairs():
    table = pd.concat([make_table(ada="1122"), make_table(ada="122?")])
    consistency = audit_labels(table).teachers["ada"].self_consistency
    assert (consistency.count, consistency.value) == (3, pytest.approx(2 / 3))


def test_side_bias_uses_displayed_side():
    table = make_oracle_labels(400).assign(first_shown_on=["left", "right"] * 200)
    assert audit_labels(table).teachers["ada"].side_bias.p_value > 0.01
    table.loc[:199, "choice"] = ["first", "second"] * 100
    bias = audit_labels(table).teachers["ada"].side_bias
    assert (bias.side, bias.chosen.value) == ("left", pytest.approx(0.75, abs=0.05))
    assert bias.p_value < 1e-6


def test_side_bias_ignores_unbalanced_true_returns():
    table = make_oracle_labels(2000)
    table = table[(table["choice"] == "first") | (table.index % 5 == 0)]
    unbiased = audit_labels(inject_noise(table, "uniform")).teachers["ada"].side_bias
    biased = audit_labels(flip_labels(table, (table["choice"] == "second") & (table.index % 2 == 0)))
    assert unbiased.chosen.value > 0.65
    assert not unbiased.is_significant
    assert biased.teachers["ada"].side_bias.is_significant


def test_error_curve_follows_injected_noise():
    curve = audit_labels(inject_noise(make_oracle_labels(), "distance")).teachers["ada"].curves["distance"]
    assert [point.error.value for point in curve] == [1, 1] + [0] * 8
    assert [point.feature for point in curve] == sorted(point.feature for point in curve)


def test_problems_name_affected_pairs():
    table = flip_labels(make_oracle_labels(40), np.ones(40, bool))
    table = table.assign(segment_first=table.index, segment_second=table.index + 100, feature_crosses_episodes=0)
    table.loc[0, "feature_crosses_episodes"] = 1
    table.loc[1, "segment_second"] = 1
    table.loc[3, ["segment_first", "segment_second"]] = [102, 2]
    table.loc[4, "distance"] = np.nan
    swapped = table.loc[[6]].assign(teacher="bob", return_first=-table.loc[6, "return_first"])
    problems = audit_labels(pd.concat([table, table.loc[[5]], swapped])).problems
    assert {problem.kind: problem.examples for problem in problems} == {
        "worse_than_chance": ["ada"],
        "crosses_episodes": ["p0"],
        "self_pair": ["p1"],
        "duplicate_pair": ["p3"],
        "missing_feature": ["p4"],
        "duplicate_label": ["p5"],
        "inconsistent_pair": ["p6"],
    }
    assert audit_labels(make_oracle_labels(40)).problems == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_table(ada="1").drop(columns="pair"), "no 'pair' column"),
        (make_table(ada="12").assign(choice=[0, 1]), "Row 0: choice is '0'"),
        (make_table(ada="12").assign(distance=["1", "far"]), "Row 1: distance is 'far'"),
        (make_table(), "no labels"),
        (make_table(ada="1").assign(**{f"feature_{index}": 0 for index in range(51)}), "50 features"),
    ],
)
def test_invalid_table_raises_input_error(table, message):
    with pytest.raises(InputError, match=message):
        audit_labels(table)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 5),
            st.sampled_from("ab"),
            st.sampled_from([choice.value for choice in Choice]),
            *[st.sampled_from([0.0, 1.0, np.nan])] * 3,
        ),
        min_size=1,
    )
)
def test_error_counts_are_invariant_to_swapping_segments(rows):
    table = pd.DataFrame(rows, columns=["pair", "teacher", "choice", "return_first", "return_second", "margin"])
    swapped = flip_labels(table, np.ones(len(table), bool)).rename(
        columns={"return_first": "return_second", "return_second": "return_first"}
    )
    audit, swapped_audit = audit_labels(table), audit_labels(swapped)
    assert sum(teacher.labels for teacher in audit.teachers.values()) == len(table)
    for name, teacher in audit.teachers.items():
        assert (teacher.errors, teacher.compared) == (
            swapped_audit.teachers[name].errors,
            swapped_audit.teachers[name].compared,
        )
        assert teacher.verdict.feature_dependent is None
