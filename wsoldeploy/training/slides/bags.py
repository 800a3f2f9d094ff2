"""A slide as a bag of instances: one embedding for each window of tissue, cached on disk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched

import cv2
import numpy as np
from numpy.typing import NDArray

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.encoders import COLOR_CHANNEL_COUNT, WindowEncoder
from wsoldeploy.nn.features import FeatureExtractor, create_feature_extractor
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.cache import compute_cache_key, get_cache_directory
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.utils.locks import lock_directory
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.slides import open_image_source
from wsoldeploy.vision.tiling import resolve_window_size
from wsoldeploy.vision.types import FloatArray, Pixels

_VERSION = 1  # part of the cache key: increment it when the embeddings change
_MIN_TISSUE_FRACTION = 0.25
_CALIBRATION_WINDOW_COUNT = 16
_WINDOWS_PER_CHUNK = 1024


@dataclass(frozen=True)
class Bag:
    slide: VerifiedSample
    records: ArrayCache  # each has a window's `embedding`, and its `box` in pixels of the slide

    def __len__(self) -> int:
        return len(self.records)

    def load_embeddings(self, indices: Sequence[int]) -> FloatArray:
        return self.records.load_batch(indices)[0].astype(np.float32)

    def iterate_chunks(self) -> Iterator[FloatArray]:
        return map(self.load_embeddings, batched(range(len(self)), _WINDOWS_PER_CHUNK, strict=False))


class SlideEncoder:
    """`mpp` overrides the pixel size in the slides' metadata."""

    def __init__(self, backbone: str | None, task: TaskConfig, mpp: float | None, device: str) -> None:
        assert task.tiling
        self._backbone, self._task, self._tiling, self._mpp, self._device = backbone, task, task.tiling, mpp, device
        self._get_encoder = cache(partial(WindowEncoder, backbone, task, is_stain_normalized=True))
        self._extract_features: FeatureExtractor | None = None

    def encode_slide(self, slide: VerifiedSample) -> Bag:
        """Resume from the cache. Raise `ImageError` if the slide cannot be read, or has no tissue."""
        image = open_image_source(slide.path)
        boxes = self._list_windows(image)

        def read_input(box: NDArray[np.int64]) -> Pixels:
            return read_window(image, box, self._get_encoder().input_size)

        def compute_record(index: int) -> ArrayRecord:
            if self._extract_features is None:  # the cache makes its first call alone
                windows = map(read_input, subsample_evenly(list(boxes), _CALIBRATION_WINDOW_COUNT))
                self._extract_features = create_feature_extractor(self._get_encoder(), windows, self._device)
            tokens = self._extract_features(read_input(boxes[index]))
            return {"embedding": tokens[:, :-COLOR_CHANNEL_COUNT].mean(axis=0).astype(np.float16), "box": boxes[index]}

        key = compute_cache_key(_VERSION, slide.sha256, self._backbone, boxes.tolist())
        with lock_directory(directory := get_cache_directory() / "slides" / key, [], blocking=True):
            return Bag(slide, ArrayCache(directory, len(boxes), compute_record, f"Encoding {slide.path.name}"))

    def _list_windows(self, image: DecodedImage) -> NDArray[np.int64]:
        """Return the box of each window with tissue. The windows cover the image with the least overlap."""
        side = min(resolve_window_size(image, self._tiling, self._mpp)[0], *image.size)
        column_count, row_count = (math.ceil(length / side - 0.1) for length in image.size)
        tissue_mask = self._task.preset.content_filter(image.image)
        assert tissue_mask is not None
        fractions = cv2.resize(tissue_mask.astype(np.float32), (column_count, row_count), interpolation=cv2.INTER_AREA)
        rows, columns = np.nonzero(fractions >= _MIN_TISSUE_FRACTION)
        if not len(rows):
            raise ImageError(f"no {self._task.preset.content_name} was found")
        lefts = np.linspace(0, image.size[0] - side, column_count)[columns]
        tops = np.linspace(0, image.size[1] - side, row_count)[rows]
        return np.stack([lefts, tops, lefts + side, tops + side], axis=1).round().astype(np.int64)


def read_window(image: DecodedImage, box: NDArray[np.int64], size: int) -> Pixels:
    return np.asarray(image.read_region(tuple(box.tolist()), (size, size)))
