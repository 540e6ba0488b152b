from dataclasses import replace

import numpy as np
import pytest
import torch

from pbrl.config import make_config
from pbrl.data.preferences import PreferenceDataset
from pbrl.episodes import Segment, stack_segments
from pbrl.errors import InputError
from pbrl.learners import LEARNERS
from pbrl.reward.evaluation import EvaluationPairs, LabelledSegments, fit_and_score
from pbrl.reward.model_file import load_reward_model, save_reward_model

INPUT_DIM = 12


def make_labelled_segments(seed):
    """Return 60 pairs whose reward is the first observation dimension, which has the largest variance."""
    observations = np.random.default_rng(seed).normal(size=(120, 3, INPUT_DIM)).astype(np.float32)
    observations[..., 0] *= 4
    segments = [
        Segment(steps, steps[:, :0], steps[:, 0], episode=f"{seed}-{i}") for i, steps in enumerate(observations)
    ]
    pairs, returns = np.arange(120).reshape(-1, 2), observations[..., 0].sum(axis=1)
    targets = (returns[::2] > returns[1::2]).astype(float)
    return LabelledSegments(PreferenceDataset.from_arrays(stack_segments(segments), pairs, targets), segments)


def fit_model(input_kind, learner="pebble", test=None, **options):
    config = make_config(None, "quick", {"learner": learner, "reward.max_updates": 30, "reward.offline_fits": 1})
    return fit_and_score(make_labelled_segments(0), config, test, input_kind, **options)


@pytest.fixture
def model_path(tmp_path):
    save_reward_model(fit_model("video").model, path := tmp_path / "reward.pt")
    return path


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_fits_a_video_reward(learner):
    other = make_labelled_segments(1)
    test = EvaluationPairs(other.segments, other.preferences.segment_indices, other.preferences.targets, "labels")
    assert fit_model("video", learner, test).test_accuracy > 0.8


def test_projection_is_fitted_to_training_frames_only():
    other = make_labelled_segments(1)
    shifted = [replace(segment, observations=segment.observations + 100) for segment in other.segments]
    test = EvaluationPairs(shifted, other.preferences.segment_indices, other.preferences.targets, "labels")
    assert np.abs(fit_model("video", test=test).model.projection.mean).max() < 1


def test_video_reward_uses_embeddings_instead_of_observations():
    score = fit_model("video", embed_segments=lambda segments: np.stack([-s.observations[:2, :5] for s in segments]))
    assert score.model.input_dim == 5
    assert score.model.predict(-4 * np.eye(5)[0]) > score.model.predict(4 * np.eye(5)[0])


@pytest.mark.parametrize("input_kind", ["state", "video"])
def test_loaded_model_predicts_the_same_rewards(input_kind, tmp_path):
    model, inputs = fit_model(input_kind).model, np.random.default_rng(2).normal(size=(7, INPUT_DIM))
    save_reward_model(model, tmp_path / "reward.pt")
    loaded = load_reward_model(tmp_path / "reward.pt")
    assert (loaded.input_kind, loaded.input_dim, loaded.predict(inputs).shape) == (input_kind, INPUT_DIM, (7,))
    np.testing.assert_allclose(loaded.predict(inputs), model.predict(inputs), atol=1e-5)
    assert loaded.predict(inputs[:0]).shape == (0,)
    with pytest.raises(InputError, match=f"expects {INPUT_DIM} values"):
        loaded.predict(inputs[:, 1:])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder_id": "other"}, "the encoder 'other'"),
        ({"format_version": 99}, "newer PrefLab"),
        ({"format": None}, "PyTorch file, but not"),
        ({"weights": {}}, "damaged"),
        ({"extra": Segment}, "damaged"),  # Only an unrestricted unpickler loads a class.
    ],
)
def test_incompatible_model_file_is_rejected(model_path, changes, message):
    torch.save(torch.load(model_path) | changes, model_path)
    with pytest.raises(InputError, match=message):
        load_reward_model(model_path)


def test_corrupted_weights_are_detected(model_path):
    data, weights = model_path.read_bytes(), torch.load(model_path)["weights"]["network.bias0"].numpy().tobytes()
    model_path.write_bytes(data.replace(weights, bytes(len(weights))))
    with pytest.raises(InputError, match="checksum"):
        load_reward_model(model_path)


def test_truncated_and_missing_files_are_rejected(model_path):
    model_path.write_bytes(model_path.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged"):
        load_reward_model(model_path)
    with pytest.raises(InputError, match="No such file"):
        load_reward_model(model_path.with_name("missing.pt"))
