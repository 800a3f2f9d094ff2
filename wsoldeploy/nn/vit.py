"""Vision transformers from timm, run by one block implementation that exports to a compact ONNX graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.pretrained import InputNormalizer, is_timm_name, load_timm_model
from wsoldeploy.nn.token_merging import MergeSchedule, merge_tokens, scale_schedule
from wsoldeploy.utils.errors import InputError, format_exception

DINOV2_MODEL = "vit_small_patch14_reg4_dinov2.lvd142m"
DINO_MODEL = "vit_small_patch16_224.dino"

AttentionNormalizer = Callable[[Tensor], Tensor]  # from attention logits to weights

_MAX_PARITY_ERROR = 1e-3  # relative to the largest value


class AttentionHeads(NamedTuple):
    """Each tensor's axes are image, head, token and channel."""

    queries: Tensor
    keys: Tensor
    values: Tensor


def split_heads(qkv: Tensor, head_count: int) -> AttentionHeads:
    return AttentionHeads(*qkv.unflatten(-1, (3 * head_count, -1)).transpose(1, 2).split(head_count, dim=1))


def compute_attention(heads: AttentionHeads, normalize_attention: AttentionNormalizer | None = None) -> Tensor:
    """Compute self-attention. The int8 rewrite matches the operators to which this and `split_heads` export."""
    if not (normalize_attention or torch.compiler.is_exporting()):  # twice as fast, since it stores no weights
        return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    logits = heads.queries @ heads.keys.transpose(2, 3) * heads.queries.shape[-1] ** -0.5
    weights = normalize_attention(logits) if normalize_attention else logits.softmax(dim=-1)
    return (weights @ heads.values).transpose(1, 2).flatten(2)


def compute_cls_attention(heads: AttentionHeads, prefix_token_count: int) -> Tensor:
    """Return the CLS token's attention, normalized over the patches. The axes are image, head and patch."""
    query, keys = heads.queries[:, :, :1].float(), heads.keys[:, :, prefix_token_count:].float()
    logits: Tensor = (query * keys).sum(dim=3) * keys.shape[-1] ** -0.5
    return logits.softmax(dim=2)


def run_block(
    block: Any, tokens: Tensor, normalize_attention: AttentionNormalizer | None = None
) -> tuple[Tensor, AttentionHeads]:
    """Run one of timm's transformer blocks, and return its output and its attention heads."""
    tokens, heads = _run_attention(block, tokens, normalize_attention)
    return _run_mlp(block, tokens), heads


def _run_attention(
    block: Any, tokens: Tensor, normalize_attention: AttentionNormalizer | None
) -> tuple[Tensor, AttentionHeads]:
    attention = block.attn
    queries, keys, values = split_heads(attention.qkv(block.norm1(tokens)), attention.num_heads)
    heads = AttentionHeads(attention.q_norm(queries), attention.k_norm(keys), values)
    attended = attention.proj(attention.norm(compute_attention(heads, normalize_attention)))
    return tokens + block.drop_path1(block.ls1(attended)), heads


def _run_mlp(block: Any, tokens: Tensor) -> Tensor:
    output: Tensor = tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))
    return output


def load_vit(name: str, **options: Any) -> Any:
    """Load a pretrained `VisionTransformer` that has a CLS token, and whose blocks `run_block` reproduces."""
    if is_timm_name(name):
        with torch.device("meta"):  # rejects another architecture before its weights are downloaded
            if not isinstance(load_timm_model(name, pretrained=False), VisionTransformer):
                raise InputError(f"`backbone` {name} is not one of timm's plain vision transformers.")
    vit = load_timm_model(name, **options).eval()
    if vit.cls_token is None or vit.pos_embed is None:
        raise InputError(f"`backbone` {name} is not supported: it has no CLS token or no position embedding.")
    tokens = torch.randn(1, 4, vit.embed_dim, generator=torch.Generator().manual_seed(0))
    _verify_parity(name, lambda: [(run_block(block, tokens)[0], block(tokens)) for block in vit.blocks])
    return vit


class FrozenViT(InputNormalizer):
    """Encodes uint8 RGB images as tokens: the CLS token, then the patches in row-major order.

    Each token concatenates the normalized outputs of `out_blocks`, which count from 1, or from -1 at the end.
    Token merging changes the values, but not the shape.
    """

    resample: Tensor

    def __init__(self, name: str, input_size: int, out_blocks: Sequence[int], **load_options: Any) -> None:
        super().__init__()
        self.vit = load_vit(name, **load_options).requires_grad_(False)
        self.name, self.input_size = name, input_size
        self.merge_schedule: MergeSchedule = {}
        depth, patch_size = len(self.vit.blocks), self.vit.patch_embed.patch_size[0]
        self.out_blocks = sorted({block if block > 0 else depth + 1 + block for block in out_blocks})
        if input_size % patch_size or self.out_blocks[0] < 1 or self.out_blocks[-1] > depth:
            raise InputError(
                f"{name} needs a size that is a multiple of {patch_size} and taps from 1 to {depth}, "
                f"not size {input_size} and taps {list(out_blocks)}."
            )
        self.grid_size = input_size // patch_size
        self.channel_count = self.vit.embed_dim * len(self.out_blocks)
        self.register_statistics(self.vit.pretrained_cfg)
        # The position embedding is resampled inside the graph, so that every weight equals the Hub's.
        identity = torch.eye(self.vit.patch_embed.grid_size[0])
        resample = functional.interpolate(
            identity[None, None], (self.grid_size, len(identity)), mode="bicubic", antialias=True
        )
        self.register_buffer("resample", resample[0, 0])
        vit, pixels = self.vit, torch.ones(1, 3, *self.vit.patch_embed.img_size)
        _verify_parity(
            name,
            lambda: [(self._embed_patches(pixels, identity), vit.norm_pre(vit._pos_embed(vit.patch_embed(pixels))))],
        )

    def set_merge_schedule(self, schedule: MergeSchedule) -> None:
        self.merge_schedule = scale_schedule(schedule, self.grid_size, len(self.vit.blocks))

    def forward(self, images: Tensor) -> Tensor:
        return self._encode_images(images)[0]

    def forward_with_attention(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tokens, and each head's CLS attention map in the last of `out_blocks`."""
        tokens, heads = self._encode_images(images)
        attention = compute_cls_attention(heads, self.vit.num_prefix_tokens)
        return tokens, attention.unflatten(2, (self.grid_size, self.grid_size))

    def _encode_images(self, images: Tensor) -> tuple[Tensor, AttentionHeads]:
        tokens, block_outputs = self._embed_patches(self.normalize_images(images), self.resample), []
        prefix_count, groups, normalize_attention = self.vit.num_prefix_tokens, None, None
        for depth, block in enumerate(self.vit.blocks[: self.out_blocks[-1]], start=1):
            tokens, heads = _run_attention(block, tokens, normalize_attention)
            if step := self.merge_schedule.get(depth):
                exponent = step.salience_exponent
                saliences = compute_cls_attention(heads, prefix_count).mean(dim=1) ** exponent if exponent else None
                patches, groups = merge_tokens(tokens[:, prefix_count:], groups, step.kept_count, saliences)
                tokens = torch.cat([tokens[:, :prefix_count], patches], dim=1)
                normalize_attention = partial(_compute_biased_softmax, groups.compute_attention_bias(prefix_count))
            tokens = _run_mlp(block, tokens)
            if depth in self.out_blocks:
                expanded = groups.expand_tokens(tokens) if groups else tokens
                block_outputs.append(functional.layer_norm(expanded, tokens.shape[-1:]))
        features = torch.cat(block_outputs, dim=-1)
        return torch.cat([features[:, :1], features[:, prefix_count:]], dim=1), heads

    def _embed_patches(self, pixels: Tensor, resample: Tensor) -> Tensor:
        vit, (grid_size, native_grid_size) = self.vit, resample.shape
        prefix_position_count = vit.pos_embed.shape[1] - native_grid_size**2
        positions = vit.pos_embed[0, prefix_position_count:].reshape(native_grid_size, -1)
        positions = resample @ (resample @ positions).reshape(grid_size, native_grid_size, -1)
        patches = vit.patch_embed.proj(pixels).flatten(2).transpose(1, 2) + positions.flatten(0, 1)
        prefix = torch.cat([token for token in (vit.cls_token, vit.reg_token) if token is not None], dim=1)
        if prefix_position_count:
            prefix = prefix + vit.pos_embed[:, :prefix_position_count]
        tokens: Tensor = vit.norm_pre(torch.cat([prefix.expand(pixels.shape[0], -1, -1), patches], dim=1))
        return tokens


def _compute_biased_softmax(bias: Tensor, logits: Tensor) -> Tensor:
    return (logits + bias).softmax(dim=-1)


@torch.no_grad()
def _verify_parity(name: str, compute_pairs: Callable[[], list[tuple[Tensor, Tensor]]]) -> None:
    """Raise `InputError` unless each of our outputs equals timm's. The export check cannot detect this difference."""
    try:
        for actual, expected in compute_pairs():
            if (actual - expected).abs().max() > _MAX_PARITY_ERROR * expected.abs().max():
                raise ValueError("its outputs differ from timm's")
    except (AttributeError, RuntimeError, ValueError) as error:
        raise InputError(
            f"`backbone` {name} is an unsupported transformer variant ({format_exception(error)})."
        ) from error
