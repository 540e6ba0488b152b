"""Convert Arrow columns and HDF5 datasets to per-frame arrays and RGB frames."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbrl.arrays import Floats, Frame
from pbrl.errors import InputError
from storage.formats.arrays.containers import require_array
from storage.formats.episodes.paths import UnsafePathError
from storage.formats.label_file import MAX_ARRAY_BYTES, check_size, wrap_parse_errors
from storage.formats.stored_video import check_data_file

_CHANNEL_COUNTS = (1, 3, 4)
_MIN_IMAGE_SIDE = 16
_IMAGE_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_IMAGE_BATCH_SIZE = 32


def stack_features(arrays: Mapping[str, Any], frame_count: int) -> Floats | None:
    """Return the first `frame_count` rows of `arrays`, side by side as finite float32 (frame_count, D), or None."""
    columns = []
    for name, array in arrays.items():
        check_size(array.nbytes, MAX_ARRAY_BYTES, repr(name))
        check_length(name, len(array), frame_count)
        if array.size:
            with np.errstate(over="ignore"):  # A float64 that overflows is then reported as infinite.
                rows = np.asarray(array[:frame_count]).reshape(frame_count, -1)
                columns.append(require_array({name: rows}, name, (frame_count,), ndim=2))
    return np.hstack(columns) if columns else None


def stack_rewards(arrays: Mapping[str, Any], frame_count: int) -> Floats | None:
    """Return one reward per frame, or None if `arrays` is empty or holds vector rewards."""
    rewards = stack_features(arrays, frame_count)
    return rewards[:, 0] if rewards is not None and rewards.shape[1] == 1 else None


def check_length(name: str, row_count: int, frame_count: int) -> None:
    if row_count < max(frame_count, 1) or not frame_count:
        raise InputError(
            f"{name!r} has {row_count} rows; expected {frame_count or 'an episode with at least 1 frame'}."
        )


def is_numeric_type(arrow_type: Any) -> bool:
    """Return True for numbers, booleans and nested lists of them."""
    import pyarrow as pa

    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if hasattr(arrow_type, "value_type"):
        return is_numeric_type(arrow_type.value_type)
    return pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type)


def convert_column(name: str, column: Any) -> NDArray[Any]:
    """Return a numeric Arrow column as (rows, D). A null number becomes NaN."""
    import pyarrow as pa

    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    while hasattr((values := getattr(values, "storage", values)).type, "value_type"):
        if values.null_count or (hasattr(values, "offsets") and len(set(np.diff(values.offsets.to_numpy()))) > 1):
            raise InputError(f"Column {name!r} has null rows or rows of different lengths; expected one length.")
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), len(values) // max(len(column), 1))


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Return True if `shape` is one image's: grayscale, or with its channels first or last."""
    if len(shape) == 3 and (shape[-1] in _CHANNEL_COUNTS or shape[0] in _CHANNEL_COUNTS):
        shape = shape[:-1] if shape[-1] in _CHANNEL_COUNTS else shape[1:]
    return len(shape) == 2 and min(shape) >= _MIN_IMAGE_SIDE


def convert_image(image: bytes | NDArray[Any]) -> Frame:
    """Return an RGB frame from an encoded image, as bytes or a vector of them, or from an array of pixels."""
    from PIL import Image

    if isinstance(image, bytes) or image.ndim == 1:
        with wrap_parse_errors("an image"), Image.open(io.BytesIO(bytes(image)), formats=_IMAGE_FORMATS) as decoded:
            return np.asarray(decoded.convert("RGB"))
    pixels = np.atleast_3d(image)
    if pixels.shape[-1] not in _CHANNEL_COUNTS:
        pixels = np.moveaxis(pixels, 0, -1)
    return np.ascontiguousarray(pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else pixels[..., :3])


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    check_data_file(path)
    with wrap_parse_errors("an HDF5 file in the expected layout"), h5py.File(path, "r") as file:
        yield file


def check_hdf5_links(file: Any) -> None:
    """Raise `UnsafePathError` if an HDF5 file has a link to another file."""
    import h5py

    name = file.id.links.visit(lambda name, link: name if link.type == h5py.h5l.TYPE_EXTERNAL else None, info=True)
    if name:
        raise UnsafePathError(f"The HDF5 link {name.decode(errors='replace')!r} leaves the data set's file.")


def get_hdf5_dataset(group: Any, name: str) -> Any:
    """Return the dataset `group[name]`, whose values must be stored in the same file."""
    if (dataset := group.get(name)) is None:
        raise InputError(f"{group.name} has no dataset {name!r}.")
    if dataset.external or dataset.is_virtual:
        raise UnsafePathError(f"The storage of the HDF5 dataset {dataset.name!r} leaves the data set's file.")
    return dataset


def read_hdf5_images(path: Path, name: str, frame_count: int) -> Iterator[Frame]:
    with open_hdf5(path) as file:
        dataset = get_hdf5_dataset(file, name)
        check_size(_IMAGE_BATCH_SIZE * dataset.nbytes // len(dataset), MAX_ARRAY_BYTES, f"A batch of {name!r}")
        for start in range(0, frame_count, _IMAGE_BATCH_SIZE):
            yield from map(convert_image, dataset[start : min(start + _IMAGE_BATCH_SIZE, frame_count)])
