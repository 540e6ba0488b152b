"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Booleans = NDArray[np.bool_]
type Strings = NDArray[np.str_]
type Frame = NDArray[np.uint8]
"""An RGB image of shape (height, width, 3), with the top row first."""
