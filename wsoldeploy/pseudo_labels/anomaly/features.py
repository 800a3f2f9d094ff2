"""The cached features of the training views, and the sampling of batches from them."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.anomaly import AnomalyEncoder
from wsoldeploy.nn.devices import limit_torch_threads
from wsoldeploy.nn.features import FeatureExtractor, create_feature_extractor
from wsoldeploy.pseudo_labels.anomaly.views import View, ViewRenderer, plan_views
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.types import FloatArray, Pixels

# The views of each kind in a batch.
SYNTHETIC_COUNT, NEGATIVE_COUNT, POSITIVE_COUNT = 6, 4, 4

_DONOR_COUNT, _CALIBRATION_VIEW_COUNT, _WHITENING_VIEW_COUNT = 32, 8, 64
_MASK_DILATION_SIZE = 7  # pixels; a thinner mask would vanish at the resolution of the map
_CLASS_BALANCE_EXPONENT = 0.5


def dilate_defect_mask(mask: FloatArray, map_size: int) -> FloatArray:
    """Return the training target for the mask of a synthetic defect."""
    dilated_mask = cv2.dilate(mask, np.ones((_MASK_DILATION_SIZE,) * 2, np.uint8))
    return np.asarray(cv2.resize(dilated_mask, (map_size, map_size), interpolation=cv2.INTER_AREA), np.float32)


class ViewFeatures:
    """Encodes the views of `samples` into `directory`, unless they are there, and sets the encoder's projection."""

    def __init__(
        self, samples: Sequence[VerifiedSample], task: TaskConfig, encoder: AnomalyEncoder, directory: Path, device: str
    ) -> None:
        self.views, self._encoder, self._device = plan_views(samples, task), encoder, device
        self.synthetic_indices, self.negative_indices, self.positive_indices = list[int](), list[int](), list[int]()
        for index, view in enumerate(self.views):
            is_negative = view.sample.label == task.background_class
            real_indices = self.negative_indices if is_negative else self.positive_indices
            if not view.is_correction_copy:
                (real_indices if view.defect_seed is None else self.synthetic_indices).append(index)
        self._get_extractor = cache(self._create_extractor)
        whitening = ArrayCache(directory / "whitening", 1, self._compute_whitening, "Whitening features")[0]
        encoder.projection.load_state_dict({key: torch.tensor(whitening[key]) for key in ("weight", "bias")})
        with limit_torch_threads():
            self.cache = ArrayCache(directory / "views", len(self.views), self._compute_record, "Encoding windows")

    def load_batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the features, channels first, and the masks of the synthetic defects."""
        features, masks = map(torch.from_numpy, self.cache.load_batch(indices))
        return features.float().permute(0, 3, 1, 2), masks / 255

    def encode_views(self, views: Sequence[View]) -> Tensor:
        """Return the features of `views`, which need not be cached."""
        features = [self._encode_pixels(self._renderer.render_view(view)[0]) for view in views]
        return torch.from_numpy(np.stack(features)).permute(0, 3, 1, 2)

    def sample_known_indices(self) -> list[int]:
        """Return the views of a batch whose masks are known exactly: synthetic defects, and then negatives."""
        groups = (self.synthetic_indices, SYNTHETIC_COUNT), (self.negative_indices, NEGATIVE_COUNT)
        return [indices[index] for indices, count in groups for index in torch.randint(len(indices), (count,)).tolist()]

    def sample_positive_indices(self, candidates: Sequence[int]) -> list[int]:
        """Return the positive views of a batch. The `candidates` of a rare class are more likely."""
        if not candidates:
            return []
        counts = Counter(labels := [self.views[index].sample.label for index in candidates])
        weights = torch.tensor([counts[label] ** -_CLASS_BALANCE_EXPONENT for label in labels])
        return [candidates[index] for index in torch.multinomial(weights, POSITIVE_COUNT, replacement=True).tolist()]

    @cached_property
    def _renderer(self) -> ViewRenderer:
        return ViewRenderer([self.views[index] for index in subsample_evenly(self.negative_indices, _DONOR_COUNT)])

    def _create_extractor(self) -> FeatureExtractor:
        images = [self._renderer.render_view(view)[0] for view in subsample_evenly(self.views, _CALIBRATION_VIEW_COUNT)]
        return create_feature_extractor(self._encoder.vit, images, self._device)

    def _encode_pixels(self, pixels: Pixels) -> FloatArray:
        tokens = torch.from_numpy(self._get_extractor()(pixels))[None].to(self._encoder.projection.weight.device)
        return np.ascontiguousarray(self._encoder.project_tokens(tokens)[0].permute(1, 2, 0).cpu().numpy())

    def _compute_whitening(self, _: int) -> ArrayRecord:
        extract_features, render_view = self._get_extractor(), self._renderer.render_view
        views = subsample_evenly(self.views, _WHITENING_VIEW_COUNT)
        tokens = np.concatenate(list(map_in_order(lambda view: extract_features(render_view(view)[0])[1:], views)))
        weight, bias = self._encoder.compute_whitening(torch.from_numpy(tokens))
        return {"weight": weight.contiguous().numpy(), "bias": bias.numpy()}

    def _compute_record(self, index: int) -> ArrayRecord:
        pixels, mask = self._renderer.render_view(self.views[index])
        coverage = dilate_defect_mask(mask, self._encoder.map_size)
        return {
            "features": self._encode_pixels(pixels).astype(np.float16),
            "mask": cv2.convertScaleAbs(coverage, alpha=255),
        }
