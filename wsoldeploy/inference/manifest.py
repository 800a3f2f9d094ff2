"""The schema of the JSON manifest that is stored in a model's ONNX metadata."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from wsoldeploy.inference.evidence import Evidence
from wsoldeploy.inference.spec import MapScale, ModelKind, ModelSpec, TaskConfig
from wsoldeploy.utils.errors import ModelError
from wsoldeploy.vision.bit_depth import IntensityRange
from wsoldeploy.vision.multiscale import MultiscaleConfig
from wsoldeploy.vision.presets import HISTOLOGY
from wsoldeploy.vision.tiling import DEFAULT_OVERLAP, TilingConfig
from wsoldeploy.vision.types import Ranking, TargetType

METADATA_KEY = "wsoldeploy"
MAX_FORMAT_VERSION = 2

# The JSON key of each field whose name differs from it.
_STORED_KEYS = {
    "background_class": "background",
    "box_count": "boxes",
    "image_count": "images",
    "license": "licence",
    "mask_count": "masks",
    "window_size": "span",
}


class _Schema(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


class _VersionHeader(_Schema):
    format_version: int = 1


class InputEntry(_Schema):
    size: int = Field(gt=0, le=4096)
    resize: Literal["squash-bilinear", "tile-bilinear"] = "squash-bilinear"  # informs other runtimes of `tissue`
    intensity_range: IntensityRange | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _validate_intensity_range(self) -> Self:
        if self.intensity_range and not self.intensity_range.low < self.intensity_range.high:
            raise ValueError(f"intensity_range must be increasing, not {self.intensity_range}")
        return self


class TissueEntry(_Schema):
    """How format 1 stores the task of a histology model: tiling, mask targets and the histology preset."""

    window_size: int = Field(gt=0)
    mpp: float | None = Field(default=None, gt=0)
    background_class: str | None = None
    seed_margin: float = Field(default=0, ge=0, exclude_if=lambda value: not value)
    overlap: float = Field(default=DEFAULT_OVERLAP, ge=0, le=0.5, exclude_if=lambda value: value == DEFAULT_OVERLAP)
    max_stretch: float = Field(default=1, ge=1, le=2, exclude_if=lambda value: value == 1)

    @classmethod
    def from_task(cls, task: TaskConfig) -> TissueEntry | None:
        if (tiling := task.tiling) is None:
            return None
        return cls(
            window_size=tiling.window_size,
            mpp=tiling.mpp,
            background_class=task.background_class,
            seed_margin=tiling.seed_margin,
            overlap=tiling.overlap,
            max_stretch=tiling.max_stretch,
        )

    @property
    def has_format_2_keys(self) -> bool:
        return not self.model_dump().keys() <= {"span", "mpp", "background"}

    def to_task(self) -> TaskConfig:
        tiling = TilingConfig(**self.model_dump(exclude={"background_class"}, by_alias=False))
        return TaskConfig(tiling, self.background_class, HISTOLOGY, "mask")


class AnomalyEntry(BaseModel):
    """The task of a model of the anomaly preset. Its `target` is "box" if it localizes salient objects."""

    model_config = ConfigDict(frozen=True)

    background_class: str
    target: TargetType
    window_size: int | None = Field(default=None, gt=0)

    @classmethod
    def from_task(cls, task: TaskConfig) -> AnomalyEntry | None:
        if not (task.is_anomaly and task.background_class):
            return None
        window_size = task.multiscale.window_size if task.multiscale else None
        return cls(background_class=task.background_class, target=task.target_type, window_size=window_size)

    def to_task(self) -> TaskConfig:
        multiscale = MultiscaleConfig(self.window_size) if self.target == "mask" else None
        return TaskConfig(background_class=self.background_class, target_type=self.target, multiscale=multiscale)


class MultiLabelEntry(_Schema):
    """The task of a multi-label model. The graph contains the thresholds too."""

    class_thresholds: list[float]  # the score from which each class is present
    negative_class: str | None = None

    def to_task(self) -> TaskConfig:
        return TaskConfig(is_multi_label=True, negative_class=self.negative_class)


class ThresholdEntry(_Schema):
    """The threshold, and the pseudo labels on which it was selected."""

    value: float = Field(ge=0, le=1)
    source: str
    image_count: int
    mean_iou: float


class CorrectionsEntry(_Schema):
    """The user's annotations that replaced pseudo labels. The model is then not only weakly supervised."""

    image_count: int
    box_count: int
    mask_count: int

    def format_summary(self) -> str:
        return f"{self.image_count} images, with {self.box_count} boxes and {self.mask_count} masks"


class Curves(_Schema):
    """Mean IoU with the pseudo labels, in percent."""

    selection: list[tuple[int, float]]  # per epoch, at that epoch's best threshold
    threshold: list[tuple[float, float]]  # per threshold, for the selected epoch


class ExportCheck(_Schema):
    """The comparison of the exported graph with its checkpoint on the validation images."""

    float_box_error: int  # pixels
    float_mean_iou: float
    int8_mean_iou: float | None  # None if no layer can run in int8
    int8_permitted: bool
    merges_tokens: bool = Field(default=False, exclude_if=lambda value: not value)

    def format_summary(self) -> str:
        text = f"In float, the file's boxes are within {self.float_box_error} px of the checkpoint's."
        text += " Similar tokens are merged." if self.merges_tokens else ""
        if self.int8_mean_iou is None:
            return f"{text} No layer benefits from int8."
        status = "enabled" if self.int8_permitted else "disabled"
        return f"{text} int8 is {status}: agreement {self.int8_mean_iou:.1f}, and {self.float_mean_iou:.1f} in float."


class HubTensor(_Schema):
    key: str
    transposed: bool


class HubWeights(_Schema):
    """Pretrained tensors that the model file omits, by initializer name."""

    repository: str
    filename: str
    sha256: str
    revision: str | None = None  # a commit hash; absent in files of release 0.1.0
    tensors: dict[str, HubTensor]


class ExternalData(_Schema):
    """The file beside the model that holds the weights of a graph over protobuf's size limit."""

    filename: str = Field(pattern=r"^[^/\\\x00]+\.data$")  # never a path, since it is read, copied and uploaded
    sha256: str


class Manifest(_VersionHeader):
    """The description of a model. `wsoldeploy info MODEL --json` prints it."""

    kind: ModelKind = "map"
    name: str
    description: str
    classes: list[str]
    input: InputEntry
    tissue: TissueEntry | None = None
    anomaly: AnomalyEntry | None = Field(default=None, exclude_if=lambda value: value is None)
    multi_label: MultiLabelEntry | None = Field(default=None, exclude_if=lambda value: value is None)
    map_scale: MapScale = "probability"
    ranking: Ranking = "surest"
    threshold: ThresholdEntry
    corrections: CorrectionsEntry | None = Field(default=None, exclude_if=lambda value: value is None)
    epoch: int | None  # None for a classifier that was trained elsewhere
    curves: Curves
    method: str
    backbone: str
    license: str
    export_check: ExportCheck | None = None
    evidence: Evidence | None = Field(default=None, exclude_if=lambda value: value is None)
    hub_weights: HubWeights | None = None
    other_hub_weights: list[HubWeights] = Field(default=[], exclude_if=lambda value: not value)  # of further networks
    external_data: ExternalData | None = Field(default=None, exclude_if=lambda value: value is None)
    graph_sha256: str | None = None  # of the serialized ONNX graph with its weights; absent in files of release 0.1.0

    @model_validator(mode="after")
    def _validate_background_class(self) -> Self:
        for kind, entry in (("a histology", self.tissue), ("an anomaly", self.anomaly)):
            if entry and (len(self.classes) < 2 or entry.background_class not in (None, *self.classes)):
                raise ValueError(f"{kind} model needs two or more classes, which must include its background class")
        if self.multi_label and len(self.multi_label.class_thresholds) != len(self.classes):
            raise ValueError("a multi-label model needs one threshold per class")
        return self

    @property
    def task(self) -> TaskConfig:
        return entry.to_task() if (entry := self.tissue or self.anomaly or self.multi_label) else TaskConfig()

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            self.classes,
            self.input.size,
            self.kind,
            self.map_scale,
            self.ranking,
            self.task,
            self.input.intensity_range,
        )

    @property
    def required_format_version(self) -> int:
        """Return 2 if release 0.1.0, which ignores unknown keys, would misread the model."""
        entries = self.input.intensity_range, self.anomaly, self.multi_label, self.external_data, self.other_hub_weights
        return 2 if any(entries) or (self.tissue and self.tissue.has_format_2_keys) else 1

    @property
    def supports_int8(self) -> bool:
        return self.export_check is not None and self.export_check.int8_permitted


def parse_manifest(text: bytes, model_name: str) -> Manifest:
    """Parse a manifest of any supported format. A migration from an older format belongs here."""
    version = _VersionHeader.model_validate_json(text).format_version
    if version > MAX_FORMAT_VERSION:
        raise ModelError(f"{model_name} has model format {version}, so it needs a newer wsoldeploy.")
    return Manifest.model_validate_json(text)
