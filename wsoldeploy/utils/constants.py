"""Defaults and limits that the CLI and the Python API share. `--help` imports this module, so it stays light."""

import os
from typing import Literal

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float", "half", "int8"]
PresetName = Literal["photos", "histology", "anomaly"]
StrPath = str | os.PathLike[str]

ANOMALY_INPUT_SIZE = 336  # pixels per side
DEFAULT_MODEL = "objects"
DEFAULT_VALIDATION_FRACTION = 0.2
LOCAL_RAY_ADDRESS = "local"  # Ray's address for a new instance on this machine
MAX_CONCURRENT_PIXELS = 64_000_000  # decoded, over all threads, at up to 20 bytes each
MAX_IMAGE_PIXELS = 250_000_000  # phone cameras reach 200 megapixels
MIN_WINDOW_SIZE = 64  # pixels

# The inclusive minimum and maximum of each numeric parameter. None means unbounded.
PARAMETER_RANGES: dict[str, tuple[float, float | None]] = {
    "clusters": (2, 1000),
    "epochs": (1, 1000),
    "frame_step": (1, None),
    "mpp": (0.05, 10),  # from a 200x objective to a 1x objective
    "per_class": (3, None),
    "seed": (0, 2**32 - 1),
    "threshold": (0, 1),
    "trials": (1, 1000),
    "val_share": (0.01, 0.9),
    "window": (MIN_WINDOW_SIZE, None),
}
