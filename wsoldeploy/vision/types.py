"""Type aliases for arrays and coordinates."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # height x width x 3, RGB
FloatArray = NDArray[np.float32]
Mask = NDArray[np.bool_]
Size = tuple[int, int]  # width, height
Xyxy = tuple[int, int, int, int]  # pixel edges: the box contains columns x0 to x1 - 1
FloatXyxy = Sequence[float]  # x0, y0, x1, y1

Ranking = Literal["surest", "largest"]  # regions are sorted by confidence, or by area
TargetType = Literal["box", "mask"]  # what a model is validated against, and how its results are presented
