"""Importing ONNX Runtime, and creating its sessions."""

import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wsoldeploy.utils.cache import get_cached_file
from wsoldeploy.utils.errors import RuntimeEnvironmentError, format_exception

Session = Any  # onnxruntime.InferenceSession, which has no type information

MIN_WEIGHT_BITS = 7
BATCH_AXIS_NAME = "batch"

_LOG_LEVEL_FATAL = 4
_DISABLED_OPTIMIZERS = ["SkipLayerNormFusion"]  # on a CPU, it is several times as slow as the nodes it replaces
_PROBE_SIZE = 64
_OVERFLOW_PROBE = f"""
<ir_version: 10, opset_import: ["" : 18]>
probe (uint8[{_PROBE_SIZE}, {_PROBE_SIZE}] values) => (int32[{_PROBE_SIZE}, {_PROBE_SIZE}] sums)
    <int8[{_PROBE_SIZE}, {_PROBE_SIZE}] weights = {{{", ".join(["127"] * _PROBE_SIZE**2)}}}>
{{ sums = MatMulInteger(values, weights) }}
"""


@cache
def import_onnxruntime() -> Any:
    """Return the `onnxruntime` module with telemetry off, or raise `RuntimeEnvironmentError` with a diagnosis."""
    try:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
    except Exception as error:  # a broken installation raises ImportError, OSError or AttributeError
        hint = " Also install the Microsoft Visual C++ Redistributable." if sys.platform == "win32" else ""
        raise RuntimeEnvironmentError(
            f"Cannot import onnxruntime ({format_exception(error)}). The packages onnxruntime and onnxruntime-gpu "
            "overwrite each other's files, and some GPU builds need CUDA libraries. Uninstall both, then run "
            f"'pip install onnxruntime' for the CPU, or reinstall wsoldeploy with the cuda extra for a GPU.{hint}"
        ) from error
    return onnxruntime


def create_session(
    model: Path | bytes,
    providers: Sequence[Any] = ("CPUExecutionProvider",),
    thread_count: int = 1,
    batch_size: int | None = None,
) -> Session:
    """Create a session that computes in the calling thread, and in `thread_count - 1` others.

    With a fixed `batch_size`, the graph's computations of shapes become constants.
    """
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    if batch_size:
        options.add_free_dimension_override_by_name(BATCH_AXIS_NAME, batch_size)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads sleep between calls
    options.log_severity_level = _LOG_LEVEL_FATAL  # failures still raise exceptions
    return onnxruntime.InferenceSession(
        model, options, providers=list(providers), enable_fallback=0, disabled_optimizers=_DISABLED_OPTIMIZERS
    )


@cache
def get_max_weight_bits() -> int:
    """Return 8, or 7 on a CPU without VNNI, whose int8 kernel saturates on full-range weights."""
    session = create_session(get_cached_file("models/overflow-probe.onnx", _serialize_overflow_probe))
    (sums,) = session.run(None, {"values": np.full((_PROBE_SIZE, _PROBE_SIZE), 255, np.uint8)})
    return 8 if (sums == _PROBE_SIZE * 255 * 127).all() else MIN_WEIGHT_BITS


def _serialize_overflow_probe() -> bytes:
    import onnx  # slow to import, and needed only while the cache is empty

    return bytes(onnx.parser.parse_model(_OVERFLOW_PROBE).SerializeToString())
