import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pbrl.errors import InputError
from pbrl.video.projection import PROJECTED_NORM, REDUCED_DIM, fit_projection, reduce_embeddings


def test_projection_of_low_rank_embeddings_only_scales_distances():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 300)) + 7
    projected = fit_projection(embeddings).transform(embeddings)
    scale = PROJECTED_NORM / np.sqrt(embeddings.var(axis=0).sum())
    np.testing.assert_allclose(pdist(projected), scale * pdist(embeddings), rtol=1e-3)


def test_identical_frames_are_rejected():
    with pytest.raises(InputError, match="All 12 training frames are identical"):
        fit_projection(np.full((4, 3, 10), 0.1, np.float16))


def test_reduction_approximately_preserves_distances():
    embeddings = np.random.default_rng(0).normal(size=(20, 500))
    np.testing.assert_allclose(pdist(reduce_embeddings(embeddings)), pdist(embeddings), rtol=0.35)


def test_reduction_of_a_frame_does_not_depend_on_other_frames():
    embeddings = np.random.default_rng(0).normal(size=(700, 3, 100)).astype(np.float16)
    reduced = reduce_embeddings(embeddings)
    assert (reduced.shape, reduced.dtype) == ((700, 3, REDUCED_DIM), np.float32)
    np.testing.assert_allclose(reduce_embeddings(embeddings[-1, 1]), reduced[-1, 1], atol=1e-5)
