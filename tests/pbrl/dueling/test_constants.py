import math

import numpy as np
import pytest

from pbrl.dueling.algorithms.constants import TheoryBounds, compute_alpha, compute_beta, compute_kappa, compute_xi
from pbrl.dueling.mdps.tabular import MdpStructure
from pbrl.errors import InputError


def make_unit_structure(weight_bound=1.0):
    """Return a structure with B = 1 and d = 4, with two steps, three states and two actions."""
    features = np.full((1, 3, 2, 4), 0.25)
    return MdpStructure(2, np.array([1.0, 0, 0]), np.zeros((1, 3, 2), dtype=int), features, weight_bound)


def test_constants_match_worked_example():
    structure, kappa = make_unit_structure(), compute_kappa(1.0)
    beta, alpha = compute_beta(structure, 1000, ridge=1 / kappa, design_ridge=1), compute_alpha(structure, 1000)
    assert kappa == pytest.approx(5.086, abs=5e-4)
    assert beta == pytest.approx(7.314, abs=5e-4)
    assert alpha == pytest.approx(167.36, abs=5e-3)
    assert 2 * kappa * beta + alpha == pytest.approx(241.75, abs=1e-2)


def test_theory_width_uses_doubled_bound_and_proof_factor():
    bounds = TheoryBounds(make_unit_structure(), policy_count=10)
    assert bounds.kappa == pytest.approx(9.5244, abs=1e-4)
    assert bounds.kappa * bounds.ridge == pytest.approx(1)
    width = 4 * 9.5244 * (9.5244**-0.5 + math.sqrt(math.log(20) + 8 * math.log(251))) + 167.36
    assert bounds.compute_width(1000) == pytest.approx(width, rel=1e-4)
    assert bounds.compute_width_with_model_error(1000, 9.0) == pytest.approx(2**0.5 * width + 0.001 + 6, rel=1e-4)


def test_bonus_is_capped_at_low_visit_counts():
    log_terms = 2 * math.log(6) + math.log(6 * math.log(10_000) / 0.05)
    bonuses = compute_xi(make_unit_structure(), np.array([0.0, 1, 2, 10_000]), math.log(0.05))
    assert bonuses == pytest.approx([4, 4, 4, 8 * math.sqrt(log_terms / 10_000)])


def test_bonus_rows_use_separate_failure_probabilities():
    structure, counts, round_count = make_unit_structure(), np.array([1e6]), 10
    mesh = 1 / (round_count**2 + 4 * round_count**3)
    deltas = [0.05 / 20, 0.05, 0.05 / (5 / mesh) ** 4 / (8 * round_count**3 * 10)]
    expected = np.array([compute_xi(structure, counts, math.log(delta)) for delta in deltas])
    assert TheoryBounds(structure, policy_count=10).compute_step_bonuses(counts, round_count) == pytest.approx(expected)


def test_overflowing_constants_are_rejected():
    with pytest.raises(InputError, match="overflow"):
        TheoryBounds(make_unit_structure(weight_bound=1000), policy_count=10)
