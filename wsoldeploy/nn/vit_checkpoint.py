"""A timm vision transformer whose `config.json` does not fully describe its weights.

The model cards of UNI and Virchow tell users to pass extra arguments to timm. These are inferred from the tensors'
names and shapes instead, so that they also apply to a renamed or fine-tuned copy.
"""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.layers.mlp import GluMlp, SwiGLUPacked
from torch import Tensor, nn

from wsoldeploy.utils.errors import InputError

Tensors = Mapping[str, Tensor]

_PATCH_KEY, _POSITION_KEY, _REGISTER_KEY = "patch_embed.proj.weight", "pos_embed", "reg_token"
_FC1_KEY, _FC2_KEY, _LAYER_SCALE_KEY = "blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc2.weight", "blocks.0.ls1.gamma"
_CLASSIFIER_MODULES = ("norm.", "fc_norm.", "attn_pool.", "head.")  # which an encoder omits
# No tensor shows the number of attention heads. These are the heads' sizes in the architectures that a known encoder
# names for weights of another width: UNI2-h has 24 heads on 1536 channels.
_HEAD_SIZES = {"vit_giant_patch14_224": 64}


def map_tensors(path: Path) -> Tensors:
    """Memory-map a state dict. Return {} for any other content, which timm then loads or rejects."""
    if path.suffix == ".safetensors":
        return load_file(path)
    contents = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    is_state_dict = isinstance(contents, dict) and all(isinstance(value, Tensor) for value in contents.values())
    return contents if is_state_dict else {}


def is_timm_vit(tensors: Tensors) -> bool:
    """Exclude the original DINOv2 layout, which timm converts, and hybrids with a convolutional stem."""
    has_keys = tensors.keys() >= {_PATCH_KEY, _POSITION_KEY, _FC1_KEY, _FC2_KEY}
    is_excluded = any(key.startswith(("mask_token", "patch_embed.backbone.")) for key in tensors)
    return has_keys and tensors[_PATCH_KEY].ndim == 4 and not is_excluded


def infer_vit_arguments(tensors: Tensors, skeleton: Any, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with which timm's model fits `tensors`. `skeleton` is that model as `config` defines it."""
    width, _, patch_size, _ = tensors[_PATCH_KEY].shape
    hidden_size, position_count = tensors[_FC1_KEY].shape[0], tensors[_POSITION_KEY].shape[1]
    register_count = tensors[_REGISTER_KEY].shape[1] if _REGISTER_KEY in tensors else 0
    arguments: dict[str, Any] = {
        "embed_dim": width,
        "patch_size": patch_size,
        "depth": len({key.split(".")[1] for key in tensors if key.startswith("blocks.")}),
        "mlp_ratio": (hidden_size + 0.5) / width,  # timm truncates the product with the width
        "reg_tokens": register_count,
    }
    if width != skeleton.embed_dim and "num_heads" not in (config.get("model_args") or {}):
        arguments["num_heads"] = _infer_head_count(config["architecture"], width)
    if _LAYER_SCALE_KEY in tensors:
        arguments["init_values"] = 1.0  # any value creates the layers, and the weights replace it
    if hidden_size == 2 * tensors[_FC2_KEY].shape[1] and not isinstance(skeleton.blocks[0].mlp, GluMlp):
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    for no_embed_class in (skeleton.no_embed_class, not skeleton.no_embed_class):
        patch_count = position_count - (0 if no_embed_class else skeleton.has_class_token + register_count)
        if math.isqrt(patch_count) ** 2 == patch_count:
            return arguments | {"no_embed_class": no_embed_class, "img_size": math.isqrt(patch_count) * patch_size}
    return arguments


def assign_tensors(vit: nn.Module, tensors: Tensors) -> bool:
    """Give `tensors` to a `vit` on the meta device, if they fit exactly. Those in float32 are not copied."""
    expected_shapes = {key: tensor.shape for key, tensor in vit.state_dict().items()}
    shapes = {
        key: tensor.shape
        for key, tensor in tensors.items()
        if key in expected_shapes or not key.startswith(_CLASSIFIER_MODULES)
    }
    if shapes != expected_shapes or any(True for _ in vit.buffers()):  # a buffer may be computed instead of stored
        return False
    vit.load_state_dict({key: tensors[key].float() for key in shapes}, assign=True)
    return True


def _infer_head_count(architecture: str, width: int) -> int:
    head_size = _HEAD_SIZES.get(architecture)
    if not head_size or width % head_size:
        raise InputError(
            f"The weights of `backbone` have {width} channels, unlike the architecture {architecture} in its "
            'config.json. Correct the architecture, or add "num_heads" to "model_args" in that file.'
        )
    return width // head_size
