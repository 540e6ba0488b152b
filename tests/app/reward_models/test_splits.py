"""`fit` on IPL files, which have no episode ids."""

import numpy as np
import pytest

from pbrl.data.splits import split_pairs
from pbrl.episodes import Segment

OPTIONS = ["--learner", "pebble", "--set", "reward.hidden=[4]", "--set", "reward.max_updates=1"]
STEP_COUNT = 4
TRAJECTORY = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)


def write_ipl(path, starts):
    """Write one label for each row of `starts`, (N, 2) offsets into `TRAJECTORY`."""
    steps = TRAJECTORY[np.array(starts)[..., None] + np.arange(STEP_COUNT)]
    arrays = {f"{name}_{side + 1}": steps[:, side] for name in ("obs", "action") for side in (0, 1)}
    np.savez(path, label=np.zeros(len(starts)), **arrays)
    return path


def test_overlapping_segments_stay_on_one_side(preflab, tmp_path):
    # Five clusters of pairs. Within one, three pairs overlap each other; no two segments are equal.
    starts = [(100 * cluster + shift, 100 * cluster + 50 + shift) for cluster in range(5) for shift in range(3)]
    for seed in range(3):
        result = preflab("fit", write_ipl(tmp_path / "labels.npz", starts), "--seed", seed, *OPTIONS)
        assert (result["split"], result["train_labels"], result["test_pairs"]) == ("segments", 12, 3)


def test_inseparable_segments_are_reported_as_a_split_by_pairs(preflab, tmp_path):
    result = preflab("fit", write_ipl(tmp_path / "labels.npz", [(start, start + 20) for start in range(20)]), *OPTIONS)
    assert (result["split"], result["train_labels"], result["test_pairs"]) == ("pairs", 16, 4)


def test_test_pairs_that_overlap_training_segments_are_dropped(preflab, tmp_path):
    training = write_ipl(tmp_path / "training.npz", [(10, 100), (200, 300)])
    test = write_ipl(tmp_path / "test.npz", [(13, 500), (600, 97), (14, 96), (700, 800)])
    result = preflab("fit", training, "--test", test, *OPTIONS)
    assert (result["test_pairs"], result["split"]) == (2, "segments")


@pytest.mark.parametrize("seed", range(3))
def test_segment_that_crosses_into_a_test_episode_is_not_trained_on(seed):
    starts = np.arange(0, 200, 2)
    windows = [TRAJECTORY[start : start + STEP_COUNT] for start in starts]
    segments = [Segment(steps, steps, episode=str(start // 20)) for start, steps in zip(starts, windows, strict=True)]
    segment_indices = np.arange(len(starts)).reshape(-1, 2)
    split = split_pairs(segments, segment_indices, np.random.default_rng(seed))
    offsets = starts[segment_indices[split.is_training]].reshape(-1, 1) - starts[segment_indices[split.is_test]].ravel()
    assert (split.kind, np.abs(offsets).min() >= STEP_COUNT) == ("episodes", True)


def test_one_chain_of_overlapping_segments_is_cut_without_sharing_a_step():
    rng = np.random.default_rng(0)
    segments = [Segment(*[TRAJECTORY[start : start + STEP_COUNT]] * 2) for start in range(200)]
    segment_indices = rng.integers(200, size=(1000, 2))
    split = split_pairs(segments, segment_indices, rng)
    assert (split.kind, split.is_training.sum() > 500, split.is_test.sum() > 20) == ("segments", True, True)
    assert (
        np.abs(segment_indices[split.is_training].reshape(-1, 1) - segment_indices[split.is_test].ravel()).min()
        >= STEP_COUNT
    )
