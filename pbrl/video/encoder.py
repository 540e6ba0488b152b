"""The frozen image encoder. Importing this module loads neither PyTorch nor transformers."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np
from PIL import Image

from pbrl.arrays import Floats, Frame
from pbrl.errors import InputError

MODEL_NAME, MODEL_REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
INPUT_SIZE = 168
"""The width and height in pixels to which a frame is resized, without cropping."""
BLOCK_COUNT = 8
"""How many of the model's 12 transformer blocks are evaluated."""
GRID_SIZE = 4
"""Patch tokens are averaged within each cell of a square grid, so that an embedding retains object positions."""
EMBEDDING_DIM = GRID_SIZE**2 * 384
ENCODER_ID = f"dinov2-small-{MODEL_REVISION[:8]}-{INPUT_SIZE}px-{BLOCK_COUNT}blocks-grid{GRID_SIZE}-v1"
"""Identifies the embeddings in caches and model files. Increment its suffix when `FrameEncoder`'s output changes."""
FRAMES_PER_SEGMENT = 3
"""Two are as accurate on short segments, but omit the last quarter of a whole episode, which shows its outcome."""

_PIXEL_MEAN, _PIXEL_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # ImageNet's.
_BATCH_SIZES = {"cpu": 4, "cuda": 128}


def select_frame_indices(frame_count: int) -> list[int]:
    """Return the indices of the frames that represent a segment: the centers of `FRAMES_PER_SEGMENT` equal parts."""
    return [(2 * part + 1) * frame_count // (2 * FRAMES_PER_SEGMENT) for part in range(FRAMES_PER_SEGMENT)]


class FrameEncoder:
    """Embeds frames with the first blocks of DINOv2. The weights (88 MB) are downloaded on first use."""

    def __init__(self, device: str = "auto") -> None:
        """`device` is `auto`, `cpu` or `cuda`."""
        from transformers import Dinov2Model

        from pbrl.nn.device import resolve_device

        self._device = resolve_device(device)
        try:
            model: Any = Dinov2Model.from_pretrained(MODEL_NAME, revision=MODEL_REVISION, use_safetensors=True)
        except OSError as error:
            raise InputError(
                f"Cannot load the video encoder {MODEL_NAME}. Its first use needs access to the Hugging Face Hub. "
                f"Cause: {str(error).strip().splitlines()[0]}"
            ) from error
        self._embeddings = model.embeddings.to(self._device)
        self._blocks = model.encoder.layer[:BLOCK_COUNT].to(self._device)

    def embed(self, frames: Iterable[Frame]) -> Floats:
        """Return float16 embeddings of shape (N, EMBEDDING_DIM) for N RGB frames of any sizes.

        `frames` is consumed one batch at a time. Apart from rounding, an embedding depends only on its own frame.
        """
        batches = batched(map(_preprocess_frame, frames), _BATCH_SIZES[self._device.type])
        return np.concatenate([np.empty((0, EMBEDDING_DIM), np.float16), *map(self._embed_batch, batches)])

    def _embed_batch(self, images: Sequence[Floats]) -> Floats:
        import torch
        from torch.nn import functional

        with torch.inference_mode():
            tokens = self._embeddings(torch.as_tensor(np.stack(images), device=self._device).permute(0, 3, 1, 2))
            for block in self._blocks:
                tokens = block(tokens)
            patches = functional.layer_norm(tokens[:, 1:], tokens.shape[-1:])  # Token 0 is the class token.
            feature_maps = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
            return functional.adaptive_avg_pool2d(feature_maps, GRID_SIZE).flatten(1).half().cpu().numpy()


def _preprocess_frame(frame: Frame) -> Floats:
    """Return `frame` resized and standardized, shape (INPUT_SIZE, INPUT_SIZE, 3)."""
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
        raise InputError(
            f"A frame has dtype {frame.dtype} and shape {frame.shape}; expected uint8 and (height, width, 3)."
        )
    image = Image.fromarray(frame).resize((INPUT_SIZE, INPUT_SIZE), Image.Resampling.BICUBIC)
    return (np.asarray(image, np.float32) / 255 - _PIXEL_MEAN) / _PIXEL_STD
