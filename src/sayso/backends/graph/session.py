"""An exported graph, as a function from named arrays to named arrays."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats

Inputs = Mapping[str, NDArray[np.int32]]
Session = Callable[[Inputs], dict[str, Floats]]
