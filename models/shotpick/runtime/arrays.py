"""Names for the NumPy array types that the package passes around."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Metric = Literal["l2", "inner_product"]
"""How keys are compared."""
