"""A fast replacement for the pretrained frame encoder."""

import numpy as np
import pytest
from PIL import Image

from app.episode_sets import embeddings
from pbrl.video.encoder import EMBEDDING_DIM


class PixelEncoder:
    """Embeds a frame as its downscaled pixels, and counts the frames that it embeds."""

    def __init__(self):
        self.frame_count = 0

    def embed(self, frames):
        rows = [np.resize(Image.fromarray(frame).convert("L").resize((20, 16)), EMBEDDING_DIM) for frame in frames]
        self.frame_count += len(rows)
        return (np.array(rows) / 255).astype(np.float16)


@pytest.fixture
def encoder(monkeypatch):
    instance = PixelEncoder()
    monkeypatch.setattr(embeddings, "FrameEncoder", lambda: instance)
    embeddings.get_frame_encoder.cache_clear()
    yield instance
    embeddings.get_frame_encoder.cache_clear()
