import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbrl.errors import InputError
from pbrl.video.encoder import EMBEDDING_DIM, FRAMES_PER_SEGMENT, FrameEncoder, select_frame_indices


@pytest.fixture(scope="module")
def encoder():
    return FrameEncoder("cpu")


def draw_square(height, width, left_fraction):
    frame = np.full((height, width, 3), 255, np.uint8)
    frame[height // 4 : height // 2, int(left_fraction * width) : int((left_fraction + 0.2) * width)] = (200, 0, 0)
    return frame


def test_embedding_does_not_depend_on_its_batch(encoder):
    frames = [draw_square(40 + 30 * index, 100, 0.15 * index) for index in range(5)]
    embeddings = encoder.embed(iter(frames))
    assert (embeddings.shape, embeddings.dtype) == ((5, EMBEDDING_DIM), np.float16)
    np.testing.assert_allclose(encoder.embed([frames[4], frames[1]]), embeddings[[4, 1]], rtol=2e-3, atol=1e-4)


def test_embedding_depends_on_position_more_than_on_aspect_ratio(encoder):
    frames = [draw_square(200, 200, 0.0), draw_square(200, 600, 0.0), draw_square(200, 200, 0.8)]
    original, stretched, moved = encoder.embed(frames).astype(np.float32)
    assert np.linalg.norm(original - moved) > 2 * np.linalg.norm(original - stretched)


def test_no_frames_give_an_empty_array(encoder):
    assert encoder.embed([]).shape == (0, EMBEDDING_DIM)


@pytest.mark.parametrize("frame", [np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)])
def test_invalid_frame_is_rejected(encoder, frame):
    with pytest.raises(InputError, match="expected uint8"):
        encoder.embed([frame])


def test_import_does_not_load_torch():
    code = (
        "import sys, pbrl.video.encoder, pbrl.video.projection; assert not {'torch', 'transformers'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.integers(1, 10**6))
def test_frame_indices_are_the_centers_of_equal_parts(frame_count):
    centers = (np.arange(FRAMES_PER_SEGMENT) + 0.5) * frame_count / FRAMES_PER_SEGMENT
    assert select_frame_indices(frame_count) == np.floor(centers).tolist()
