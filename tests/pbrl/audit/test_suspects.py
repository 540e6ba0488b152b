import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from pbrl.audit.predictions import add_out_of_fold_predictions
from pbrl.audit.summary import audit_labels
from pbrl.data.label_table import encode_votes
from pbrl.noise.model import fit_noise_model, rank_features
from tests.support.synthetic_labels import (
    drop_returns,
    flip_labels,
    inject_noise,
    make_labelled_segments,
    make_oracle_labels,
    replace_returns_with_predictions,
)


@pytest.mark.parametrize(("kind", "max_error_ratio"), [("uniform", 1.05), ("distance", 0.5), ("magnitude", 0.5)])
def test_suspects_outperform_predictions_alone(kind, max_error_ratio):
    clean_table = make_oracle_labels(3000)
    table = replace_returns_with_predictions(inject_noise(clean_table, kind))
    is_flipped = table["choice"] != clean_table["choice"]
    suspects = audit_labels(table).suspects
    baseline_precision = average_precision_score(is_flipped, -table["predicted_first"] * encode_votes(table))
    assert 1 - average_precision_score(is_flipped, suspects.log_odds) < max_error_ratio * (1 - baseline_precision)
    assert is_flipped[suspects.drop_suspects(table).index].mean() < is_flipped.mean() * 0.6
    assert suspects.rank_labels(table)["chance_wrong"].is_monotonic_decreasing


def test_noise_model_selects_feature_only_for_threshold_noise():
    rng = np.random.default_rng(0)
    ranks = rank_features(rng.random((2000, 2)))
    evidence = np.abs(rng.standard_normal((2000, 1))) + 0.3 * rng.standard_normal((2000, 1))
    is_reversed = ranks[:, 1] > 0.25
    model = fit_noise_model(np.where(is_reversed[:, None], -evidence, evidence), ranks)
    assert np.mean((model.predict_flip_probabilities(ranks) > 0.5) == is_reversed) > 0.99
    model = fit_noise_model(np.where(rng.random((2000, 1)) < 0.2, -evidence, evidence), ranks)
    assert model.predict_flip_probabilities(ranks) == pytest.approx(0.2, abs=0.05)
    assert not model.weights.any()


def test_suspects_ignore_true_returns():
    table = inject_noise(make_oracle_labels(), "distance")
    assert audit_labels(table).suspects.evidence == []
    without_returns = replace_returns_with_predictions(table)
    with_returns = without_returns.join(table[["return_first", "return_second"]])
    np.testing.assert_array_equal(
        audit_labels(without_returns).suspects.log_odds, audit_labels(with_returns).suspects.log_odds
    )


def test_uninformative_predictions_flag_no_labels():
    table = replace_returns_with_predictions(make_oracle_labels()).assign(
        predicted_first=np.random.default_rng(9).normal(size=1000)
    )
    assert audit_labels(table).suspects.count == 0


def test_consensus_detects_flipped_labels():
    clean_table = drop_returns(make_oracle_labels(300))
    teacher_tables = [
        inject_noise(clean_table, "uniform", rate=0.1, seed=seed).assign(teacher=seed) for seed in range(5)
    ]
    table = pd.concat(teacher_tables)
    is_flipped = table["choice"] != clean_table["choice"][table.index]
    assert average_precision_score(is_flipped, np.nan_to_num(audit_labels(table).suspects.log_odds)) > 0.85


def test_reference_teacher_is_not_ranked():
    clean_table = drop_returns(make_oracle_labels(300))
    table = pd.concat([inject_noise(clean_table, "uniform"), clean_table.assign(teacher="expert")], ignore_index=True)
    ranked = audit_labels(table, "expert").suspects.rank_labels(table)
    assert set(ranked["teacher"]) == {"ada"}


def compute_accuracy(predicted):
    return np.mean(np.sign(predicted["predicted_first"] - predicted["predicted_second"]) == encode_votes(predicted))


def test_predictions_hold_out_both_orders_of_pair():
    table, segments = make_labelled_segments(400)
    assert compute_accuracy(add_out_of_fold_predictions(table, segments.items())) > 0.9

    # A model with this many features could memorize most of these random labels.
    random_labels = flip_labels(table, np.random.default_rng(0).random(len(table)) < 0.5)
    swapped = random_labels.rename(columns={"segment_first": "segment_second", "segment_second": "segment_first"})
    predicted = add_out_of_fold_predictions(
        pd.concat([random_labels, flip_labels(swapped, True)], ignore_index=True), segments.items()
    )
    assert compute_accuracy(predicted) < 0.57
    np.testing.assert_array_equal(
        predicted["predicted_first"][: len(table)], predicted["predicted_second"][len(table) :]
    )


def test_unfitted_pairs_are_predicted_on_same_scale():
    table, segments = make_labelled_segments(400)
    is_skipped = table.index % 2 == 0
    predicted = add_out_of_fold_predictions(
        table.assign(choice=table["choice"].mask(is_skipped, "skip")), segments.items()
    )
    assert compute_accuracy(predicted.assign(choice=table["choice"])[is_skipped]) > 0.85
    assert predicted["margin"][is_skipped].mean() == pytest.approx(predicted["margin"][~is_skipped].mean(), rel=0.25)


def test_cleaning_removes_reversed_region():
    clean_table, segments = make_labelled_segments(600)
    clean_table["feature_glare"] = np.random.default_rng(1).random(len(clean_table))
    is_flipped = clean_table["feature_glare"] > 0.7
    table = add_out_of_fold_predictions(flip_labels(clean_table, is_flipped), segments.items())
    kept_rows = audit_labels(table).suspects.drop_suspects(table).index
    assert is_flipped[kept_rows].mean() < 0.02
    assert len(kept_rows) > 0.95 * (~is_flipped).sum()


def test_only_missing_or_in_sample_margins_are_replaced():
    table, segments = make_labelled_segments(60)
    table = table.assign(margin=[9.0, 9.0, np.nan] * 20, margin_model=["run", "in-sample", None] * 20)
    filled = add_out_of_fold_predictions(table, segments.items())[:3]
    assert filled["margin_model"].tolist() == ["run", "out-of-fold", "out-of-fold"]
    assert (filled["margin"] == 9).tolist() == [True, False, False]


def test_opposite_labels_are_never_both_flagged():
    distance = np.linspace(0, 1, 600)
    accurate = pd.DataFrame({"pair": range(600), "teacher": "accurate", "choice": "first", "distance": distance})
    noisy = accurate.assign(teacher="noisy", choice=np.where(distance < 0.3, "second", "first"))
    log_odds = audit_labels(pd.concat([accurate, noisy], ignore_index=True)).suspects.log_odds.reshape(2, -1)
    assert np.isfinite(log_odds).all()
    assert not (log_odds > 0).all(axis=0).any()


def test_cleaning_keeps_both_labels_of_two_teacher_conflict():
    rng = np.random.default_rng(0)
    one = pd.DataFrame({"pair": range(600), "teacher": "one", "choice": "first", "distance": rng.random(600)})
    is_disputed = rng.random(600) < 0.6 * one["distance"]
    other = one.assign(teacher="other", choice=np.where(is_disputed, "second", "first"))
    table = pd.concat([one, other.sample(frac=1, random_state=0)], ignore_index=True)
    suspects = audit_labels(table).suspects
    assert len(suspects.drop_suspects(table)) == 1200
    assert suspects.rank_labels(table)["chance_wrong"].max() == 0.5
