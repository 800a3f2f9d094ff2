"""The device, precision and thread count of torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

import torch

from wsoldeploy.utils.arguments import validate_choice
from wsoldeploy.utils.constants import Device
from wsoldeploy.utils.errors import RuntimeEnvironmentError


def resolve_torch_device(device: Device) -> str:
    validate_choice("device", device, get_args(Device))
    if device != "cpu" and torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise RuntimeEnvironmentError("Cannot use CUDA: torch finds no GPU. Check nvidia-smi, or set `device` to cpu.")
    return "cpu"


def enable_autocast(device: str) -> torch.autocast:
    """Use bfloat16 if the hardware supports it. Emulated bfloat16 is slower than float32."""
    if device == "cuda":
        is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_supported = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device, torch.bfloat16, enabled=is_supported)


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Use one thread per operator. One image per core is faster than all cores per image."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
