"""The interface of the preprocessing and postprocessing around an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from wsoldeploy.inference.engine import NetworkOutput
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.utils.errors import ImageLimitError
from wsoldeploy.vision.images import DecodedImage, ImageSource, decode_image, resize_to_square, snapshot_image_source
from wsoldeploy.vision.types import Pixels


@dataclass(frozen=True, eq=False)
class PreparedImage:
    """An image and its network inputs."""

    image: DecodedImage
    inputs: Sequence[Pixels]


@dataclass(frozen=True)
class LazyInputs[Window](Sequence[Pixels]):
    """Reads a window on access, since all windows of a slide would not fit in memory."""

    windows: Sequence[Window]
    read_window: Callable[[Window], Pixels]

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: Any) -> Any:
        return self.read_window(self.windows[index])


class Predictor(ABC):
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def snapshot_source(self, source: ImageSource) -> ImageSource | None:
        """Return a source that stays valid while it is queued, or None if `source` is too large to copy."""
        return snapshot_image_source(source, self.spec.intensity_range)

    def preprocess(self, source: ImageSource) -> PreparedImage:
        image = decode_image(source, self.spec.input_size, self.spec.intensity_range)
        return PreparedImage(image, [resize_to_square(image.image, self.spec.input_size)])

    @abstractmethod
    def postprocess(
        self, prepared: PreparedImage, outputs: Iterable[NetworkOutput], class_index: int | None
    ) -> RawPrediction:
        """Combine `outputs`, which the engine computed from `prepared.inputs` and `class_index`."""


def validate_window_count(window_count: int, max_window_count: int | None) -> None:
    if max_window_count and window_count > max_window_count:
        raise ImageLimitError(f"it needs {window_count:,} windows, and the limit is {max_window_count:,}")
