"""TS-CAM, and SCM, which only changes its training."""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.training.methods.network import normalize_min_max
from wsoldeploy.training.methods.published.base import ClassifierOutput, VitClassifierMethod, pool_globally
from wsoldeploy.training.methods.published.trunks import VitOptions

_NEWTON_SCHULZ_ITERATIONS = (16, 4, 4, 4)  # per diffusion block
_INITIAL_INVERSE_SCALE = 0.002


class TsCamOptions(VitOptions):
    """The paper has neither setting. They substitute for its long schedule on 200 classes."""

    # DeiT's attention has outliers on single background patches, which a 3 x 3 median removes.
    uses_median_filter: bool = Field(default=True, alias="median")
    offset: NonNegativeFloat = 5  # keeps the class maps positive; it does not affect the loss


class TsCam(VitClassifierMethod[TsCamOptions]):
    """TS-CAM (Gao et al., ICCV 2021): the patch tokens' class maps, times the CLS attention summed over all blocks."""

    method_name = "ts-cam"
    options_class = TsCamOptions

    def forward_classifier(self, images: Tensor) -> ClassifierOutput:
        class_maps, attention = self.compute_maps_and_attention(images)
        return ClassifierOutput(pool_globally(class_maps), self.couple_maps(class_maps, attention))

    def compute_classifier_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        return functional.cross_entropy(pool_globally(self.compute_maps_and_attention(images)[0]), class_indices)

    def couple_maps(self, class_maps: Tensor, attention: Tensor) -> Tensor:
        if self.options.uses_median_filter:
            padded, size = functional.pad(attention, (1,) * 4, mode="replicate"), self.trunk.grid_size
            neighbors = [padded[..., y : y + size, x : x + size] for y in range(3) for x in range(3)]
            attention = torch.stack(neighbors, dim=-1).topk(5).values[..., -1]
        return (class_maps + self.options.offset) * attention

    def compute_maps_and_attention(self, images: Tensor) -> tuple[Tensor, Tensor]:
        cls_attentions = []

        def normalize_attention(block_index: int, logits: Tensor) -> Tensor:
            # A separate softmax keeps the full attention matrix out of this row's gradient.
            cls_attentions.append(logits[:, :, 0].float().softmax(dim=-1).mean(dim=1, keepdim=True))
            return logits.softmax(dim=-1)

        class_maps = self.head(self.trunk(self.trunk.embed_images(images), normalize_attention))
        return class_maps, self.trunk.reshape_to_grid(torch.stack(cls_attentions).sum(dim=0))


class DiffusionBlock(nn.Module):
    laplacian: Tensor

    def __init__(self, grid_size: int, iteration_count: int) -> None:
        super().__init__()
        self.iteration_count = iteration_count
        self.similarity_weight = nn.Parameter(torch.tensor(1.0))  # λ in the paper
        self.shrinkage = nn.Parameter(torch.tensor(0.5))  # β
        coordinates = torch.cartesian_prod(*[torch.arange(float(grid_size))] * 2)
        adjacency = (torch.cdist(coordinates, coordinates, p=1) == 1).float()
        self.register_buffer("laplacian", adjacency.sum(dim=1).diag() - adjacency, persistent=False)

    def forward(self, class_maps: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        unit_vectors = functional.normalize(class_maps.flatten(2))
        matrix = self.laplacian * (self.similarity_weight * unit_vectors.transpose(1, 2) @ unit_vectors - 1)
        inverse = _INITIAL_INVERSE_SCALE * matrix.detach().transpose(1, 2)
        for _ in range(self.iteration_count):
            inverse = 2 * inverse - inverse @ matrix @ inverse
        diffused = (attention.flatten(2) @ inverse).view_as(attention)
        scale = self.shrinkage * attention.amax(dim=(2, 3), keepdim=True)
        gain = normalize_min_max(functional.tanhshrink(diffused / scale))
        return class_maps + class_maps * gain, attention + gain


class Scm(TsCam):
    """SCM (Bai et al., ECCV 2022): the loss is computed after diffusing the attention over similar patches."""

    method_name = "scm"

    def __init__(self, classes: Sequence[str], options: TsCamOptions) -> None:
        super().__init__(classes, options)
        self.diffusions = nn.ModuleList(
            DiffusionBlock(self.trunk.grid_size, count) for count in _NEWTON_SCHULZ_ITERATIONS
        )

    def compute_maps_and_attention(self, images: Tensor) -> tuple[Tensor, Tensor]:
        class_maps, attention = super().compute_maps_and_attention(images)
        class_maps, attention = class_maps.float(), normalize_min_max(attention)
        with torch.autocast(images.device.type, enabled=False):  # the matrix inverse needs float32
            for block in self.diffusions if self.training else ():
                class_maps, attention = block(class_maps, attention)
        return class_maps, attention
