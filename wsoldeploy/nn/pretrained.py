"""Loading pretrained networks, and normalizing their input."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_state_dict
from torch import Tensor, nn

from wsoldeploy.inference.hub import format_access_hint
from wsoldeploy.utils.errors import InputError, RuntimeEnvironmentError, UsageError, format_exception


class InputNormalizer(nn.Module):
    """Base class of networks whose input is uint8 RGB, channels last."""

    mean: Tensor
    std: Tensor

    def register_statistics(self, pretrained_config: Mapping[str, Any]) -> None:
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(pretrained_config[name]).view(3, 1, 1))

    def normalize_images(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std


@contextmanager
def wrap_load_errors(
    name: str, hint: str = "check the name and the network", error_type: type[UsageError] = RuntimeEnvironmentError
) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each model library, the Hub client and its HTTP library have their own exceptions
        if access_hint := format_access_hint(error):
            raise RuntimeEnvironmentError(f"Could not load {name}. {access_hint}") from error
        raise error_type(f"Could not load {name}: {hint} ({format_exception(error)}).") from error


def is_timm_name(name: str) -> bool:
    return name.startswith(("hf-hub:", "hf_hub:", "local-dir:")) or bool(timm.is_model(name))


def load_timm_model(name: str, *, pretrained: bool = True, **options: Any) -> Any:
    error_type = RuntimeEnvironmentError if is_timm_name(name) else InputError
    with wrap_load_errors(name, error_type=error_type):
        return timm.create_model(name, pretrained=pretrained, **options)


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read a state dict, also from within a training checkpoint. No code in the file is executed."""
    with wrap_load_errors(str(path), "expected a safetensors file, or a state dict from torch.save", InputError):
        state_dict: dict[str, Tensor] = load_state_dict(str(path), weights_only=True)
    return state_dict


def get_hub_repository(name: str) -> str:
    """Return the Hub repository that holds the pretrained weights of the timm model `name`."""
    with torch.device("meta"):
        return str(load_timm_model(name, pretrained=False).pretrained_cfg.get("hf_hub_id", name))
