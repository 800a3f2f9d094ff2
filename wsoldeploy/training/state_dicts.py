"""Writing torch files, and mapping the keys of a state dict to those that format 1 stores."""

import io
from collections.abc import Mapping

import torch
from torch import Tensor, nn

# The stored name of each module attribute whose Python name differs from it.
_STORED_NAMES = {
    "depthwise_conv": "local",
    "feature_mean": "centre",
    "input_projection": "project",
    "kernel_logits": "spread",
    "mask_decoder": "decode",
    "mask_head": "masks",
    "output_projection": "merge",
    "query_projection": "seed",
    "regressor": "out",
    "similarity_weight": "likeness",
    "upsample_projection": "refine",
}


def serialize_with_torch(contents: object) -> bytes:
    """Serialize in memory, since torch's file writer reports a full disk without its cause."""
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    return buffer.getvalue()


def get_stored_state(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the state dict of `module`, with stored keys."""
    return {_get_stored_key(key): tensor.clone() for key, tensor in module.state_dict().items()}


def load_stored_state(module: nn.Module, stored_state: Mapping[str, Tensor]) -> None:
    keys_by_stored_key = {_get_stored_key(key): key for key in module.state_dict()}
    module.load_state_dict({keys_by_stored_key.get(key, key): tensor for key, tensor in stored_state.items()})


def _get_stored_key(key: str) -> str:
    return ".".join(_STORED_NAMES.get(name, name) for name in key.split("."))
