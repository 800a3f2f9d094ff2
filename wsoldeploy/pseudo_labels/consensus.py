"""The `consensus` source: one soft mask per photo, from the votes of LOST and TokenCut at several scales."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.nn.dino import DINO_PATCH_SIZE, DinoKeyExtractor
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput
from wsoldeploy.pseudo_labels.discovery import run_lost, run_tokencut
from wsoldeploy.pseudo_labels.seeded.grabcut import run_grabcut
from wsoldeploy.vision.images import decode_image
from wsoldeploy.vision.types import FloatArray, Mask

MASK_SIZE = 168

_VOTE_WEIGHTS = {run_tokencut: 3.0, run_lost: 1.0}  # LOST often finds only a part, such as a head
_SAME_OBJECT_IOU = 0.5
_GRABCUT_WEIGHT = 0.35  # it removes legs and tails, so confident votes must be able to override it


class ConsensusSource(PseudoLabelSource):
    """The confidence is the agreement of the votes, from 0 to 1."""

    @property
    def description(self) -> str:
        return "pseudo boxes on which LOST and TokenCut agree"

    def get_cache_key(self) -> object:
        return self.config.scales

    def prepare(self, work_directory: Path) -> None:
        self._extractor = DinoKeyExtractor(self.device)
        self._extractor.optimize_for_throughput()

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        image = decode_image(sample.image_source, max(self.config.scales)).image
        return fuse_votes(image, collect_votes(self._extractor, image, self.config.scales))


def collect_votes(extractor: DinoKeyExtractor, image: Image.Image, scales: Sequence[int]) -> list[Mask]:
    """Return TokenCut's and LOST's patch masks at each scale, which is the square root of the area in pixels."""
    votes: list[Mask] = []
    for index, scale in enumerate(scales):
        zoom = scale / (image.width * image.height) ** 0.5
        width, height = (DINO_PATCH_SIZE * max(2, round(side * zoom / DINO_PATCH_SIZE)) for side in image.size)
        resized, is_flipped = image.resize((width, height), Image.Resampling.BICUBIC), index % 2 == 1
        patches = extractor.extract_keys(ImageOps.mirror(resized) if is_flipped else resized)
        votes += [run_method(patches)[:, :: -1 if is_flipped else 1] for run_method in _VOTE_WEIGHTS]
    return votes


def fuse_votes(image: Image.Image, votes: Sequence[Mask]) -> SourceOutput:
    """Average the votes for the object with the most support, and refine the mask's edges.

    The box is the median of the votes' boxes, so that validation does not reward copying the fused mask's errors.
    """
    soft_masks = np.stack([cv2.resize(vote.astype(np.float32), (MASK_SIZE, MASK_SIZE)) for vote in votes])
    binary_masks = (soft_masks > 0.5).reshape(len(votes), -1).astype(np.float32)
    intersections = binary_masks @ binary_masks.T
    areas = intersections.diagonal()
    ious = intersections / (areas + areas[:, None] - intersections).clip(min=1)
    is_object = np.array([not is_background_mask(vote) for vote in votes])
    support = (ious * is_object * is_object[:, None]).mean(axis=1)
    medoid_index = support.argmax()
    if not support[medoid_index]:
        return SourceOutput(None, np.zeros_like(soft_masks[0]), 0.0)
    weights = np.resize(list(_VOTE_WEIGHTS.values()), len(votes)) * (ious[medoid_index] > _SAME_OBJECT_IOU)
    mean_mask = np.average(soft_masks, axis=0, weights=weights).astype(np.float32)
    box = np.quantile(
        [_find_normalized_box(vote) for vote in votes], 0.5, axis=0, weights=weights, method="inverted_cdf"
    )
    return SourceOutput(box.tolist(), refine_with_grabcut(image, mean_mask), float(support[medoid_index]))


def is_background_mask(mask: Mask) -> bool:
    """An object rarely covers three corners."""
    return bool(mask[[0, 0, -1, -1], [0, -1, 0, -1]].sum() >= 3)


def refine_with_grabcut(image: Image.Image, soft_mask: FloatArray) -> FloatArray:
    """`soft_mask` has `MASK_SIZE` pixels per side."""
    binary_mask = soft_mask > 0.5
    if binary_mask.all() or not binary_mask.any():
        return soft_mask
    refined_mask = run_grabcut(image, binary_mask)
    if refined_mask.sum() < 0.5 * binary_mask.sum():  # GrabCut erases an object with its background's colors
        return soft_mask
    return np.asarray(_GRABCUT_WEIGHT * refined_mask + (1 - _GRABCUT_WEIGHT) * soft_mask, dtype=np.float32)


def _find_normalized_box(mask: Mask) -> list[float]:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    row_count, column_count = mask.shape
    return [left / column_count, top / row_count, (left + width) / column_count, (top + height) / row_count]
