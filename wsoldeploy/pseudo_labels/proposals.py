"""Sources that filter class-agnostic proposals by the pointing game. The demo uses this module without torch."""

from abc import abstractmethod
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from wsoldeploy.data.samples import VerifiedSample, get_fingerprints
from wsoldeploy.pseudo_labels.base import ClassifierContext, SingleImageSource, SourceOutput
from wsoldeploy.pseudo_labels.pointing_game import ProposalSelection, mask_outside_box, select_proposal
from wsoldeploy.utils.errors import RuntimeEnvironmentError
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.images import ImageSource, decode_image, resize_to_square
from wsoldeploy.vision.types import FloatArray

_MAX_FIT_SAMPLE_COUNT = 20_000
_DECODE_SIZE = 400
_SELECTIVE_SEARCH_SIZE = 192
_SAME_REGION_IOU = 0.8


class ProposalSource(SingleImageSource):
    min_class_count = 2

    def get_cache_key(self) -> object:
        return get_fingerprints(self.select_fit_samples(_MAX_FIT_SAMPLE_COUNT))

    def prepare(self, work_directory: Path) -> None:
        from wsoldeploy.pseudo_labels.proposal_classifier import ProposalClassifier  # imports torch

        self.load_models()
        fit_samples = self.select_fit_samples(_MAX_FIT_SAMPLE_COUNT)
        self._classifier = ProposalClassifier(fit_samples, self.classes, work_directory, self.device)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        image, class_index = (
            decode_image(sample.image_source, _DECODE_SIZE).image,
            self.classes.index(sample.label or ""),
        )
        pixels = resize_to_square(image, self._classifier.input_size)

        def score_box(box: FloatArray) -> float:
            return self._classifier.compute_log_probability(mask_outside_box(pixels, box), class_index)

        cam_peak = self._classifier.find_cam_peak(pixels, class_index)
        box = select_proposal(self.propose_boxes(image), cam_peak, score_box).selected
        return SourceOutput(None if box is None else box.tolist())

    def annotate_image(self, image: ImageSource, context: ClassifierContext) -> ProposalSelection:
        proposals = self.propose_boxes(decode_image(image, _DECODE_SIZE).image)
        return select_proposal(proposals, context.cam_peak, context.score_box)

    @abstractmethod
    def propose_boxes(self, image: Image.Image) -> FloatArray:
        """Return one normalized box per row, by descending objectness."""


class SelectiveSearchSource(ProposalSource):
    """OpenCV's implementation of Selective Search (Uijlings et al., IJCV 2013)."""

    def load_models(self) -> None:
        if not hasattr(cv2, "ximgproc"):
            raise RuntimeEnvironmentError(
                "This OpenCV build has no Selective Search: uninstall every opencv package, "
                "then install opencv-contrib-python-headless."
            )

    def propose_boxes(self, image: Image.Image) -> FloatArray:
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(cv2.cvtColor(resize_to_square(image, _SELECTIVE_SEARCH_SIZE), cv2.COLOR_RGB2BGR))
        search.switchToSelectiveSearchFast()
        boxes = np.unique(np.reshape(search.process(), (-1, 4)), axis=0).astype(np.float32)
        boxes /= _SELECTIVE_SEARCH_SIZE
        boxes[:, 2:] += boxes[:, :2]
        # OpenCV's order is random and cannot be seeded, so boxes are ranked by how many similar boxes it found.
        vote_counts = (compute_iou_matrix(boxes, boxes) > _SAME_REGION_IOU).sum(axis=1)
        return np.asarray(boxes[np.argsort(-vote_counts, kind="stable")])
