"""A restricted unpickler that reads arrays and lists of numbers without executing code from the pickle."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from pbrl.arrays import Floats
from pbrl.errors import InputError
from storage.formats.label_file import MAX_PARSED_BYTES, check_row_count, check_size, prefix_errors, wrap_parse_errors


def read_numbers(path: Path) -> Floats:
    """Return the pickled numbers as an array of shape (N,) or (N, columns), with NaN for None."""
    with prefix_errors(path.name):
        check_size(path.stat().st_size, MAX_PARSED_BYTES)
        with wrap_parse_errors("a pickle of numbers"), path.open("rb") as file:
            loaded = _RestrictedUnpickler(file, encoding="latin1").load()
            numbers = loaded.values if isinstance(loaded, _SafeArray) else np.array(list(map(_convert_item, loaded)))
            check_row_count(len(numbers))
            return numbers.astype(float)


def _convert_item(item: Any) -> float | list[float]:
    """Return an item of a pickled list as one float or as a list of two."""
    if isinstance(item, _SafeArray):
        item = item.values.tolist()
    if isinstance(item, list | tuple):
        first, second = item
        return [float(first), float(second)]
    return np.nan if item is None else float(item)


class _SafeDtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf]\d", code):
            raise InputError(f"The pickle contains dtype {code!r}; expected only arrays and lists of numbers.")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _SafeArray:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        buffer = data.encode("latin1") if isinstance(data, str) else data  # Python 2 pickled bytes as str.
        self.values = np.frombuffer(buffer, dtype.dtype).reshape(shape, order="F" if is_fortran else "C")


def _load_array(data: bytes, dtype: _SafeDtype, shape: tuple[int, ...], order: str) -> _SafeArray:
    array = _SafeArray()
    array.__setstate__((1, shape, dtype, order == "F", data))
    return array


def _load_scalar(dtype: _SafeDtype, data: bytes) -> float:
    return float(_load_array(data, dtype, (), "C").values)


# A pickle can make NumPy's own constructors treat bytes as object pointers.
# These replacements construct only numeric arrays.
_SAFE_GLOBALS = {
    ("numpy", "ndarray"): _SafeArray,
    ("numpy", "_reconstruct"): _SafeArray,
    ("numpy", "dtype"): _SafeDtype,
    ("numpy", "_frombuffer"): _load_array,
    ("numpy", "scalar"): _load_scalar,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # Protocol 2 stores bytes as this call.
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        replacement = _SAFE_GLOBALS.get((module.partition(".")[0], name))
        if replacement is None:
            raise InputError(f"The pickle references {module}.{name}; expected only arrays and lists of numbers.")
        return replacement
