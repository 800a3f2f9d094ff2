"""The first box of each image at each epoch and threshold, on which any selection rule can be evaluated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.evaluation.threshold import THRESHOLDS, ThresholdEstimate, select_threshold
from wsoldeploy.utils.files import write_atomically
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.regions import compute_otsu_mask, find_regions
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Ranking, Size

OTSU_INDEX = len(THRESHOLDS)  # on the threshold axis

BoxesPerImage = Sequence[Sequence[FloatXyxy]]  # an image may have none


def find_top_boxes(score_map: FloatArray | None, image_size: Size, ranking: Ranking) -> NDArray[np.int32]:
    """Return the first box at each threshold and at Otsu's. A row of zeros means no box."""
    boxes = np.zeros((OTSU_INDEX + 1, 4), np.int32)
    if score_map is not None:
        for index, mask in enumerate(
            [*(score_map >= threshold for threshold in THRESHOLDS), compute_otsu_mask(score_map)]
        ):
            for region in find_regions(score_map, mask, image_size, ranking)[:1]:
                boxes[index] = region.xyxy
    return boxes


class BoxTable(NamedTuple):
    boxes: NDArray[np.int32]  # epoch, image, threshold, coordinate
    predicted_indices: NDArray[np.int64]  # the top-1 class: epoch, image

    @classmethod
    def load(cls, path: Path) -> BoxTable:
        with np.load(path) as arrays:
            return cls(arrays["boxes"], arrays["predicted"])

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            np.savez_compressed(temporary_path, boxes=self.boxes, predicted=self.predicted_indices)

    def select_images(self, images: slice) -> BoxTable:
        return BoxTable(self.boxes[:, images], self.predicted_indices[:, images])

    def compute_accuracies(self, class_indices: NDArray[np.int64]) -> NDArray[Any]:
        return np.asarray(100 * (self.predicted_indices == class_indices).mean(axis=1))

    def compute_ious(self, target_boxes: BoxesPerImage) -> NDArray[Any]:
        """The axes of the result are epoch, image and threshold. Images without a target are omitted."""
        ious = [
            compute_iou_matrix(self.boxes[:, index].astype(float), np.array(boxes, float)).max(axis=1)
            for index, boxes in enumerate(target_boxes)
            if len(boxes)
        ]
        return np.reshape(ious, (len(ious), len(self.boxes), -1)).swapaxes(0, 1)

    def estimate_thresholds(self, target_boxes: BoxesPerImage) -> list[ThresholdEstimate]:
        """Return each epoch's threshold and mean IoU, selected as in `train`."""
        return [
            select_threshold(curve[:OTSU_INDEX].tolist())
            for curve in 100 * self.compute_ious(target_boxes).mean(axis=1)
        ]
