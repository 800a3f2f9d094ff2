"""The attention keys of DINO's last block, from which LOST, TokenCut and DINO-seg discover objects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.runtime import create_session
from wsoldeploy.nn.onnx_export import export_module
from wsoldeploy.nn.vit import DINO_MODEL, compute_cls_attention, load_vit, split_heads
from wsoldeploy.utils.cache import get_cached_file

DINO_PATCH_SIZE = 16


class PatchKeys(NamedTuple):
    keys: Tensor  # one per patch, in row-major order
    grid_shape: tuple[int, int]  # rows, columns
    cls_attention: Tensor  # head, patch


class _LastQkv(nn.Module):
    """Computes the last block's queries, keys and values from embedded tokens."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.blocks = vit.blocks

    def forward(self, tokens: Tensor) -> Tensor:
        qkv: Tensor = self.blocks[-1].attn.qkv(self.blocks[-1].norm1(self.blocks[:-1](tokens)))
        return qkv


class DinoKeyExtractor:
    """Accepts any image size. It runs in float32, since bfloat16 changes one in ten of the authors' boxes."""

    def __init__(self, device: str = "cpu") -> None:
        self._vit, self._device = load_vit(DINO_MODEL, dynamic_img_size=True).to(device), device
        self._mean, self._std = (torch.tensor(self._vit.pretrained_cfg[name]) for name in ("mean", "std"))
        self._compute_qkv: Callable[[Tensor], Tensor] = _LastQkv(self._vit)

    def optimize_for_throughput(self) -> None:
        """Use ONNX Runtime on a CPU. It is much faster than torch, but the first export takes seconds."""
        if self._device != "cpu":
            return

        def serialize_blocks() -> bytes:
            for block in self._vit.blocks:
                block.attn.fused_attn = False  # fused attention exports with an expensive NaN guard
            example_inputs = {"tokens": torch.zeros(1, 5, self._vit.embed_dim)}
            return bytes(export_module(_LastQkv(self._vit), example_inputs, {1: "tokens"}, ["qkv"]).SerializeToString())

        session = create_session(get_cached_file(f"models/{DINO_MODEL}-keys-v1.onnx", serialize_blocks))
        self._compute_qkv = lambda tokens: torch.from_numpy(session.run(None, {"tokens": tokens.numpy()})[0])

    @torch.inference_mode()
    def extract_keys(self, image: Image.Image) -> PatchKeys:
        pixels = ((torch.from_numpy(np.array(image)) / 255 - self._mean) / self._std).permute(2, 0, 1)
        pixels = functional.pad(pixels, (0, -image.width % DINO_PATCH_SIZE, 0, -image.height % DINO_PATCH_SIZE))
        qkv = self._compute_qkv(self._vit._pos_embed(self._vit.patch_embed(pixels[None].to(self._device)))).cpu()
        cls_attention = compute_cls_attention(split_heads(qkv, self._vit.blocks[-1].attn.num_heads), 1)[0]
        grid_shape = pixels.shape[1] // DINO_PATCH_SIZE, pixels.shape[2] // DINO_PATCH_SIZE
        return PatchKeys(qkv[0, 1:].chunk(3, dim=-1)[1], grid_shape, cls_attention)
