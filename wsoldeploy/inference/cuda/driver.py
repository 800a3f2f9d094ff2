"""Direct calls to NVIDIA's driver, for what ONNX Runtime's Python API lacks."""

import ctypes
import sys
import weakref
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PORTABLE_FLAG = 1  # the memory counts as pinned in every context


def has_nvidia_gpu() -> bool:
    return _load_driver() is not None


def create_pinned_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return zeros in page-locked memory, which a GPU copies directly. If locking fails, copies are slower."""
    array, driver = np.zeros(shape, dtype), _load_driver()
    address, context = ctypes.c_void_p(array.ctypes.data), ctypes.c_void_p()
    if driver and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        driver.cuCtxSetCurrent(context)
        if not driver.cuMemHostRegister_v2(address, ctypes.c_size_t(array.nbytes), _PORTABLE_FLAG):
            weakref.finalize(array, _unpin_memory, driver, context, address).atexit = False
    return array


def _unpin_memory(driver: ctypes.CDLL, context: ctypes.c_void_p, address: ctypes.c_void_p) -> None:
    driver.cuCtxPushCurrent_v2(context)  # any thread may run a finalizer
    driver.cuMemHostUnregister(address)
    driver.cuCtxPopCurrent_v2(None)


@cache
def _load_driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None
