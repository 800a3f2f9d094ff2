"""The torch module that a model file is exported from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.spec import OUTPUT_NAMES, MapScale, ModelKind, ModelSpec, TaskConfig
from wsoldeploy.nn.onnx_export import export_image_model
from wsoldeploy.nn.token_merging import MergeSchedule
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.vision.bit_depth import IntensityRange
from wsoldeploy.vision.regions import SCORE_COLUMN
from wsoldeploy.vision.types import Ranking

TOP1_CLASS_INDEX = -1  # the value of the `class_index` input that selects the highest-scoring class

_MAX_MAP_COUNT = 3
_MIN_RELATIVE_SCORE = 0.25  # a class's map is attenuated below this fraction of the top score
_EPSILON = 1e-6
# A min-max normalized map always peaks at 1, so its mask is suppressed below any of these class scores.
_MIN_TOP_SCORE, _MIN_CLASS_SCORE, _MIN_FRACTION_OF_CHANCE = 0.05, 0.002, 0.2


class MapBatch(NamedTuple):
    scores: Tensor  # image, class
    class_indices: Tensor  # image, map
    maps: Tensor  # image, map, row, column; at the input size, unless the network is multi-label


class DetectionBatch(NamedTuple):
    scores: Tensor  # image, class
    detections: Tensor  # image, detection, column; see `vision.regions`


class LocalizationNetwork(nn.Module, ABC):
    """`backbone` is the frozen module that computes features from uint8 RGB images."""

    method_name: ClassVar[str]
    kind: ClassVar[ModelKind] = "map"
    map_scale: ClassVar[MapScale] = "probability"
    ranking: ClassVar[Ranking] = "surest"
    has_seed_margin: ClassVar[bool] = False  # whether validation calibrates `TilingConfig.seed_margin`
    merge_schedule: ClassVar[MergeSchedule] = {}  # none for textures and small defects, which need every token
    task: TaskConfig = TaskConfig()
    intensity_range: IntensityRange | None = None  # of the training images, if they were deep

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = list(classes)

    def attach_backbone(self, backbone: nn.Module, name: str, input_size: int) -> None:
        """Each subclass calls this once, in its constructor."""
        self.backbone, self.backbone_name, self.input_size = backbone, name, input_size

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            self.classes, self.input_size, self.kind, self.map_scale, self.ranking, self.task, self.intensity_range
        )

    @property
    def merges_tokens(self) -> bool:
        return any(vit.merge_schedule for vit in self._find_transformers())

    def set_token_merging(self, is_enabled: bool) -> None:
        for vit in self._find_transformers():
            vit.set_merge_schedule(self.merge_schedule if is_enabled else {})

    def _find_transformers(self) -> list[FrozenViT]:
        return [module for module in self.backbone.modules() if isinstance(module, FrozenViT)]

    def set_anomaly_task(self, task: TaskConfig) -> None:
        """Call this after `head` exists, which then stores the offset that validation calibrates."""
        self.task = task
        self.get_submodule("head").register_buffer("presence_offset", torch.zeros(()))
        self.register_buffer("is_background", torch.tensor([name == task.background_class for name in self.classes]))

    def get_presence_offset(self) -> Tensor:
        return self.get_buffer("head.presence_offset")

    def set_seed_margin(self, margin: float) -> None:
        assert self.task.tiling
        self.task = replace(self.task, tiling=replace(self.task.tiling, seed_margin=round(max(0, margin), 4)))

    def get_class_thresholds(self) -> Tensor:
        """Return the buffer of a multi-label network, which validation calibrates."""
        return self.get_buffer("head.class_thresholds")

    def find_present_maps(self, batch: MapBatch) -> Tensor:
        return (batch.scores - self.get_class_thresholds()).gather(1, batch.class_indices) >= 0

    def compute_anomaly_scores(self, class_weights: Tensor, presence_logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities of the foreground classes given that there is foreground, and all class scores."""
        is_background = self.get_buffer("is_background").float()
        probabilities = (class_weights + _EPSILON) * (1 - is_background)
        probabilities = probabilities / probabilities.sum(dim=1, keepdim=True)
        logits = presence_logits[:, None] - self.get_presence_offset()
        return probabilities, probabilities * logits.sigmoid() + is_background * (-logits).sigmoid()

    @abstractmethod
    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch | DetectionBatch:
        """The first map is that of `class_index`. A detector keeps only the boxes of that class."""

    def predict_out_of_fold(self, features: Tensor, class_index: Tensor, fold: int | None) -> MapBatch | DetectionBatch:
        """Like `predict`, but a cross-validated network uses only the head that was not trained on `fold`."""
        return self.predict(features, class_index)

    def forward(self, images: Tensor, threshold: Tensor, class_index: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return the outputs of the model file, as `OUTPUT_NAMES` lists them."""
        class_index = torch.tensor(TOP1_CLASS_INDEX) if class_index is None else class_index
        batch = self.predict(self.backbone(images), class_index)
        if isinstance(batch, DetectionBatch):
            box_scores = batch.detections[..., SCORE_COLUMN]
            return *batch, (box_scores >= threshold) & (box_scores > 0)
        masks = batch.maps >= threshold
        if self.map_scale == "min-max":
            min_score = max(_MIN_CLASS_SCORE, _MIN_FRACTION_OF_CHANCE / len(self.classes))
            is_recognized = batch.scores.amax(dim=1, keepdim=True) >= _MIN_TOP_SCORE
            masks = (
                masks & (is_recognized & (batch.scores.gather(1, batch.class_indices) >= min_score))[..., None, None]
            )
        if self.task.is_anomaly:
            masks = masks & (1 - batch.scores[:, self.spec.background_index] >= threshold)[:, None, None, None]
        if self.task.is_multi_label:
            masks = masks & self.find_present_maps(batch)[..., None, None]
        return *batch, masks

    def export_onnx(self, threshold: float) -> onnx.ModelProto:
        optional_inputs = {"threshold": torch.tensor(threshold)}
        if self.classes:
            optional_inputs["class_index"] = torch.tensor(TOP1_CLASS_INDEX)
        return export_image_model(self, self.input_size, optional_inputs, OUTPUT_NAMES[self.kind])

    def select_map_classes(self, scores: Tensor, class_index: Tensor, max_count: int = _MAX_MAP_COUNT) -> Tensor:
        """Return `class_index`, followed by the highest-scoring other classes. `scores` are in [0, 1]."""
        is_requested = torch.arange(len(self.classes), device=scores.device) == class_index
        return (scores + 2 * is_requested).topk(min(max_count, len(self.classes))).indices

    def upsample_maps(self, maps: Tensor) -> Tensor:
        upsampled: Tensor = functional.interpolate(maps, (self.input_size, self.input_size), mode="bilinear")
        return upsampled


def gather_class_maps(maps: Tensor, class_indices: Tensor) -> Tensor:
    """Select each image's maps from those of all classes."""
    return maps.gather(1, class_indices[..., None, None].expand(-1, -1, *maps.shape[2:]))


def attenuate_by_class(foreground: Tensor, probabilities: Tensor, class_indices: Tensor) -> Tensor:
    """Return the map of each of `class_indices`: the `foreground`, which is attenuated for an unlikely class."""
    gains = (probabilities / (_MIN_RELATIVE_SCORE * probabilities.amax(dim=1, keepdim=True))).clamp(max=1)
    return foreground * gather_class_maps(gains[..., None, None], class_indices)


def normalize_min_max(maps: Tensor) -> Tensor:
    """Scale each map to [0, 1]. A constant map becomes all zeros."""
    maps = maps - maps.amin(dim=(2, 3), keepdim=True)
    return maps / maps.amax(dim=(2, 3), keepdim=True).clamp(min=1e-12)
