"""The learners' losses and label filters, checked against analytically computed values."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pbrl.config import make_config
from pbrl.data.preferences import PreferenceDataset
from pbrl.episodes import SegmentBatch
from pbrl.learners import LEARNERS, LearnerSpec
from pbrl.reward import label_filters
from pbrl.reward.losses import compute_preference_losses, compute_pseudo_label_loss
from pbrl.reward.trainer import RewardTrainer, sample_steps
from pbrl.tasks import find_task

PAPER_CONFIG = make_config(find_task("walker-walk"), "paper")


def make_preferences(*targets):
    segments = SegmentBatch(np.zeros((2, 1, 1)), np.zeros((2, 1, 1)))
    return PreferenceDataset.from_arrays(segments, np.tile([0, 1], (len(targets), 1)), np.array(targets, float))


def test_cross_entropy_handles_ties():
    losses = compute_preference_losses(torch.full((2, 3), log(3)), torch.tensor([1, 0, 0.5]).expand(2, 3))
    assert losses[0].tolist() == pytest.approx([log(4 / 3), log(4), (log(4 / 3) + log(4)) / 2])
    assert label_filters.LabelFilter(PAPER_CONFIG).reduce_losses(losses, None).item() == pytest.approx(log(16 / 3))


def test_pseudo_label_loss_averages_over_all_pairs():
    full_logits = torch.tensor([[log(199), -log(199), log(49), 0.0]])
    assert compute_pseudo_label_loss(torch.full((1, 4), log(3)), full_logits, 0.99).item() == pytest.approx(
        (log(4 / 3) + log(4)) / 4
    )


def test_trend_member_trains_on_previous_members_selection():
    losses = torch.tensor([[1.0, 2, 3], [30, 10, 20], [200, 300, 100]])
    # Each member keeps ceil(0.6 * 3) = 2 pairs: member 1 selects pairs 0 and 1, member 2 1 and 2, member 3 2 and 0.
    loss = label_filters.TrendFilter(PAPER_CONFIG).reduce_losses(losses, None)
    assert loss.item() == (30 + 10) / 2 + (300 + 100) / 2 + (3 + 1) / 2


def test_rime_thresholds_match_expected_values():
    statistics = label_filters.RimeStatistics()
    assert statistics.compute_trust_threshold(60) == pytest.approx(21.42, abs=0.005)
    assert pytest.approx(6.908, abs=0.0005) == label_filters.RimeFilter.FLIP_THRESHOLD
    assert label_filters.RimeStatistics(variance=0, max_loss=2).compute_trust_threshold(60) == pytest.approx(
        0.307, abs=0.0005
    )
    statistics.update(np.array([1.0, 2.0]))
    assert (statistics.mean, statistics.variance, statistics.max_loss) == pytest.approx((0.15, 0.25, 0.2))
    assert statistics.compute_trust_threshold(60) == pytest.approx(-log(0.2) + 0.1 + (3 - 2 / 60) * 0.25)
    statistics.update(np.array([1.15, 1.15]))
    assert statistics.variance == pytest.approx((2 * 0.25 + 0 + 1 * 2 * 2 / 4) / 4)
    assert replace(statistics, epoch_count=500).compute_trust_threshold(60) == pytest.approx(
        -log(0.295) + 0.1475 + 0.375
    )


def test_rime_keeps_drops_and_flips_by_loss():
    rime = label_filters.RimeFilter(PAPER_CONFIG)
    rime.statistics = label_filters.RimeStatistics(variance=0, max_loss=2)
    targets = rime.compute_targets(
        make_preferences(1, 0, 1, 1, 0, 0.5), lambda: np.array([0.9, 0.1, 0.5, 1e-4, 1.0, 1e-4])
    )
    np.testing.assert_array_equal(targets, [1, 0, np.nan, 0, 1, 0.5])
    assert rime.statistics.count == 2


def test_rime_warms_up_learning_rate():
    rime, scales = label_filters.RimeFilter(PAPER_CONFIG), []
    for _ in range(60):
        rime.compute_targets(make_preferences(1), lambda: np.array([0.9]))
        scales.append(rime.get_learning_rate_scale())
    assert (scales[0], scales[25], scales[50], scales[59]) == (0, 0.5, 1, 1)


def test_rime_stops_early_only_after_min_epochs():
    rime = label_filters.RimeFilter(PAPER_CONFIG)
    assert [rime.should_stop(15, 1.0), rime.should_stop(16, 0.98), rime.should_stop(16, 0.99)] == [False, False, True]


def test_down_weighting_drops_highest_noise_ranks():
    scored = replace(
        make_preferences(1, 1, 1, 1), noise_ranks=np.array([0.2, 0.6, 0.8, np.nan]), noise_rates=np.full(4, 0.3)
    )
    masks = [
        ~np.isnan(filter_type(PAPER_CONFIG).compute_targets(scored, lambda: np.full(4, 0.9)))
        for filter_type in (label_filters.DownWeightingFilter, label_filters.KnownRateDownWeightingFilter)
    ]
    assert [mask.tolist() for mask in masks] == [[True, False, False, True], [True, True, False, True]]


@given(st.integers(2, 60), st.booleans(), st.sampled_from([None, 1, 16]))
def test_crops_are_in_range_and_of_equal_length(length, is_cropped, sample_count):
    pairs = torch.zeros(3, 20, 2, dtype=torch.int64)
    positions, weights, _ = torch.broadcast_tensors(
        *sample_steps(pairs, length, is_cropped, sample_count), pairs[..., None]
    )
    assert 0 <= positions.min() <= positions.max() < length
    first, second = weights.sum(-1).unbind(-1)
    torch.testing.assert_close(first, second)
    assert (0.8 if is_cropped else 1) * length - 1e-3 <= first.min() <= first.max() <= length + 1e-3


class KeepNothingFilter(label_filters.LabelFilter):
    def compute_targets(self, preferences, predict_probabilities):
        return np.full(len(preferences), np.nan)


def test_learner_can_use_filter_from_another_module(monkeypatch):
    monkeypatch.setitem(LEARNERS, "custom", LearnerSpec("Drops every label", f"{__name__}:KeepNothingFilter"))
    trainer = RewardTrainer(2, make_config(None, "quick", {"learner": "custom"}), torch.device("cpu"))
    initial_weights = [weight.clone() for weight in trainer.parameters()]
    trainer.fit(make_preferences(1, 0), new_label_count=2)
    torch.testing.assert_close(list(trainer.parameters()), initial_weights)


def test_ties_equalize_predicted_returns():
    torch.manual_seed(0)
    segments = SegmentBatch(np.array([[[1.0]] * 9, [[-1.0]] * 9]), np.zeros((2, 9, 1)))
    trainer = RewardTrainer(
        2, make_config(None, "quick", {"learner": "rime", "reward.offline_fits": 1}), torch.device("cpu")
    )
    logits = []
    for target in (1.0, 0.5):
        trainer.fit_offline(PreferenceDataset.from_arrays(segments, np.array([[0, 1]] * 5), np.full(5, target)))
        logits.append(-trainer.model.predict_returns(trainer.model.to_tensor(segments)).mean(0).diff().item())
    assert logits[0] > 3 > 0.5 > abs(logits[1])
