import numpy as np
import pandas as pd
import pytest

from pbrl.audit.summary import audit_labels
from tests.support.synthetic_labels import (
    drop_returns,
    flip_labels,
    inject_noise,
    make_oracle_labels,
    replace_returns_with_predictions,
)


def audit_ada(table, reference=None):
    return audit_labels(table, reference).teachers["ada"]


@pytest.mark.parametrize("mode", ["rank", "bernoulli"])
@pytest.mark.parametrize(("kind", "direction"), [("distance", "low"), ("magnitude", "high"), ("margin", "low")])
def test_injected_feature_is_only_driver_among_correlated_features(kind, direction, mode):
    teacher = audit_ada(inject_noise(make_oracle_labels(), kind, mode))
    assert teacher.verdict.feature_dependent is True
    assert teacher.verdict.drivers == [kind]
    assert teacher.verdict.effects[kind].direction == direction
    assert (teacher.resembles.kind, teacher.resembles.flips) == (kind, mode)


@pytest.mark.parametrize("kind", ["uniform", "stochastic"])
@pytest.mark.parametrize("copies", [1, 5])
def test_feature_independent_noise_has_no_drivers(kind, copies):
    tables = [pd.concat([inject_noise(make_oracle_labels(500, seed), kind, seed=seed)] * copies) for seed in range(25)]
    teachers = [audit_ada(table) for table in tables]
    assert sum(teacher.verdict.feature_dependent is False for teacher in teachers) >= 22
    assert sum(teacher.resembles.kind == kind for teacher in teachers) >= 21


def test_return_gap_effect_is_not_feature_dependence():
    table = make_oracle_labels(3000)
    gaps = table["return_first"].abs()
    verdict = audit_ada(flip_labels(table, gaps < gaps.quantile(0.2)).assign(feature_gap_again=gaps**2)).verdict
    assert (verdict.close_calls, verdict.feature_dependent) == (True, False)
    assert "feature_gap_again" not in verdict.tested


def test_drivers_are_ordered_by_effect_size():
    table = make_oracle_labels(2000).assign(feature_blur=np.random.default_rng(1).random(2000))
    is_blurred, is_distant = table["feature_blur"] > 0.8, table["distance"] > table["distance"].quantile(0.95)
    assert audit_ada(flip_labels(table, is_blurred | is_distant)).verdict.drivers == ["feature_blur", "distance"]


def test_feature_with_missing_values_is_tested():
    table = inject_noise(make_oracle_labels(), "magnitude")
    table.loc[::2, "magnitude"] = np.nan
    table["distance"] = np.inf
    verdict = audit_ada(table).verdict
    assert verdict.drivers[0] == "magnitude"
    assert verdict.tested == ["magnitude", "margin"]


def test_too_few_labels_is_inconclusive():
    teacher = audit_ada(inject_noise(make_oracle_labels(120), "uniform"))
    assert (teacher.verdict.feature_dependent, teacher.verdict.reason) == (None, "too_few_labels")
    assert teacher.resembles is None


def test_in_sample_margin_is_ignored():
    clean_table = make_oracle_labels()
    table = inject_noise(clean_table, "uniform")
    table["margin"] *= np.where(table["choice"] == clean_table["choice"], 1, 0.3)
    assert audit_ada(table).verdict.drivers[0] == "margin"
    assert audit_ada(table.assign(margin_model="in-sample")).verdict.feature_dependent is False


@pytest.mark.parametrize("reference", [None, "bob"])
def test_noisy_reference_is_inconclusive(reference):
    clean_table = make_oracle_labels()
    table = pd.concat(
        [inject_noise(clean_table, "uniform"), inject_noise(clean_table, "distance").assign(teacher="bob")]
    )
    verdict = audit_ada(drop_returns(table), reference).verdict
    assert (verdict.feature_dependent, verdict.drivers, verdict.leads[0]) == (None, [], "distance")


def test_oracle_reference_is_conclusive():
    clean_table = make_oracle_labels()
    teacher = audit_ada(
        pd.concat([inject_noise(clean_table, "distance"), clean_table.assign(teacher="oracle")]), "oracle"
    )
    assert (teacher.reference, teacher.verdict.drivers) == ("teacher", ["distance"])


def test_reward_model_reference_gives_unconfirmed_effects():
    teacher = audit_ada(replace_returns_with_predictions(inject_noise(make_oracle_labels(), "magnitude")))
    assert (teacher.reference, teacher.verdict.leads[0]) == ("reward_model", "magnitude")


def test_drift_and_fatigue_are_distinguished():
    table = make_oracle_labels(2000)
    day, minute = np.divmod(np.arange(2000), 100)
    table["created_at"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(day * 1440 + minute, "min")
    draws = np.random.default_rng(3).random(2000)
    with_fatigue, with_drift = (
        audit_ada(flip_labels(table, draws < 0.4 * elapsed / elapsed.max())).verdict for elapsed in (minute, day)
    )
    assert (with_fatigue.fatigue, with_fatigue.drift) == (True, "none")
    assert (with_drift.fatigue, with_drift.drift) == (False, "rising")
