"""Selection of the device and the precision for a model file."""

import logging

from wsoldeploy.inference.cpu_engine import CpuEngine
from wsoldeploy.inference.cuda import driver, providers
from wsoldeploy.inference.engine import OnnxEngine
from wsoldeploy.inference.model_file import ModelFile, get_float32_model_path, get_int8_model_path
from wsoldeploy.inference.runtime import import_onnxruntime
from wsoldeploy.utils.constants import Device, Precision
from wsoldeploy.utils.errors import InputError, ModelError, format_exception

logger = logging.getLogger(__name__)


def create_engine(model: ModelFile, device: Device, precision: Precision) -> tuple[OnnxEngine, Device, Precision]:
    """Return an engine for `model`, with the device and the precision to which "auto" resolves."""
    if (device, precision) in (("cuda", "int8"), ("cpu", "half")):
        raise InputError(f"`precision` {precision} is not supported on `device` {device}: omit one of them.")
    import_onnxruntime()
    requires_cuda = device == "cuda" or precision == "half"
    if requires_cuda or (device == "auto" and precision != "int8" and driver.has_nvidia_gpu()):
        try:
            engine, precision = providers.create_cuda_engine(model, precision)
            return engine, "cuda", precision
        except providers.CudaUnavailableError as error:
            if requires_cuda:
                raise
            logger.warning("Running on the CPU although a GPU is present; `device` cpu hides this warning. %s", error)
    return _create_cpu_engine(model, precision)


def _create_cpu_engine(model: ModelFile, precision: Precision) -> tuple[OnnxEngine, Device, Precision]:
    if precision == "int8" and not model.manifest.supports_int8:
        raise InputError(f"`precision` must be float for {model.path}: its export check did not enable int8.")
    use_int8 = model.manifest.supports_int8 and precision != "float"
    path = get_int8_model_path(model) if use_int8 else get_float32_model_path(model)
    try:
        engine = CpuEngine(path, model.manifest.spec, str(model.path))
    except Exception as error:  # ONNX Runtime's exceptions have no common base class
        raise ModelError(f"Invalid model {model.path}: it cannot be loaded ({format_exception(error)}).") from error
    return engine, "cpu", "int8" if use_int8 else "float"
