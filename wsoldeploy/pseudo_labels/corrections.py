"""The boxes and masks that a user passed to `train --corrections`, as targets for training."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.utils.cache import compute_cache_key
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Mask, Size

MAX_MASK_SIDE = 1024


class CorrectedObject(NamedTuple):
    label: str | None
    box: FloatXyxy  # normalized
    mask: Mask | None  # covers the whole image; None if only the box is known

    @property
    def area(self) -> float:
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])

    def render_extent(self, size: Size) -> FloatArray:
        """Return the pixels that may belong to the object."""
        return self._render_mask(size, is_rounded=False)

    def render_interior(self, size: Size) -> FloatArray:
        """Return the pixels that probably belong to the object. Of a box, that is the inscribed ellipse."""
        return self._render_mask(size, is_rounded=True)

    def _render_mask(self, size: Size, *, is_rounded: bool) -> FloatArray:
        if self.mask is not None and self.mask.any():
            return np.asarray(cv2.resize(self.mask.astype(np.float32), size, interpolation=cv2.INTER_AREA), np.float32)
        corners = np.reshape(self.box, (2, 2)) * size
        center, radii = corners.mean(axis=0), np.maximum(np.diff(corners, axis=0)[0] / 2, 0.75)  # covers a pixel
        x, y = (np.square((np.arange(size[axis]) + 0.5 - center[axis]) / radii[axis]) for axis in (0, 1))
        return np.asarray((np.add if is_rounded else np.maximum)(x, y[:, None]) <= 1, np.float32)


@dataclass(frozen=True, eq=False)
class Correction:
    """All objects of one image. Without any, the image has none."""

    objects: list[CorrectedObject]

    def compute_checksum(self) -> str:
        masks = (b"" if item.mask is None else item.mask.tobytes() for item in self.objects)
        return compute_cache_key([item[:2] for item in self.objects], hashlib.sha256(b"".join(masks)).hexdigest())


Corrections = Mapping[Path, Correction]  # by the path of the image


def compute_corrections_key(corrections: Corrections, samples: Iterable[VerifiedSample]) -> str | None:
    """Identify the corrections of `samples` by content. Return None if there are none."""
    checksums = sorted(
        (sample.sha256, corrections[sample.path].compute_checksum()) for sample in samples if sample.is_corrected
    )
    return compute_cache_key(checksums) if checksums else None
