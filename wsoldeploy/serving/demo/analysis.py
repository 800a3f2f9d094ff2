"""Inference for the page, and the cache of its predictions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count
from PIL import Image

from wsoldeploy.evaluation.threshold import THRESHOLDS
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.serving.demo.errors import create_load_error
from wsoldeploy.serving.demo.rendering import encode_data_url
from wsoldeploy.serving.demo.uploads import validate_image_file
from wsoldeploy.serving.limits import MAX_QUEUE_SIZE
from wsoldeploy.serving.model_pool import ModelPool
from wsoldeploy.utils.arguments import validate_choice
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.images import DecodedImage, ScaledImageFile, decode_image, downscale_image
from wsoldeploy.vision.slides import open_image_source
from wsoldeploy.vision.types import Xyxy

_PREVIEW_SIZE, _THUMBNAIL_SIZE = 800, 400
_MAX_CACHED_COUNT = 64  # each holds a preview image and a score map


class AnalysisKey(NamedTuple):
    path: Path  # that of an upload contains the hash of its content
    model_name: str
    class_name: str = ""  # empty for the model's own choice


@dataclass(frozen=True, eq=False)
class Analysis:
    """`prediction` holds only a preview of the image, so that the cache never keeps a large one in memory."""

    key: AnalysisKey
    manifest: Manifest
    prediction: RawPrediction

    @property
    def preview_image(self) -> Image.Image:
        return self.prediction.image.image

    @cached_property
    def thumbnail(self) -> Image.Image:
        return downscale_image(self.preview_image, _THUMBNAIL_SIZE)

    @cached_property
    def thumbnail_url(self) -> str:
        return encode_data_url(self.thumbnail)

    @property
    def image_source(self) -> ScaledImageFile:
        """The image as the model decodes it."""
        return ScaledImageFile(self.key.path, self.prediction.spec.intensity_range)

    @cached_property
    def top_boxes(self) -> list[Xyxy | None]:
        """The first box at each of `THRESHOLDS`."""
        return list(map(self.find_top_box, THRESHOLDS))

    def find_top_box(self, threshold: float) -> Xyxy | None:
        return next((box.xyxy for box in self.prediction.apply_threshold(threshold).boxes), None)

    def open_image(self) -> DecodedImage:
        """Read the file again, at full resolution."""
        spec = self.prediction.spec
        if spec.task.tiling:
            return open_image_source(self.key.path, spec.intensity_range)
        return decode_image(self.image_source)


class Analyzer:
    """Shared by all clients. Thread-safe."""

    def __init__(self, pool: ModelPool) -> None:
        self.pool = pool
        self.analyze_image = lru_cache(_MAX_CACHED_COUNT)(self._analyze_image)
        self._queue_slots, self._cores = threading.Semaphore(MAX_QUEUE_SIZE), threading.Semaphore(cpu_count())

    def load_localizer(self, model_name: str) -> Localizer:
        validate_choice("model", model_name, self.pool.model_files)
        try:
            return self.pool.get_localizer(model_name)
        except Exception as error:
            raise create_load_error(f"The model “{model_name}”", error) from error

    @contextmanager
    def reserve_core(self) -> Iterator[None]:
        """The page bypasses Gradio's queue, so that a cached result does not wait for other clients' inference."""
        if not self._queue_slots.acquire(blocking=False):
            raise InputError("The server is busy. Try again in a moment.")
        try:
            with self._cores:
                yield
        finally:
            self._queue_slots.release()

    def _analyze_image(self, key: AnalysisKey) -> Analysis:
        localizer = self.load_localizer(key.model_name)
        with self.reserve_core():
            validate_image_file(key.path)
            prediction = localizer.predict_raw(key.path, key.class_name or None)
            decoded, image = prediction.image, prediction.image.image
            if max(image.size) < min(_PREVIEW_SIZE, max(decoded.size)):
                image = decode_image(key.path, _PREVIEW_SIZE // 3, prediction.spec.intensity_range).image
        preview = decoded.replace_pixels(downscale_image(image, _PREVIEW_SIZE))
        return Analysis(key, localizer.model.manifest, replace(prediction, image=preview))
