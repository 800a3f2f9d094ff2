"""Which windows of a slide carry its label, by cross-validated multiple-instance learning."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from wsoldeploy.evaluation.evidence import MIN_IMAGE_COUNT, estimate_auroc
from wsoldeploy.nn.multiple_instance import fit_instance_detectors
from wsoldeploy.training.slides.bags import Bag
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.types import FloatArray

logger = logging.getLogger(__name__)

_MAX_FOLD_COUNT, _TEST_FOLD_COUNT = 32, 6
_POOLED_WINDOW_COUNT = 3
_MIN_SLIDE_AUROC, _MIN_SLIDE_AUROC_BOUND = 60, 70  # for a warning; and of the interval's upper bound, for a failure
_MAX_FIT_WINDOW_COUNT = 8192  # per slide, which bounds the memory


class InstanceScorer:
    def __init__(self, bags: Sequence[Bag], classes: Sequence[str]) -> None:
        self._classes, self._folds = classes, _assign_folds(bags, _MAX_FOLD_COUNT)

        def load_bag(index: int) -> torch.Tensor:
            indices = subsample_evenly(range(len(bags[index])), _MAX_FIT_WINDOW_COUNT)
            return torch.from_numpy(bags[index].load_embeddings(indices))

        labels = torch.tensor([[bag.slide.label == name for name in classes] for bag in bags])
        self._detectors = fit_instance_detectors(load_bag, labels, [self._folds[bag.slide.group] for bag in bags])

    def score_windows(self, bag: Bag, class_name: str) -> FloatArray:
        """Return each window's score from the detector that omits the slides of the bag's patient."""
        fold, class_index = self._folds.get(bag.slide.group), self._classes.index(class_name)
        chunks = map(torch.from_numpy, bag.iterate_chunks())
        return np.concatenate(
            [self._detectors.score_instances(chunk, fold)[:, class_index].numpy() for chunk in chunks]
        )


def check_slide_labels(
    bags: Sequence[Bag], classes: Sequence[str], background_class: str | None
) -> tuple[list[str], list[str]]:
    """Return the warnings and the critical warnings about classes that the tissue of held-out slides does not predict.

    The selected tiles differ even if the labels are random, and so do the scores of `InstanceScorer`, whose folds
    select each other's windows. Only slides that took no part in the fit can reveal such labels.
    """
    folds, warnings, critical_warnings = _assign_folds(bags, _TEST_FOLD_COUNT), list[str](), list[str]()
    if len(folds) < MIN_IMAGE_COUNT:
        return warnings, critical_warnings
    scorers = [
        InstanceScorer([bag for bag in bags if folds[bag.slide.group] != fold], classes)
        for fold in range(_TEST_FOLD_COUNT)
    ]
    for name in (name for name in classes if name != background_class):
        window_scores = (scorers[folds[bag.slide.group]].score_windows(bag, name) for bag in bags)
        slide_scores = [float(np.sort(scores)[-_POOLED_WINDOW_COUNT:].mean()) for scores in window_scores]
        auroc = estimate_auroc(slide_scores, np.array([bag.slide.label == name for bag in bags]))
        logger.info("Held-out slide AUROC for %r: %s", name, auroc.format_interval())
        if auroc.value < _MIN_SLIDE_AUROC:
            (critical_warnings if auroc.high < _MIN_SLIDE_AUROC_BOUND else warnings).append(
                f"The tissue barely predicts the label {name!r}: the slide AUROC is {auroc.format_interval()}. "
                "Check the labels, add slides, or pass a pathology encoder as `backbone`."
            )
    return warnings, critical_warnings


def _assign_folds(bags: Sequence[Bag], fold_count: int) -> dict[str | None, int]:
    """Return the fold of each patient, stratified by class."""
    groups = dict.fromkeys(bag.slide.group for bag in sorted(bags, key=lambda bag: bag.slide.label or ""))
    return {group: index % fold_count for index, group in enumerate(groups)}
