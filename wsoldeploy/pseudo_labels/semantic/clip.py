"""The `clip` source: the largest box of a CLIP similarity map at Otsu's threshold.

Each patch's value vector in the last block is compared with the class prompt and with background prompts. A class name
matches only discriminative parts, such as a head, so the map is then averaged over similar patches.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.base import ClassifierContext, SingleImageSource, SourceOutput
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.pointing_game import ProposalSelection
from wsoldeploy.pseudo_labels.semantic.encoders import EMBEDDING_SIZE, ClipPatchEncoder, ClipTextEncoder
from wsoldeploy.pseudo_labels.semantic.prompts import read_prompts
from wsoldeploy.vision.images import ImageSource, load_model_input
from wsoldeploy.vision.regions import compute_otsu_mask, find_regions

_INPUT_SIZE, _GRID_SIZE = 224, 14
_APPEARANCE_BLOCK_COUNT = 4
_BACKGROUND_WORDS = (
    *("ground", "grass", "tree", "branch", "leaves", "rock", "sand", "snow", "water", "sky"),
    *("wall", "floor", "road", "building", "fence", "table", "blurry background"),
)


class ClipSource(SingleImageSource):
    min_class_count = 1

    def __init__(self, config: SourceConfig, samples: Sequence[VerifiedSample], task: TaskConfig, device: str) -> None:
        super().__init__(config, samples, task, device)
        self._prompts = read_prompts(self.classes, config.prompts)

    def get_cache_key(self) -> object:
        return self._prompts

    def load_models(self) -> None:
        self._text_encoder = ClipTextEncoder(self.device)
        self._patch_encoder = ClipPatchEncoder(_INPUT_SIZE, _APPEARANCE_BLOCK_COUNT).to(self.device)
        self._background_embeddings = self._text_encoder.embed_prompts(
            [[f"a photo of {word}."] for word in _BACKGROUND_WORDS]
        )
        self._text_embeddings = {label: self._embed_class(prompts) for label, prompts in self._prompts.items()}

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        return SourceOutput(self._find_box(sample.image_source, self._text_embeddings[sample.label or ""]))

    @torch.inference_mode()
    def annotate_image(self, image: ImageSource, context: ClassifierContext) -> ProposalSelection:
        box = self._find_box(image, self._embed_class(read_prompts([context.class_name], None)[context.class_name]))
        return ProposalSelection(np.array(box, np.float32) if box else None)

    def _embed_class(self, prompts: Sequence[str]) -> Tensor:
        """Return the mean embedding of `prompts`, then those of the background words that they do not contain."""
        words = " ".join(prompts).lower().replace(".", " ").split()
        background_embeddings = self._background_embeddings[[word not in words for word in _BACKGROUND_WORDS]]
        return torch.cat([self._text_encoder.embed_prompts([prompts]), background_embeddings])

    def _find_box(self, image: ImageSource, text_embeddings: Tensor) -> list[float] | None:
        pixels = torch.tensor(load_model_input(image, _INPUT_SIZE), device=self.device)
        tokens = self._patch_encoder(pixels[None])[0].cpu()
        patch_embeddings, appearance = tokens[:, :EMBEDDING_SIZE], functional.normalize(tokens[:, EMBEDDING_SIZE:])
        similarities = patch_embeddings @ text_embeddings.T
        margin = similarities[:, 0] - similarities[:, 1:].amax(dim=1)
        appearance = functional.normalize(appearance - appearance.mean(dim=0))
        affinity = functional.normalize((appearance @ appearance.T).clamp(min=0).square().fill_diagonal_(0.5), p=1)
        smoothed_margin = (affinity @ (affinity @ margin)).view(_GRID_SIZE, _GRID_SIZE).numpy()
        size = (_INPUT_SIZE, _INPUT_SIZE)
        score_map = np.asarray(cv2.resize(smoothed_margin, size), np.float32)
        regions = find_regions(score_map, compute_otsu_mask(score_map), size)
        largest_region = max(regions, key=lambda region: region.mask.size, default=None)
        return [edge / _INPUT_SIZE for edge in largest_region.xyxy] if largest_region else None
