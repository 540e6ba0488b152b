"""Label errors aggregated by pair."""

from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.stats.intervals import ProportionEstimate, estimate_proportion


@dataclass(frozen=True)
class PairErrors:
    """One entry per pair. Labels of one pair are not independent, so intervals and tests use pairs as their unit."""

    error_counts: Floats
    label_counts: Integers
    columns: dict[str, Floats]
    """The mean per pair of each column that is not all NaN."""

    @classmethod
    def from_labels(cls, pair_indices: Integers, errors: Floats, columns: dict[str, Floats]) -> "PairErrors":
        """Aggregate arrays with one entry per label. `errors` is 1 for an error and 0 otherwise."""
        _, groups, label_counts = np.unique(pair_indices, return_inverse=True, return_counts=True)
        means = {
            name: _average_groups(groups, values) for name, values in columns.items() if not np.isnan(values).all()
        }
        return cls(np.bincount(groups, errors).astype(float), label_counts, means)

    @property
    def error_rates(self) -> Floats:
        return self.error_counts / self.label_counts

    def estimate_error_rate(self, rows: Booleans | slice = slice(None)) -> ProportionEstimate:
        return estimate_proportion(self.error_counts[rows], self.label_counts[rows])

    def __len__(self) -> int:
        return len(self.error_counts)

    def __getitem__(self, rows: Integers) -> "PairErrors":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return PairErrors(self.error_counts[rows], self.label_counts[rows], columns)


def _average_groups(groups: Integers, values: Floats) -> Floats:
    """Return each group's mean, ignoring NaN."""
    is_present = ~np.isnan(values)
    # Average the offsets from one member: rounding in a direct mean of equal values would break rank ties.
    origins = np.zeros(groups.max() + 1)
    origins[groups[is_present]] = values[is_present]
    offsets = np.where(is_present, values - origins[groups], 0)
    with np.errstate(invalid="ignore"):
        return origins + np.bincount(groups, offsets) / np.bincount(groups, is_present)
