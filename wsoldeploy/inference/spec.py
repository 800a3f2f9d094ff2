"""What a predictor must know about a network, whether it runs in ONNX Runtime or in torch."""

from dataclasses import dataclass
from typing import Literal

from wsoldeploy.vision.bit_depth import IntensityRange
from wsoldeploy.vision.multiscale import MultiscaleConfig
from wsoldeploy.vision.presets import PHOTOS, Preset
from wsoldeploy.vision.tiling import TilingConfig
from wsoldeploy.vision.types import Ranking, TargetType

CLASS_AGNOSTIC_LABEL = "object"

ModelKind = Literal["map", "detector"]
MapScale = Literal["probability", "min-max"]  # comparable across images, or normalized per image

OUTPUT_NAMES: dict[ModelKind, list[str]] = {
    "map": ["scores", "map_classes", "maps", "masks"],
    "detector": ["scores", "detections", "kept"],
}


@dataclass(frozen=True)
class TaskConfig:
    """Independent properties of a localization task. The defaults describe objects in photos.

    Attributes:
        tiling: The sliding window geometry, or None to resize the whole image to the input size.
        background_class: The class whose images have no foreground, if there is one.
        preset: The domain-specific preprocessing and augmentation.
        target_type: Whether the model is validated against pseudo boxes or pseudo masks.
        multiscale: The windows of an anomaly model, which it has instead of `tiling`.
        is_multi_label: Whether each class has its own presence decision, so that an image can have several or none.
        negative_class: The label that a multi-label model gives an image without any box. It is not one of its classes.
    """

    tiling: TilingConfig | None = None
    background_class: str | None = None
    preset: Preset = PHOTOS
    target_type: TargetType = "box"
    multiscale: MultiscaleConfig | None = None
    is_multi_label: bool = False
    negative_class: str | None = None

    @property
    def is_anomaly(self) -> bool:
        """Whether a calibrated image score decides if there are any regions."""
        return self.background_class is not None and self.tiling is None

    @property
    def target_name(self) -> str:
        return "pseudo masks" if self.target_type == "mask" else "pseudo boxes"


@dataclass(frozen=True)
class ModelSpec:
    classes: list[str]  # empty for a class-agnostic model; cluster names for a detector
    input_size: int
    kind: ModelKind
    map_scale: MapScale
    ranking: Ranking
    task: TaskConfig
    intensity_range: IntensityRange | None = None  # of the training images, if they were deep

    @property
    def labels(self) -> list[str]:
        """The label of each column of the `scores` output."""
        return self.classes or [CLASS_AGNOSTIC_LABEL]

    @property
    def decode_size(self) -> int | None:
        """The size to which an image may be reduced while it is decoded, or None if it needs its full resolution."""
        has_small_windows = self.task.tiling or (self.task.multiscale and self.task.multiscale.window_size)
        return None if has_small_windows else self.input_size

    @property
    def background_index(self) -> int | None:
        return self.classes.index(self.task.background_class) if self.task.background_class else None
