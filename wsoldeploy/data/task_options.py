"""The user's options for the localization task, and their resolution from a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from wsoldeploy.data.preset_selection import select_preset
from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.utils.arguments import reject_arguments, validate_ranges
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.constants import ANOMALY_INPUT_SIZE, MIN_WINDOW_SIZE, PresetName
from wsoldeploy.vision.augmentation import MAX_ZOOM
from wsoldeploy.vision.multiscale import MultiscaleConfig, select_window_size
from wsoldeploy.vision.presets import HISTOLOGY
from wsoldeploy.vision.tiling import TilingConfig
from wsoldeploy.vision.types import TargetType

MAX_DEFAULT_WINDOW_SIZE = 350  # in a larger window, nuclei would vanish at the encoder's input size

_MIN_OVERLAP = 1 / 16  # one patch, over which adjacent maps are blended


@dataclass(frozen=True)
class TaskOptions:
    """None means that the value is inferred from the samples."""

    preset: PresetName = "photos"
    background: str | None = None
    window: int | None = None
    mpp: float | None = None
    is_multi_label: bool = False

    def __post_init__(self) -> None:
        validate_ranges(window=self.window, mpp=self.mpp)
        if self.preset != "histology":
            reject_arguments("applies only to histology tiles", mpp=self.mpp)
        if self.preset == "photos":
            reject_arguments("applies only to the presets anomaly and histology", window=self.window)
            select_preset([], preset="photos", background=self.background)

    def resolve_task(self, samples: Sequence[VerifiedSample], target_type: TargetType = "mask") -> TaskConfig:
        """`target_type` is that of the pseudo labels. Only the anomaly preset has both."""
        if self.preset == "photos":
            return TaskConfig(is_multi_label=self.is_multi_label)
        classes = sort_class_names(label for sample in samples for label in sample.labels or ())
        background_class = select_preset(classes, preset=self.preset, background=self.background).background_class
        if self.preset == "anomaly" and target_type == "box":
            reject_arguments("does not apply to salient objects, which are localized as a whole", window=self.window)
            return TaskConfig(background_class=background_class)
        sizes = [sample.size for sample in samples]
        if self.preset == "anomaly":
            multiscale = MultiscaleConfig(self.window or select_window_size(sizes, ANOMALY_INPUT_SIZE))
            return TaskConfig(background_class=background_class, target_type="mask", multiscale=multiscale)
        window_size = self.window or max(MIN_WINDOW_SIZE, min(MAX_DEFAULT_WINDOW_SIZE, median_low(map(min, sizes))))
        tiling = TilingConfig(window_size, self.mpp)
        if not background_class:  # with one, the mean of overlapping windows suppresses false alarms
            tiling = replace(tiling, overlap=_MIN_OVERLAP, max_stretch=MAX_ZOOM)
        return TaskConfig(tiling, background_class, HISTOLOGY, "mask")
