"""The source `anomaly`: pseudo masks of the regions by which the positives differ from the background class."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from wsoldeploy.data.samples import VerifiedSample, get_fingerprints
from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD
from wsoldeploy.nn.anomaly import AnomalyEncoder
from wsoldeploy.pseudo_labels.anomaly.corrected_views import CorrectedViews
from wsoldeploy.pseudo_labels.anomaly.features import ViewFeatures
from wsoldeploy.pseudo_labels.anomaly.teacher import compute_window_masks, train_teacher
from wsoldeploy.pseudo_labels.anomaly.views import View, create_grid
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput, create_mask_output
from wsoldeploy.pseudo_labels.corrections import compute_corrections_key
from wsoldeploy.vision.regions import find_regions_with_min_size


class AnomalySource(PseudoLabelSource):
    min_class_count = 1
    shares_features = True

    def get_cache_key(self) -> object:
        return (
            sorted(get_fingerprints(self.samples)),
            self.config.backbone,
            repr(self.task.multiscale),
            self.task.background_class,
            *filter(None, [compute_corrections_key(self.corrections, self.samples)]),
        )

    def prepare(self, work_directory: Path) -> None:
        if self.classes == [self.task.background_class]:
            return
        encoder = AnomalyEncoder(self.config.backbone)
        self._features = ViewFeatures(self.samples, self.task, encoder, work_directory, self.device)
        corrected_views = CorrectedViews(self._features.views, self.corrections, encoder.map_size)
        self._teacher = train_teacher(self._features, corrected_views, encoder.channel_count, self.device)
        self._view_indices = defaultdict(list)
        for index in self._features.positive_indices:
            if (view := self._features.views[index]).copy_index == 0:
                self._view_indices[view.sample].append(index)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        if sample.label == self.task.background_class:
            return SourceOutput(None, np.zeros((1, 1), np.float32))
        grid = create_grid(sample, self.task)
        if indices := self._view_indices.get(sample):
            features = self._features.load_batch(indices)[0]
        else:
            features = self._features.encode_views([View(sample, box) for box in grid.boxes])
        mask = grid.blend_maps(compute_window_masks(self._teacher(features).mean(dim=1), features))
        return create_mask_output(mask, find_regions_with_min_size(mask, PSEUDO_MASK_THRESHOLD, 1, sample.size), sample)
