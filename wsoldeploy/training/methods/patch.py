"""The patch-level methods, `tissue` and `tumor`: a linear head on a frozen encoder, trained on pseudo masks.

The head is linear because a typical dataset has only a few slides. For the same reason it is cross-validated: each
head is trained without one fold, and validated on that fold. The exported model is the mean of the heads.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.manifest import TissueEntry
from wsoldeploy.nn.encoders import TEXTURE_OUT_BLOCKS, WindowEncoder
from wsoldeploy.pseudo_labels.registry import PATCH_SOURCE, TUMOR_SOURCE
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.windows import WindowFeatureDataset
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.mask_head import EPSILON, drop_channels
from wsoldeploy.training.methods.network import MapBatch, attenuate_by_class
from wsoldeploy.utils.sampling import subsample_evenly

_UPSAMPLE_FACTOR = 2  # map elements per patch side
# In patches. A gland has a sharp boundary, while a tumor needs evidence from more than one nucleus.
_KERNEL_SIZE_WITHOUT_BACKGROUND, _KERNEL_SIZE_WITH_BACKGROUND = 5, 9
_TUMOR_KERNEL_SIZE = 3  # its outputs are smooth already
_LABEL_SMOOTHING = 0.05
_CENTERING_WINDOW_COUNT = 128


class PatchOptions(MethodOptions):
    derived_keys = ("backbone", "tissue", "heads", "is_shallow")

    backbone: str | None = None
    task: TissueEntry | None = Field(default=None, alias="tissue")
    head_count: PositiveInt = Field(default=1, alias="heads")
    # A student needs fewer blocks than its source. False in a checkpoint of release 0.1.0.
    is_shallow: bool = Field(default=False, exclude_if=lambda value: not value)


class _Head(nn.Module):
    feature_mean: Tensor

    def __init__(self, channel_count: int, class_count: int, head_count: int, kernel_size: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(channel_count))
        self.weights = nn.Parameter(torch.zeros(head_count, channel_count, 1 + class_count))
        self.biases = nn.Parameter(torch.zeros(head_count, 1, 1 + class_count))
        # Each upsampling kernel starts as a Gaussian around its subpixel position.
        coordinates = torch.arange(kernel_size) - kernel_size // 2
        offsets = (torch.arange(_UPSAMPLE_FACTOR) + 0.5) / _UPSAMPLE_FACTOR - 0.5
        gaussians = (-0.5 * ((coordinates - offsets[:, None]) * 4 / (kernel_size - 1)).square()).softmax(dim=1)
        kernels = torch.einsum("ay,bx->abyx", gaussians, gaussians).flatten(0, 1)[:, None]
        self.kernel_logits = nn.Parameter(kernels.clamp(min=1e-4).log())


class PatchMethod(Method[PatchOptions]):
    method_name = "tissue"
    options_class = PatchOptions
    default_schedule = ScheduleConfig(epochs=10, batch_size=16, learning_rate=0.005)
    default_source = PATCH_SOURCE
    requires_pseudo_masks = True
    is_stain_normalized: ClassVar[bool] = False
    kernel_size_with_background: ClassVar[int] = _KERNEL_SIZE_WITH_BACKGROUND
    windows_per_image: ClassVar[int] = 30
    backbone: WindowEncoder
    head: _Head
    is_foreground_class: Tensor

    def __init__(self, classes: Sequence[str], options: PatchOptions) -> None:
        super().__init__(classes, options)
        assert options.task
        self.task = options.task.to_task()
        background_class = self.task.background_class
        out_blocks = TEXTURE_OUT_BLOCKS if options.is_shallow else ()
        encoder = WindowEncoder(
            options.backbone, self.task, is_stain_normalized=self.is_stain_normalized, out_blocks=out_blocks
        )
        self.attach_backbone(encoder, encoder.name, encoder.input_size)
        kernel_size = self.kernel_size_with_background if background_class else _KERNEL_SIZE_WITHOUT_BACKGROUND
        self.head = _Head(encoder.channel_count, len(classes), options.head_count, kernel_size)
        self.register_buffer(
            "is_foreground_class", torch.tensor([name != background_class for name in classes]).float()
        )

    def build_dataset(self, context: TrainingContext) -> WindowFeatureDataset:
        mask_size = _UPSAMPLE_FACTOR * self.backbone.grid_size
        return WindowFeatureDataset(
            context, self.backbone, self.spec, mask_size, self.options.head_count, self.windows_per_image
        )

    def initialize_weights(self, dataset: WindowFeatureDataset, context: TrainingContext) -> None:
        tokens = dataset[subsample_evenly(range(len(dataset)), _CENTERING_WINDOW_COUNT)][0]
        self.head.feature_mean.copy_(tokens.mean(dim=(0, 1)))

    def compute_loss(self, *batch: Tensor) -> Tensor:
        tokens, masks, class_indices, weights = batch
        head_count, patches = self.options.head_count, drop_channels(tokens - self.head.feature_mean)
        outputs = self._smooth_outputs(torch.einsum("ipc,hco->ipho", patches, self.head.weights).flatten(2), tokens)
        outputs = outputs.unflatten(2, (head_count, -1)).transpose(1, 2) + self.head.biases
        masks = masks.repeat_interleave(head_count, dim=0)[:, None]
        foreground_logits, class_logits = self._decode_outputs(outputs.flatten(0, 1), masks)
        mask_losses = functional.binary_cross_entropy_with_logits(foreground_logits, masks, reduction="none")
        class_losses = functional.cross_entropy(
            class_logits,
            class_indices.repeat_interleave(head_count),
            reduction="none",
            label_smoothing=_LABEL_SMOOTHING,
        )
        losses = mask_losses.mean(dim=(1, 2, 3)) + class_losses * masks.mean(dim=(1, 2, 3))
        return (losses * weights.flatten()).mean()

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        return self.predict_out_of_fold(features, class_index, None)

    def predict_out_of_fold(self, features: Tensor, class_index: Tensor, fold: int | None) -> MapBatch:
        """Unless a class is requested, the first map is the whole foreground."""
        weights, biases = (
            parameter.mean(dim=0) if fold is None else parameter[fold]
            for parameter in (self.head.weights, self.head.biases)
        )
        outputs = self._smooth_outputs((features - self.head.feature_mean) @ weights, features)
        foreground_logits, class_logits = self._decode_outputs(outputs + biases)
        foreground = foreground_logits.sigmoid()
        probabilities = (class_logits.softmax(dim=1) + EPSILON) * self.is_foreground_class
        scores = probabilities = probabilities / probabilities.sum(dim=1, keepdim=True)
        class_indices = self.select_map_classes(probabilities, class_index)
        if self.task.background_class:
            peak = foreground.amax(dim=(2, 3))
            scores = probabilities * peak + (1 - self.is_foreground_class) * (1 - peak)
        maps = attenuate_by_class(foreground, probabilities, class_indices)
        return MapBatch(scores, class_indices, self.upsample_maps(maps).clamp(0, 1))

    def _smooth_outputs(self, outputs: Tensor, tokens: Tensor) -> Tensor:
        """The axes of both arguments are window, patch and channel."""
        return outputs

    def _decode_outputs(self, outputs: Tensor, masks: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the foreground logits, and the class logits averaged over `masks`, or else over that foreground."""
        grids = outputs.transpose(1, 2).unflatten(2, (self.backbone.grid_size, self.backbone.grid_size))
        kernels = self.head.kernel_logits.flatten(1).softmax(dim=1).view_as(self.head.kernel_logits)
        padded = functional.pad(grids[:, :1], (kernels.shape[-1] // 2,) * 4, mode="reflect")
        foreground_logits = functional.pixel_shuffle(functional.conv2d(padded, kernels), _UPSAMPLE_FACTOR)
        weights = (
            functional.avg_pool2d(foreground_logits.sigmoid() if masks is None else masks, _UPSAMPLE_FACTOR) + 0.01
        )
        return foreground_logits, (grids[:, 1:] * weights).sum(dim=(2, 3)) / weights.sum(dim=(2, 3))


class TumorMethod(PatchMethod):
    """For tiles with a background class. Its outputs are averaged over similar patches, so outlines follow the tissue.

    The schedule is short, since a converged head learns details of the training slides.
    """

    method_name = "tumor"
    default_schedule = ScheduleConfig(epochs=3, batch_size=16, learning_rate=0.0007)
    default_source = TUMOR_SOURCE
    has_seed_margin = True
    is_stain_normalized = True
    kernel_size_with_background = _TUMOR_KERNEL_SIZE
    windows_per_image = 4

    def _smooth_outputs(self, outputs: Tensor, tokens: Tensor) -> Tensor:
        return self.backbone.compute_affinity(tokens) @ outputs
