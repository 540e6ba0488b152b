"""Read and validate named arrays from an `.npz` or HDF5 file."""

from collections.abc import Collection
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from pbrl.arrays import Floats
from pbrl.errors import InputError
from storage.formats.label_file import MAX_ARRAY_BYTES, check_size, wrap_parse_errors

type NamedArrays = dict[str, NDArray[Any]]


def read_npz(path: Path, names: Collection[str]) -> NamedArrays:
    """Return the arrays in `names` that the file contains. Pickled arrays are rejected."""
    with wrap_parse_errors("an .npz file of plain arrays"), ZipFile(path) as archive:
        members = {name: archive.getinfo(f"{name}.npy") for name in names if f"{name}.npy" in archive.namelist()}
        check_size(sum(member.file_size for member in members.values()), MAX_ARRAY_BYTES, "The uncompressed data")
        return {name: np.lib.format.read_array(archive.open(members[name]), allow_pickle=False) for name in members}


def read_hdf5(path: Path, names: Collection[str]) -> NamedArrays:
    """Return the datasets in `names` that the file contains."""
    import h5py

    with wrap_parse_errors("an HDF5 file"), h5py.File(path, "r") as file:
        datasets = {name: file[name] for name in names if name in file}
        check_size(sum(dataset.nbytes for dataset in datasets.values()), MAX_ARRAY_BYTES, "The uncompressed data")
        return {name: np.asarray(dataset) for name, dataset in datasets.items()}


def require_array(
    arrays: NamedArrays, name: str, shape_prefix: tuple[int, ...], ndim: int, min_size: int = 1
) -> Floats:
    """Return `arrays[name]` as float32. It must be finite, with `min_size` values, `ndim` axes and `shape_prefix`."""
    if name not in arrays:
        raise InputError(f"Missing array {name!r}; the recognized arrays in the file are {sorted(arrays)}.")
    array = arrays[name]
    if array.ndim == ndim + 1 and array.shape[-1] == 1:
        array = array[..., 0]  # Rewards often have shape (N, 1).
    if array.dtype.kind not in "biuf" or array.ndim != ndim or array.shape[: len(shape_prefix)] != shape_prefix:
        expected = ", ".join([*map(str, shape_prefix), *["any"] * (ndim - len(shape_prefix))])
        raise InputError(f"Array {name!r} is {array.dtype} {array.shape}; expected numbers of shape ({expected}).")
    if array.size < min_size:
        raise InputError(f"Array {name!r} has shape {array.shape}; expected at least one value.")
    array = array.astype(np.float32, copy=False)
    is_finite_row = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not is_finite_row.all():
        raise InputError(f"Row {is_finite_row.argmin() + 1} of {name!r} has NaN or infinity; expected finite values.")
    return array
