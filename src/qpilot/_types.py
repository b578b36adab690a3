"""Names for the array types that the whole package uses, and the numbers at the ends of their range."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

TINY = 1e-300  # stands in for zero in a divisor or a logarithm
HUGE = 1e100  # a reading beyond this counts as missing, so that its square cannot overflow
