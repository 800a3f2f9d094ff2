"""The patch-level sources, `tissue` and `tumor`: pseudo masks from a linear probe on sliding windows."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
import torch

from wsoldeploy.data.samples import VerifiedSample, get_fingerprints, sample_class_balanced_indices
from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn import patch_probe
from wsoldeploy.nn.encoders import WindowEncoder
from wsoldeploy.nn.features import create_feature_extractor
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput, create_mask_output
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.augmentation import composite_occluder, crop_random_window
from wsoldeploy.vision.images import decode_image
from wsoldeploy.vision.regions import find_regions_with_min_size
from wsoldeploy.vision.tiling import WindowGrid, WindowIndex
from wsoldeploy.vision.types import FloatArray, Pixels

_WINDOWS_PER_IMAGE, _MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 8, 200, 800
_MAX_TOKEN_VALUE_COUNT = 180_000_000  # bounds the memory with a wide encoder
_BACKGROUND_COMPOSITE_PROBABILITY = 0.6
_CALIBRATION_WINDOW_COUNT = 16
_SMOOTHING_PASS_COUNT = 3
_LOGIT_SCALE = 4
_TUMOR_SCORE_GAIN = 2  # its smoothed scores are less noisy, so its masks can be sharper


class PatchSource(PseudoLabelSource):
    """Unlike a trained model, it uses each image's label, and averages two orientations of each window."""

    version = 2
    min_class_count = 2
    is_stain_normalized: ClassVar[bool] = False

    def __init__(self, config: SourceConfig, samples: Sequence[VerifiedSample], task: TaskConfig, device: str) -> None:
        super().__init__(config, samples, task, device)
        assert task.tiling
        self._tiling = task.tiling

    def get_cache_key(self) -> object:
        fingerprints = sorted(get_fingerprints(self.samples))
        return fingerprints, self.config.backbone, self._tiling.window_size, self.task.background_class

    def prepare(self, work_directory: Path) -> None:
        self._encoder = encoder = WindowEncoder(
            self.config.backbone, self.task, is_stain_normalized=self.is_stain_normalized
        )
        self._input_size = encoder.input_size
        max_count = min(_MAX_WINDOW_COUNT, _MAX_TOKEN_VALUE_COUNT // (encoder.channel_count * encoder.grid_size**2))
        window_count = min(max_count, max(_MIN_WINDOW_COUNT, _WINDOWS_PER_IMAGE * len(self.samples)))
        samples = [self.samples[index] for index in sample_class_balanced_indices(self.samples, window_count)]
        background_samples = [sample for sample in samples if sample.label == self.task.background_class]

        def create_window(index: int) -> tuple[Pixels, FloatArray]:
            rng = np.random.default_rng(index)
            pixels, candidate_mask = self._crop_window(samples[index], rng)
            # A token depends on its whole window, so some known background must be adjacent to foreground.
            if background_samples and rng.random() < _BACKGROUND_COMPOSITE_PROBABILITY:
                occluder, _ = self._crop_window(background_samples[rng.integers(len(background_samples))], rng)
                pixels, candidate_mask = composite_occluder(pixels, candidate_mask, occluder, rng)
            return self.task.preset.jitter_color(pixels, rng) if index % 2 else pixels, candidate_mask

        def compute_record(index: int) -> ArrayRecord:
            pixels, candidate_mask = create_window(index)
            coverage = cv2.resize(candidate_mask, (encoder.grid_size,) * 2, interpolation=cv2.INTER_AREA).flatten()
            return {"tokens": self._extract_features(pixels).astype(np.float16), "candidate_mask": coverage > 0.5}

        calibration_indices = subsample_evenly(range(len(samples)), _CALIBRATION_WINDOW_COUNT)
        calibration_windows = (create_window(index)[0] for index in calibration_indices)
        self._extract_features = create_feature_extractor(encoder, calibration_windows, self.device)
        cache = ArrayCache(work_directory, len(samples), compute_record, "Encoding windows")
        tokens, candidate_mask = map(torch.from_numpy, cache.load_batch(range(len(cache))))
        tokens = tokens.float()
        if background_samples:
            self._probe = patch_probe.fit_probe_with_background(tokens, candidate_mask, self._compute_affinity(tokens))
        else:
            class_indices = torch.tensor([self.classes.index(sample.label or "") for sample in samples])
            self._probe = patch_probe.fit_probe_without_background(tokens, class_indices)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        grid = WindowGrid(sample.size, self._tiling.window_size, self._input_size, self._tiling.min_region_fraction)
        if sample.label == self.task.background_class:
            return SourceOutput(None, np.zeros(grid.map_shape, np.float32))
        image = decode_image(sample.image_source)

        def compute_window_map(window: WindowIndex) -> tuple[WindowIndex, FloatArray]:
            scores = self._score_window(grid.read_window(image, window))
            return window, 1 / (1 + np.exp(-_LOGIT_SCALE * cv2.resize(scores, (grid.window_map_size,) * 2)))

        windows = grid.list_windows(self.task.preset.content_filter(image.image))
        mask = grid.blend_maps(map(compute_window_map, windows))
        regions = find_regions_with_min_size(mask, PSEUDO_MASK_THRESHOLD, grid.min_region_size, sample.size)
        return create_mask_output(mask, regions, sample)

    def _crop_window(self, sample: VerifiedSample, rng: np.random.Generator) -> tuple[Pixels, FloatArray]:
        """Return the pixels, and a mask of where foreground is possible."""
        candidate_mask = np.full((1, 1), sample.label != self.task.background_class, np.float32)
        image = decode_image(sample.image_source).image
        return crop_random_window(image, candidate_mask, self._tiling.window_size, self._input_size, rng)

    def _compute_affinity(self, tokens: torch.Tensor) -> torch.Tensor | None:
        return None

    def _score_window(self, pixels: Pixels) -> FloatArray:
        transposed_scores = self._score_patches(pixels.transpose(1, 0, 2)[::-1, ::-1]).T[::-1, ::-1]
        return np.asarray((self._score_patches(pixels) + transposed_scores) / 2, np.float32)

    def _score_patches(self, pixels: Pixels) -> FloatArray:
        scores = self._probe(torch.from_numpy(self._extract_features(np.ascontiguousarray(pixels))))[None]
        if self.task.background_class:
            return patch_probe.reshape_to_grids(patch_probe.smooth_scores(scores, _SMOOTHING_PASS_COUNT))[0, 0].numpy()
        return patch_probe.fill_holes(patch_probe.reshape_to_grids(scores))[0, 0].numpy()


class TumorSource(PatchSource):
    """Separates the lesion in a positive tile from the tissue around it, along the edges of similar patches."""

    version = 1
    is_stain_normalized = True

    def __init__(self, config: SourceConfig, samples: Sequence[VerifiedSample], task: TaskConfig, device: str) -> None:
        super().__init__(config, samples, task, device)
        if not task.background_class:
            raise InputError(f"The source {config.name} needs a class such as normal: pass it as `background`.")

    def _compute_affinity(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(map(self._encoder.compute_affinity, tokens.split(16))))

    def _score_window(self, pixels: Pixels) -> FloatArray:
        tokens = torch.from_numpy(self._extract_features(pixels))
        scores = _TUMOR_SCORE_GAIN * self._encoder.compute_affinity(tokens) @ self._probe(tokens)
        return patch_probe.reshape_to_grids(scores[None])[0, 0].numpy()
