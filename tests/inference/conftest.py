"""A simulated GPU."""

import pytest

from wsoldeploy.inference.cuda import driver, providers
from wsoldeploy.inference.runtime import create_session, import_onnxruntime


@pytest.fixture
def gpu_without_libraries(monkeypatch):
    """A GPU is present, but sessions fall back to the CPU, as they do when a CUDA library is missing."""
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(import_onnxruntime(), "preload_dlls", lambda: print("Failed to load a library"))
    monkeypatch.setattr(driver, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(providers, "_has_tensorrt", lambda: False)
    monkeypatch.setattr(providers, "create_session", lambda path, _: create_session(path))


@pytest.fixture
def gpu_sessions(gpu_without_libraries, monkeypatch):
    """Sessions run on the CPU, but report the requested providers. Return the list of their paths and providers."""
    requests = []

    def create_fake_session(path, requested):
        session, names = create_session(path), [name for name, _ in requested[:-1]]
        session.get_providers = lambda: names
        requests.append((path, names))
        return session

    monkeypatch.setattr(providers, "create_session", create_fake_session)
    return requests
