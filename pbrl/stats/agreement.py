"""Inter-rater agreement coefficients for nominal categories."""

import numpy as np

from pbrl.arrays import Floats


def compute_cohen_kappa(confusion: Floats) -> tuple[Floats, Floats]:
    """Return the observed agreement and Cohen's kappa of confusion matrices with shape (N, categories, categories).

    Kappa is NaN where both raters always give the same single category.
    """
    joint = confusion / confusion.sum(axis=(1, 2), keepdims=True)
    observed, expected = joint.trace(axis1=1, axis2=2), np.sum(joint.sum(axis=1) * joint.sum(axis=2), axis=1)
    return observed, (observed - expected) / np.where(expected < 1, 1 - expected, np.nan)


def compute_krippendorff_alpha(counts: Floats) -> float | None:
    """Return Krippendorff's alpha from rating counts with shape (categories, items).

    Only items with at least two ratings count. Return None if their ratings use fewer than two categories.
    """
    counts = counts[:, counts.sum(axis=0) > 1]
    item_totals, category_totals = counts.sum(axis=0), counts.sum(axis=1)
    if np.count_nonzero(category_totals) < 2:
        return None
    observed = np.sum((item_totals**2 - np.sum(counts**2, axis=0)) / (item_totals - 1))
    expected = (category_totals.sum() ** 2 - np.sum(category_totals**2)) / (category_totals.sum() - 1)
    return float(1 - observed / expected)
