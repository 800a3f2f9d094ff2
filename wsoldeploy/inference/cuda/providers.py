"""Selection of the execution provider and the precision for a GPU."""

import contextlib
import ctypes.util
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np

from wsoldeploy.inference.cuda import driver
from wsoldeploy.inference.cuda.engine import BatchingEngine
from wsoldeploy.inference.engine import DetectorOutput, MapOutput, NetworkOutput
from wsoldeploy.inference.model_file import ModelFile, get_cuda_model_path
from wsoldeploy.inference.runtime import create_session, import_onnxruntime
from wsoldeploy.utils.cache import get_cache_directory
from wsoldeploy.utils.constants import Precision
from wsoldeploy.utils.errors import ModelError, RuntimeEnvironmentError, format_exception
from wsoldeploy.utils.extras import format_install_hint
from wsoldeploy.utils.files import get_resource_path
from wsoldeploy.vision.images import load_model_input
from wsoldeploy.vision.types import FloatArray

Provider = tuple[str, dict[str, Any]]

_CUDA_PROVIDER_NAME, _TENSORRT_PROVIDER_NAME = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_CUDA_PROVIDER = (_CUDA_PROVIDER_NAME, {"use_tf32": 0})  # TF32 would move the boxes that the threshold was selected on
_PROBE_IMAGE_COUNT = 4
_MAX_FLOAT16_ERROR = 0.01  # mean absolute difference from the float32 maps


class CudaUnavailableError(RuntimeEnvironmentError):
    pass


def create_cuda_engine(model: ModelFile, precision: Precision) -> tuple[BatchingEngine, Precision]:
    """Return the fastest engine whose outputs match float32 on this GPU, and its precision.

    Raises:
        CudaUnavailableError: The GPU, its driver or a library is missing.
    """
    onnxruntime = import_onnxruntime()
    if not driver.has_nvidia_gpu():
        raise CudaUnavailableError("Cannot use CUDA: no NVIDIA GPU with a working driver was found. Check nvidia-smi.")
    if _CUDA_PROVIDER_NAME not in onnxruntime.get_available_providers():
        raise CudaUnavailableError(
            "Cannot use CUDA: this onnxruntime build is CPU-only. Uninstall onnxruntime, and reinstall onnxruntime-gpu."
        )
    float32_path = get_cuda_model_path(model, "float")
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints each library that it cannot find
            onnxruntime.preload_dlls()
        float32_engine, expected = _probe_engine(model, float32_path, [_CUDA_PROVIDER])
    except Exception as error:  # ONNX Runtime's exceptions have no common base class
        raise CudaUnavailableError(
            f"Cannot use CUDA ({format_exception(error)}). It needs CUDA 13 and cuDNN 9. {format_install_hint('cuda')}"
        ) from error
    if precision == "float":
        return float32_engine, "float"
    tensorrt_providers = [[_configure_tensorrt(model), _CUDA_PROVIDER]] if _has_tensorrt() else []
    for providers in [*tensorrt_providers, [_CUDA_PROVIDER]]:
        with contextlib.suppress(Exception):
            engine, actual = _probe_engine(model, get_cuda_model_path(model, "half"), providers)
            if np.abs(actual - expected).mean() <= _MAX_FLOAT16_ERROR:  # otherwise the threshold would not be valid
                return engine, "half"
    if precision == "half":
        raise ModelError(f"With `precision` half, {model.path} fails or its maps differ on this GPU: use float.")
    return float32_engine, "float"


def _probe_engine(model: ModelFile, path: Path, providers: list[Provider]) -> tuple[BatchingEngine, FloatArray]:
    """Return an engine for the graph at `path`, and its map or first detection for each of a few example images."""
    spec, session = model.manifest.spec, create_session(path, [*providers, "CPUExecutionProvider"])
    if providers[0][0] not in session.get_providers():
        raise RuntimeError(f"the libraries of {providers[0][0]} did not load")
    engine = BatchingEngine(session, spec, str(model.path))
    image_paths = sorted(get_resource_path("examples").glob("*.jpg"))[:_PROBE_IMAGE_COUNT]
    outputs = engine.run_batch([load_model_input(image_path, spec.input_size) for image_path in image_paths], None)
    return engine, np.array(list(map(_select_probe_values, outputs)))


def _select_probe_values(output: NetworkOutput) -> FloatArray:
    if isinstance(output, MapOutput):
        return output.score_map
    return np.asarray(output.detections[0] if isinstance(output, DetectorOutput) else output.maps.max(axis=0))


def _configure_tensorrt(model: ModelFile) -> Provider:
    cache_directory = get_cache_directory() / "tensorrt" / model.sha256[:16]  # an engine takes minutes to build
    cache_directory.mkdir(parents=True, exist_ok=True)
    options = {"trt_fp16_enable": True, "trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache_directory)}
    return _TENSORRT_PROVIDER_NAME, options


def _has_tensorrt() -> bool:
    library = ctypes.util.find_library("nvinfer_10" if sys.platform == "win32" else "nvinfer")
    return bool(library) and _TENSORRT_PROVIDER_NAME in import_onnxruntime().get_available_providers()
