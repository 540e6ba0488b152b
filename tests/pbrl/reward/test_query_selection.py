import numpy as np
import pytest
import torch

from pbrl.config import QueryStrategy, RewardConfig
from pbrl.data.preferences import PreferenceDataset
from pbrl.episodes import SegmentBatch
from pbrl.reward import query_selection
from pbrl.reward.model import RewardModel


def test_query_scores_match_expected_values():
    probabilities = torch.tensor([[0.0, 0.5], [1.0, 0.5]])
    assert query_selection.compute_disagreement(probabilities).tolist() == [0.5, 0]
    assert query_selection.compute_mean_entropy(probabilities).tolist() == pytest.approx([0, np.log(2)])


def test_k_center_selects_farthest_candidates():
    candidates = torch.tensor([[1.0], [9.0], [10.0], [5.5]])
    assert query_selection.select_k_center(candidates, torch.tensor([[0.0]]), 3) == [2, 3, 0]


def test_design_selection_matches_explicit_inverse():
    generator = torch.Generator().manual_seed(0)
    candidates, labelled = (torch.randn(rows, 4, generator=generator).double() for rows in (30, 3))
    design, expected = candidates.square().mean() * torch.eye(4) + labelled.T @ labelled, []
    for _ in range(6):
        norms = (candidates @ design.inverse() * candidates).sum(1)
        norms[expected] = -1
        expected.append(int(norms.argmax()))
        design += candidates[expected[-1]].outer(candidates[expected[-1]])
    assert query_selection.select_by_design(candidates, labelled, 6) == expected


@pytest.mark.parametrize("strategy", QueryStrategy.__args__)
@pytest.mark.parametrize("has_labels", [False, True])
def test_every_strategy_selects_distinct_candidates(strategy, has_labels):
    rng = np.random.default_rng(0)
    first, second = (SegmentBatch(rng.normal(size=(40, 5, 3)), rng.normal(size=(40, 5, 1))) for _ in range(2))
    labelled = PreferenceDataset.from_arrays(first, np.array([[0, 1], [2, 3]]), np.ones(2)) if has_labels else None
    indices = query_selection.select_queries(
        strategy, 4, first, second, RewardModel(4, RewardConfig(hidden=(8,))), labelled
    )
    assert len(set(indices)) == 4
    assert (indices == [0, 1, 2, 3]) == (strategy == "uniform")
