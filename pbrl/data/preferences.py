"""The preference data set that learners train on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.episodes import SegmentBatch


@dataclass(frozen=True)
class PreferenceDataset:
    """N labels, excluding skips. It has no field for true rewards."""

    segments: SegmentBatch
    """The distinct segments of all pairs."""
    segment_indices: Integers
    """The indices in `segments` of each pair's first and second segment, shape (N, 2)."""
    targets: Floats
    """1 if the first segment is preferred, 0 if the second is, and 0.5 for a tie."""
    label_ids: Integers
    teacher_ids: Integers
    is_human: Booleans
    asked_steps: Floats
    """The training step at which each pair was queried, or NaN outside a run."""
    features: Mapping[str, Floats]
    """Pair features and label metadata such as response time, each of shape (N,). Unknown values are NaN."""
    noise_ranks: Floats
    """The rank in [0, 1] of each pair's noise score within its query session, or NaN if the teacher has no score.
    Only the down-weighting learners, which are given the noise by definition, may read this and `noise_rates`."""
    noise_rates: Floats
    """The fraction of labels that the simulated teacher flips, or NaN."""

    def __len__(self) -> int:
        return len(self.targets)

    def select_subset(self, rows: Integers | Booleans) -> "PreferenceDataset":
        """Return the labels at `rows`, with only the segments that they refer to."""
        used_indices, segment_indices = np.unique(self.segment_indices[rows], return_inverse=True)
        return PreferenceDataset(
            self.segments[used_indices],
            segment_indices.reshape(-1, 2),
            self.targets[rows],
            self.label_ids[rows],
            self.teacher_ids[rows],
            self.is_human[rows],
            self.asked_steps[rows],
            {name: values[rows] for name, values in self.features.items()},
            self.noise_ranks[rows],
            self.noise_rates[rows],
        )

    @classmethod
    def from_arrays(cls, segments: SegmentBatch, segment_indices: Integers, targets: Floats) -> "PreferenceDataset":
        """Return a data set with one non-human teacher and no features."""
        label_ids, unknown = np.arange(len(targets)), np.full(len(targets), np.nan)
        teacher_ids, is_human = np.zeros_like(label_ids), np.zeros_like(label_ids, bool)
        return cls(segments, segment_indices, targets, label_ids, teacher_ids, is_human, unknown, {}, unknown, unknown)
