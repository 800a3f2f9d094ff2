"""The selection of the device and the precision, with a simulated GPU."""

import pytest

from tests.support.images import RED_BOX, create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model
from wsoldeploy import Localizer, ModelError, RuntimeEnvironmentError
from wsoldeploy.inference.cuda import driver, providers
from wsoldeploy.inference.model_file import get_cuda_model_path, load_model_file
from wsoldeploy.inference.runtime import import_onnxruntime

CUDA, TENSORRT, CPU = "CUDAExecutionProvider", "TensorrtExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def inaccurate_float16_graph(gpu_sessions, monkeypatch):
    path = write_color_model("half.onnx", COLOR_GRAPH.replace("white = {255}", "white = {300}"))
    monkeypatch.setattr(
        providers, "get_cuda_model_path", lambda model, precision: path if precision == "half" else model.path
    )


@pytest.mark.parametrize("arguments", [{"device": "cuda"}, {"precision": "half"}])
def test_cuda_requires_gpu(color_model, monkeypatch, arguments):
    monkeypatch.setattr(driver, "has_nvidia_gpu", lambda: False)
    with pytest.raises(RuntimeEnvironmentError, match=r"Cannot use CUDA: no NVIDIA GPU.*nvidia-smi"):
        Localizer(color_model, **arguments)


def test_cuda_requires_gpu_build(color_model, gpu_without_libraries, monkeypatch):
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: [CPU])
    with pytest.raises(RuntimeEnvironmentError, match="reinstall onnxruntime-gpu"):
        Localizer(color_model, device="cuda")


def test_cuda_requires_libraries(color_model, gpu_without_libraries):
    with pytest.raises(RuntimeEnvironmentError, match=r"did not load.*\[cuda\]"):
        Localizer(color_model, device="cuda")


def test_auto_uses_cpu_silently_without_gpu(color_model, monkeypatch, caplog):
    monkeypatch.setattr(driver, "has_nvidia_gpu", lambda: False)
    assert Localizer(color_model).device == "cpu"
    assert caplog.messages == []


def test_auto_warns_with_remedy_if_cuda_fails(color_model, gpu_without_libraries, caplog, capfd):
    assert Localizer(color_model).device == "cpu"
    (record,) = caplog.records
    assert record.levelname == "WARNING"
    assert "although a GPU is present" in record.message
    assert "[cuda]" in record.message
    assert capfd.readouterr().out == ""


def test_cpu_device_does_not_probe_gpu(color_model, gpu_sessions):
    assert Localizer(color_model, device="cpu").device == "cpu"
    assert gpu_sessions == []


def test_auto_selects_cuda_in_half_precision(color_model, gpu_sessions):
    localizer = Localizer(color_model)
    assert localizer.device == "cuda"
    assert localizer.precision == "half"
    assert gpu_sessions[-1][1] == [CUDA]
    assert localizer(create_color_image()).boxes[0].xyxy == RED_BOX


def test_auto_prefers_tensorrt(color_model, gpu_sessions, monkeypatch):
    monkeypatch.setattr(providers, "_has_tensorrt", lambda: True)
    Localizer(color_model)
    assert gpu_sessions[-1][1] == [TENSORRT, CUDA]


def test_float_precision_runs_float_graph_without_tensorrt(color_model, gpu_sessions, monkeypatch):
    monkeypatch.setattr(providers, "_has_tensorrt", lambda: True)
    assert Localizer(color_model, precision="float").precision == "float"
    assert gpu_sessions == [(get_cuda_model_path(load_model_file(color_model), "float"), [CUDA])]


def test_auto_selects_float_if_half_is_inaccurate(color_model, inaccurate_float16_graph):
    assert Localizer(color_model).precision == "float"


def test_half_precision_is_rejected_if_inaccurate(color_model, inaccurate_float16_graph):
    with pytest.raises(ModelError, match="maps differ on this GPU"):
        Localizer(color_model, precision="half")
