"""Fitted probabilities as functions of covariates, in a form that can be stored and applied to new pairs."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from pbrl.arrays import Floats
from pbrl.stats.ranks import compute_mid_ranks

SIGMOID_SLOPE = 20.0
"""Multiplies the sigmoid's input, so that its weights have the same scale as a noise model's other parameters."""


def interpolate_levels(levels: tuple[float, float], inputs: Floats) -> Floats:
    """Return a sigmoid of `inputs` that goes from `levels[0]` at -inf to `levels[1]` at +inf."""
    return levels[0] + (levels[1] - levels[0]) * (1 + np.tanh(SIGMOID_SLOPE * inputs / 2)) / 2


class CovariateTerm(BaseModel, frozen=True):
    """One term of a `ProbabilityCurve`: `weight` times the centered rank of a covariate."""

    cue: str
    """The name of the covariate. `cue` and `drivers` are stored JSON keys."""
    weight: float
    quantiles: tuple[float, ...]
    """Evenly spaced quantiles of the covariate over the fitted labels. Empty if it is ranked within each session."""

    def compute_ranks(self, values: Floats) -> Floats:
        """Return centered ranks in [-0.5, 0.5], with 0 for NaN."""
        ranks = compute_mid_ranks(values)
        if self.quantiles:
            distinct, first = np.unique(self.quantiles, return_index=True)
            last = np.append(first[1:], len(self.quantiles)) - 1  # Equal quantiles get their mid-rank.
            ranks = np.interp(values, distinct, (first + last) / 2 / (len(self.quantiles) - 1))
        return np.where(np.isnan(values), 0, ranks - 0.5)


class ProbabilityCurve(BaseModel, frozen=True):
    """A probability between two `levels`: a sigmoid of `offset` plus the sum of the terms in `drivers`."""

    levels: tuple[float, float]
    offset: float
    drivers: tuple[CovariateTerm, ...]
    """Empty if the probability is constant."""

    def predict_probabilities(self, covariates: Mapping[str, Floats], pair_count: int) -> Floats:
        """Return one probability per pair.

        Terms that are missing from `covariates`, such as the response time of an unlabelled pair, are omitted.
        """
        available = [term for term in self.drivers if term.cue in covariates]
        contributions = [term.weight * term.compute_ranks(covariates[term.cue]) for term in available]
        return interpolate_levels(self.levels, sum(contributions, np.full(pair_count, self.offset)))

    def compute_partial_dependence(self, term: CovariateTerm, centered_ranks: Floats) -> Floats:
        """Return the probability at `centered_ranks` of `term`, averaged over the other terms as if independent."""
        grids = np.meshgrid(*(other.weight * centered_ranks for other in self.drivers if other is not term))
        offsets = np.ravel(sum(grids, np.asarray(self.offset)))
        return interpolate_levels(self.levels, term.weight * centered_ranks[:, None] + offsets).mean(axis=1)


class TeacherProfile(BaseModel, frozen=True):
    """A teacher's P(skip), P(tie | no skip) and P(error | decisive label)."""

    skip: ProbabilityCurve
    tie: ProbabilityCurve
    error: ProbabilityCurve
