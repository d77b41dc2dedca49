"""Type aliases for arrays. They are separate from the other types, so that a client starts without importing NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
IndexArray = NDArray[np.intp]
# Its axes are tap, time and dimension. It may be float32 or float64.
TapArray = NDArray[np.floating[Any]]
