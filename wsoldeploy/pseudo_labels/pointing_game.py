"""Selection of one box of the labeled class from class-agnostic proposals (Murtaza et al., WACV 2025)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wsoldeploy.vision.boxes import compute_iou_matrix, denormalize_box
from wsoldeploy.vision.types import FloatArray, Pixels

_TOP_FRACTION = 0.2
# Each scored proposal costs a classifier pass, so near-duplicates are removed and the rest are capped.
_MAX_SCORED_COUNT = 12
_DUPLICATE_IOU = 0.7


class ProposalSelection(NamedTuple):
    """All boxes are normalized."""

    selected: FloatArray | None
    scored: Sequence[FloatArray] = ()  # by the classifier
    rejected: Sequence[FloatArray] = ()


def select_proposal(
    proposals: FloatArray, cam_peak: tuple[float, float], score_box: Callable[[FloatArray], float]
) -> ProposalSelection:
    """Among the top fifth of `proposals` that contain `cam_peak`, select the one with the highest `score_box`."""
    contains_peak = (proposals[:, :2] <= cam_peak).all(axis=1) & (proposals[:, 2:] >= cam_peak).all(axis=1)
    indices = np.flatnonzero(contains_peak)
    top_indices = indices[indices < math.ceil(_TOP_FRACTION * len(proposals))]
    kept_indices: list[int] = []
    for index in (top_indices if len(top_indices) else indices).tolist():
        is_duplicate = (compute_iou_matrix(proposals[index], proposals[kept_indices]) > _DUPLICATE_IOU).any()
        if len(kept_indices) < _MAX_SCORED_COUNT and not is_duplicate:
            kept_indices.append(index)
    candidates: list[FloatArray] = list(proposals[kept_indices])
    selected = (
        max(candidates, key=score_box) if len(candidates) > 1 else next(iter([*candidates, *proposals[:1]]), None)
    )
    return ProposalSelection(selected, candidates, list(np.delete(proposals, kept_indices, axis=0)))


def mask_outside_box(pixels: Pixels, normalized_box: FloatArray) -> Pixels:
    """Return a copy that is black outside of the box."""
    x0, y0, x1, y1 = denormalize_box(normalized_box.tolist(), (pixels.shape[1], pixels.shape[0]))
    masked = np.zeros_like(pixels)
    masked[y0:y1, x0:x1] = pixels[y0:y1, x0:x1]
    return masked
