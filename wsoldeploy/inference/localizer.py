"""The public inference API."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import get_args

from wsoldeploy.inference.devices import create_engine
from wsoldeploy.inference.engine import NetworkOutput
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.inference.model_file import ModelFile, load_model_file
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.inference.predictors.factory import create_predictor
from wsoldeploy.utils.arguments import validate_choice, validate_ranges
from wsoldeploy.utils.class_names import find_class_index, normalize_class_name
from wsoldeploy.utils.constants import DEFAULT_MODEL, Device, Precision, StrPath
from wsoldeploy.utils.errors import InputError, convert_memory_errors, format_truncated_list
from wsoldeploy.utils.pipelines import Steps, run_steps
from wsoldeploy.vision.images import ImageSource
from wsoldeploy.vision.results import Result


class Localizer:
    """Localizes objects in images. An instance is thread-safe.

    Args:
        model: A built-in name, the path of an `.onnx` file, or `hf:owner/repo[@revision]`.
        threshold: From 0 to 1. None uses the threshold that is stored in the model.
        class_name: The class to localize. None selects the highest-scoring class of each image.
        device: "auto" uses CUDA if it works, and otherwise the CPU.
        precision: "auto" uses int8 on a CPU and half on a GPU if the model passes that check, and otherwise float.
        mpp: For a histology model, the images' microns per pixel. It overrides the value in their metadata.
        most_windows: The maximum number of windows, for a model that has them. A larger image raises `ImageError`.

    Raises:
        InputError: An argument is invalid.
        ModelError: The model is missing or corrupt.
        RuntimeEnvironmentError: ONNX Runtime, the GPU or a download is unavailable.
    """

    def __init__(
        self,
        model: StrPath | ModelFile = DEFAULT_MODEL,
        *,
        threshold: float | None = None,
        class_name: str | None = None,
        device: Device = "auto",
        precision: Precision = "auto",
        mpp: float | None = None,
        most_windows: int | None = None,
    ) -> None:
        validate_choice("device", device, get_args(Device))
        validate_choice("precision", precision, get_args(Precision))
        validate_ranges(threshold=None if threshold is None else float(threshold), mpp=mpp)
        self.model = model if isinstance(model, ModelFile) else load_model_file(model)
        manifest = self.model.manifest
        _validate_mpp(manifest, mpp)
        self.spec, self.classes, self.mpp = manifest.spec, manifest.classes, mpp
        self.threshold = manifest.threshold.value if threshold is None else float(threshold)
        self.class_name = None if class_name is None else self.classes[self._get_class_index(class_name)]
        self.engine, self.device, self.precision = create_engine(self.model, device, precision)
        self._predictor = create_predictor(self.spec, mpp, most_windows)

    def __call__(self, image: ImageSource, class_name: str | None = None) -> Result:
        """Localize in one image.

        Args:
            image: A path, the bytes of an image file, a binary file object, a PIL image, or an RGB array.
            class_name: Overrides the constructor's `class_name`.

        Raises:
            ImageError: `image` cannot be decoded, or exceeds a limit or the available memory.
        """
        with convert_memory_errors():
            return self.predict_raw(image, class_name).apply_threshold(self.threshold)

    def stream(self, images: Iterable[ImageSource]) -> Iterator[Result]:
        """Localize in `images` on all cores, and yield the results in order.

        Each image is copied when it is taken from `images`, so the caller may reuse its buffer. If `images` raises or
        an image fails, the results of all earlier images are yielded before the exception is raised.
        """

        def snapshot_or_localize(image: ImageSource) -> ImageSource | Result:
            """A file that is too large to copy is processed before the caller can overwrite it."""
            snapshot = self._predictor.snapshot_source(image)
            return self(image) if snapshot is None else snapshot

        def localize_item(item: ImageSource | Result) -> Steps[Result]:
            if isinstance(item, Result):
                return item
            with convert_memory_errors():
                return (yield from self.start_prediction(item)).apply_threshold(self.threshold)

        return self.engine.map_steps(localize_item, map(snapshot_or_localize, images))

    def predict_raw(
        self, image: ImageSource, class_name: str | None = None, on_progress: Callable[[float], None] | None = None
    ) -> RawPrediction:
        """Run inference on `image`, and return the prediction before thresholding.

        `on_progress` is called after each window with that window's fraction of the image.
        """
        return run_steps(self.start_prediction(image, class_name, on_progress))

    def start_prediction(
        self, image: ImageSource, class_name: str | None = None, on_progress: Callable[[float], None] | None = None
    ) -> Steps[RawPrediction]:
        """Like `predict_raw`, for a function that is passed to `engine.map_steps`."""
        class_name = self.class_name if class_name is None else class_name
        class_index = None if class_name is None else self._get_class_index(class_name)
        with convert_memory_errors():
            prepared = self._predictor.preprocess(image)
            outputs = yield from self.engine.start_batch(prepared.inputs, class_index)
            if on_progress:
                outputs = _report_each_output(outputs, len(prepared.inputs), on_progress)
            return self._predictor.postprocess(prepared, outputs, class_index)

    def _get_class_index(self, class_name: str) -> int:
        prefix = f"Invalid `class_name` {class_name!r}: the model '{self.model.manifest.name}'"
        if not self.classes:
            raise InputError(f"{prefix} has no classes, and localizes objects of any kind.")
        if (class_index := find_class_index(class_name, self.classes)) is None:
            query = normalize_class_name(class_name).casefold()
            similar_names = [name for name in self.classes if query in normalize_class_name(name).casefold()]
            similar_names = similar_names or get_close_matches(class_name, self.classes)
            hint = f"The closest are {format_truncated_list(similar_names)}" if similar_names else "See wsoldeploy info"
            raise InputError(f"{prefix} has no such class. {hint}.")
        if class_index == self.spec.background_index:
            raise InputError(f"{prefix} has no regions for its background class.")
        return class_index


def _validate_mpp(manifest: Manifest, mpp: float | None) -> None:
    tiling = manifest.task.tiling
    if mpp and not tiling:
        raise InputError(f"`mpp` applies only to histology models, and '{manifest.name}' is not one.")
    if mpp and tiling and not tiling.mpp:
        raise InputError(f"`mpp` cannot be applied: '{manifest.name}' records no pixel size. Train it with `mpp`.")


def _report_each_output(
    outputs: Iterable[NetworkOutput], count: int, on_progress: Callable[[float], None]
) -> Iterator[NetworkOutput]:
    for output in outputs:
        on_progress(1 / count)
        yield output
