"""Error rates binned by a feature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Booleans, Floats
from pbrl.stats.intervals import ProportionEstimate
from pbrl.stats.ranks import assign_quantile_bins

RETURN_GAP = "return_gap"


@dataclass(frozen=True)
class CurvePoint:
    feature: float
    """The median feature value of the pairs in this bin."""
    error: ProportionEstimate


def compute_error_curve(
    values: Floats,
    estimate_error_rate: Callable[[Booleans], ProportionEstimate | None],
    max_bin_count: int,
    min_bin_size: int,
) -> list[CurvePoint]:
    """Return the error rate in equal-frequency bins of `values`, or [] if fewer than two bins have one.

    `values` has one entry per pair, and NaN is in no bin. `estimate_error_rate` takes a mask of those pairs.
    """
    is_present, bins = ~np.isnan(values), np.full(len(values), -1)
    bin_count = min(max_bin_count, int(is_present.sum()) // min_bin_size)
    bins[is_present] = assign_quantile_bins(values[is_present], bin_count)
    masks = (bins == index for index in np.unique(bins[is_present]))
    points = [CurvePoint(float(np.median(values[mask])), rate) for mask in masks if (rate := estimate_error_rate(mask))]
    return points if len(points) > 1 else []
