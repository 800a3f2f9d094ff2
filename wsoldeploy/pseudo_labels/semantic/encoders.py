"""CLIP as a teacher that compares each patch with text."""

import logging
from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.affinity import compute_global_affinity, resize_patch_values
from wsoldeploy.nn.pretrained import wrap_load_errors
from wsoldeploy.nn.vit import FrozenViT

EMBEDDING_SIZE = 512
LOGIT_SCALE = 100  # CLIP's own
BACKGROUND_WORDS = (
    *("ground", "grass", "tree", "branch", "leaves", "rock", "sand", "snow", "water", "sky"),
    *("wall", "floor", "road", "building", "fence", "blurry background", "ceiling", "window", "door", "cabinet"),
    *("curtain", "mountain", "cloud", "sidewalk", "carpet", "shelf", "pole", "dirt", "sea", "wood", "bush"),
)
PROMPT_TEMPLATES = ("a photo of a {}.", "a photo of the small {}.", "there is a {} in the scene.")

_TEXT_ARCHITECTURE, _PRETRAINED_TAG = "ViT-B-16-quickgelu", "openai"
_IMAGE_MODEL = "vit_base_patch16_clip_quickgelu_224.openai"
_WEIGHTS_FILENAME = "open_clip_model.safetensors"  # the file that the text encoder loads too
_PROMPTS_PER_BATCH = 256


class ClipTextEncoder:
    def __init__(self, device: str) -> None:
        import open_clip  # slow to import

        logging.getLogger("open_clip").setLevel(logging.ERROR)
        with wrap_load_errors(f"CLIP {_TEXT_ARCHITECTURE}", "check the network"):
            model = open_clip.create_model(_TEXT_ARCHITECTURE, _PRETRAINED_TAG)
        del model.visual
        self._model, self._device = model.to(device).eval(), device
        self._tokenizer = open_clip.get_tokenizer(_TEXT_ARCHITECTURE)

    @torch.no_grad()
    def embed_prompts(self, prompt_groups: Sequence[Sequence[str]]) -> Tensor:
        """Return the unit mean embedding of each group."""
        prompts = [prompt for group in prompt_groups for prompt in group]
        embeddings = torch.cat(
            [self._encode_batch(batch) for batch in batched(prompts, _PROMPTS_PER_BATCH, strict=False)]
        )
        groups = functional.normalize(embeddings).split(list(map(len, prompt_groups)))
        return functional.normalize(torch.stack([group.mean(dim=0) for group in groups]))

    def embed_words(self, words: Sequence[str]) -> Tensor:
        return self.embed_prompts([[template.format(word) for template in PROMPT_TEMPLATES] for word in words])

    def _encode_batch(self, prompts: Sequence[str]) -> Tensor:
        """The attention is causal, so the padding, which is most of the sequence, is omitted."""
        model, token_ids = self._model, self._tokenizer(list(prompts)).to(self._device)
        end_indices = token_ids.argmax(dim=1)
        length = int(end_indices.max()) + 1
        tokens = model.token_embedding(token_ids[:, :length]) + model.positional_embedding[:length]
        tokens = model.ln_final(model.transformer(tokens, attn_mask=model.attn_mask[:length, :length]))
        embeddings: Tensor = tokens[torch.arange(len(tokens)), end_indices] @ model.text_projection
        return embeddings.cpu()


class ClipPatchEncoder(FrozenViT):
    """Each patch's token is its value vector of the last block as a unit text embedding (Zhou et al., ECCV 2022).

    The normalized outputs of the `appearance_block_count` blocks before the last one follow that embedding.
    """

    def __init__(self, input_size: int, appearance_block_count: int = 0) -> None:
        out_blocks = range(-1 - max(1, appearance_block_count), -1)
        super().__init__(
            _IMAGE_MODEL, input_size, out_blocks, pretrained_cfg_overlay={"hf_hub_filename": _WEIGHTS_FILENAME}
        )
        self._appearance_size = appearance_block_count * self.vit.embed_dim

    def forward(self, images: Tensor) -> Tensor:
        tokens, block, size = super().forward(images)[:, 1:], self.vit.blocks[-1], self.vit.embed_dim
        values = block.attn.qkv(block.norm1(tokens[..., -size:]))[..., -size:]
        embeddings = functional.normalize(self.vit.head(self.vit.norm(block.attn.proj(values))), dim=2)
        return torch.cat([embeddings, tokens], dim=2) if self._appearance_size else embeddings


def refine_embeddings(embeddings: Tensor, tokens: Tensor) -> Tensor:
    """Average CLIP's noisy `embeddings` over the patches whose DINOv2 `tokens` are similar, on the grid of those."""
    resized = resize_patch_values(embeddings, round(len(tokens) ** 0.5))
    return functional.normalize(compute_global_affinity(tokens) @ resized)
