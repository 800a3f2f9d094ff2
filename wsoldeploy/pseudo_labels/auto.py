"""The default source, `auto`: class-agnostic candidates, refined with statistics of the whole dataset.

1. Up to five candidate objects are found in each image, without labels.
2. The label selects the candidate that is most similar to its class prototype.
3. A linear probe on finer patch tokens is fitted to the selected masks of all images. It cannot overfit one image's
   errors, so it adds thin parts that the candidates miss and removes accidental background.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample, get_fingerprints
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.nn.features import create_feature_extractor
from wsoldeploy.nn.token_merging import THIN_PART_SCHEDULE
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput
from wsoldeploy.pseudo_labels.candidates import CANDIDATE_MODEL, DOMAIN_MODEL, MAX_CANDIDATE_COUNT, CandidateGenerator
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import decode_image, resize_to_square
from wsoldeploy.vision.regions import Region, find_regions, merge_region_masks
from wsoldeploy.vision.types import FloatArray, Mask

_INPUT_SIZE, _GRID_SIZE = 336, 24
_UPSAMPLE_FACTOR = 2  # probe outputs per patch side
_MAX_FIT_SAMPLE_COUNT, _CALIBRATION_IMAGE_COUNT = 1000, 8
_PROTOTYPE_ITERATION_COUNT = 3
_SIMILARITY_WEIGHT = 2.0  # relative to a candidate's own score
_RIDGE_PENALTY = 0.03
_CANDIDATE_WEIGHT = 0.2  # of the candidate's mask, when it is blended with the probe's output
_THRESHOLD = 0.35  # low, because thin parts have weak responses
_SOFT_MASK_RANGE = 0.3  # of the scores around the threshold that map to [0, 1]
_MAX_PART_DISTANCE = 0.2  # from the selected region, as a fraction of the map's side
_MAX_PART_AREA_FRACTION = 0.3  # of the selected region's area; a larger region is another object


class CandidateFeatures(NamedTuple):
    """The candidates of one image. A score of 0 marks padding."""

    embeddings: Tensor
    scores: Tensor


class ClassPrototypes:
    """The mean embedding of each class, estimated from images in which any one candidate may be the labeled object."""

    def __init__(self, samples: Sequence[VerifiedSample], features: Sequence[CandidateFeatures]) -> None:
        self._class_counts = Counter(sample.label for sample in samples)
        self._center = torch.cat([embeddings[scores > 0] for embeddings, scores in features]).mean(dim=0).nan_to_num()
        weights = [scores / scores.sum().clamp(min=1e-6) for _, scores in features]
        for _ in range(_PROTOTYPE_ITERATION_COUNT):
            self._contributions: dict[str, Tensor] = {}
            self._sums: dict[str | None, Tensor] = defaultdict(lambda: torch.zeros_like(self._center))
            for sample, (embeddings, _), weight in zip(samples, features, weights, strict=True):
                self._contributions[sample.sha256] = weight @ functional.normalize(embeddings - self._center)
                self._sums[sample.label] += self._contributions[sample.sha256]
            weights = [
                torch.eye(len(candidates.scores))[self.select_candidate(sample, candidates)] * candidates.scores.any()
                for sample, candidates in zip(samples, features, strict=True)
            ]

    def select_candidate(self, sample: VerifiedSample, candidates: CandidateFeatures) -> int:
        if len(self._class_counts) < 2 or self._class_counts[sample.label] < 3:
            return 0
        prototype = self._sums[sample.label] - self._contributions.get(sample.sha256, 0)  # leave one out
        similarity = functional.normalize(candidates.embeddings - self._center) @ functional.normalize(prototype, dim=0)
        scores = candidates.scores + _SIMILARITY_WEIGHT * similarity
        return int(scores.masked_fill(candidates.scores == 0, -torch.inf).argmax())


class AutoSource(PseudoLabelSource):
    version = 5

    def get_cache_key(self) -> object:
        checksums = [load_model_file(name).sha256 for name in (DOMAIN_MODEL, CANDIDATE_MODEL)]
        return checksums, get_fingerprints(self.select_fit_samples(_MAX_FIT_SAMPLE_COUNT))

    def prepare(self, work_directory: Path) -> None:
        samples = self.select_fit_samples(_MAX_FIT_SAMPLE_COUNT)
        self._generator = CandidateGenerator(samples, self.device)
        backbone = FrozenViT(DINOV2_MODEL, _INPUT_SIZE, [8, 12])
        backbone.set_merge_schedule(THIN_PART_SCHEDULE)
        calibration_images = [sample.image_source for sample in subsample_evenly(samples, _CALIBRATION_IMAGE_COUNT)]
        self._extract_features = create_feature_extractor(backbone, calibration_images, self.device)
        self._records = ArrayCache(
            work_directory, len(samples), lambda index: self._compute_record(samples[index]), "Finding objects"
        )
        self._record_indices = {sample.sha256: index for index, sample in enumerate(samples)}
        features = [_pool_candidate_features(self._records[index]) for index in range(len(samples))]
        self._prototypes = ClassPrototypes(samples, features)
        self._probe = self._fit_probe(samples, features, backbone.channel_count)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        index = self._record_indices.get(sample.sha256)
        record = self._compute_record(sample) if index is None else self._records[index]
        instance_map, mask = record["instance_map"], self._select_mask(sample, record, _pool_candidate_features(record))
        probe_output = (_append_bias(record) @ self._probe).T.view(-1, _GRID_SIZE, _GRID_SIZE)
        probe_map = cv2.resize(functional.pixel_shuffle(probe_output, _UPSAMPLE_FACTOR)[0].numpy(), instance_map.shape)
        score_map: FloatArray = ((1 - _CANDIDATE_WEIGHT) * probe_map.clip(0, 1) + _CANDIDATE_WEIGHT * mask).astype(
            np.float32
        )
        score_map[(instance_map > 0) & ~mask] = 0
        regions = find_regions(score_map, score_map >= _THRESHOLD, instance_map.shape)
        best_region = max(regions, key=lambda region: mask[region.slices][region.mask].sum(), default=None)
        if not best_region:
            return SourceOutput(None, np.zeros_like(score_map))
        soft_mask = ((score_map - _THRESHOLD) / _SOFT_MASK_RANGE + 0.5).clip(0, 1)
        box = [edge / len(instance_map) for edge in best_region.xyxy]
        return SourceOutput(box, soft_mask * _find_object_support(best_region, regions, len(score_map)))

    def _compute_record(self, sample: VerifiedSample) -> ArrayRecord:
        image = decode_image(sample.image_source, _INPUT_SIZE).image
        instance_map, scores = self._generator.find_candidates(image)
        patch_tokens = self._extract_features(resize_to_square(image, _INPUT_SIZE))[1:].astype(np.float16)
        return {"patch_tokens": patch_tokens, "instance_map": instance_map, "scores": scores}

    def _select_mask(self, sample: VerifiedSample, record: ArrayRecord, features: CandidateFeatures) -> Mask:
        return np.asarray(record["instance_map"] == 1 + self._prototypes.select_candidate(sample, features))

    def _fit_probe(
        self, samples: Sequence[VerifiedSample], features: Sequence[CandidateFeatures], channel_count: int
    ) -> Tensor:
        """Solve the ridge regression from patch tokens to the selected masks, one image at a time."""
        gram_matrix, moments = torch.zeros(()), torch.zeros(())
        for index, sample in enumerate(samples):
            record = self._records[index]
            if record["scores"].any():
                tokens, mask = _append_bias(record), torch.tensor(self._select_mask(sample, record, features[index]))
                targets = functional.adaptive_avg_pool2d(mask[None].float(), _UPSAMPLE_FACTOR * _GRID_SIZE)
                targets = functional.pixel_unshuffle(targets, _UPSAMPLE_FACTOR).flatten(1).T
                gram_matrix = gram_matrix + tokens.T @ tokens / len(tokens)
                moments = moments + tokens.T @ targets / len(tokens)
        penalty = _RIDGE_PENALTY * len(samples) * torch.eye(channel_count + 1)
        probe: Tensor = torch.linalg.solve(gram_matrix + penalty, moments.expand(len(penalty), _UPSAMPLE_FACTOR**2))
        return probe


def _find_object_support(region: Region, all_regions: Sequence[Region], map_size: int) -> Mask:
    """Return the elements that may belong to the object in `region`.

    The probe also responds to other objects, which would stretch a box that is derived from the mask. But a part behind
    an occluder must stay, or a model learns that it is background.
    """

    def compute_distances(regions: Sequence[Region]) -> FloatArray:
        is_outside = ~merge_region_masks(regions, (map_size, map_size))
        return np.asarray(cv2.distanceTransform(is_outside.view(np.uint8), cv2.DIST_L2, 3), np.float32)

    max_area = _MAX_PART_AREA_FRACTION * region.mask.sum()
    other_objects = [other for other in all_regions if other is not region and other.mask.sum() > max_area]
    distances, other_distances = compute_distances([region]), compute_distances(other_objects)
    return (distances <= _MAX_PART_DISTANCE * map_size) & (distances <= other_distances)


def _pool_candidate_features(record: ArrayRecord) -> CandidateFeatures:
    masks = torch.tensor(record["instance_map"]) == torch.arange(1, MAX_CANDIDATE_COUNT + 1)[:, None, None]
    weights = functional.normalize(functional.adaptive_avg_pool2d(masks.float(), _GRID_SIZE).flatten(1), p=1)
    return CandidateFeatures(weights @ torch.tensor(record["patch_tokens"]).float(), torch.tensor(record["scores"]))


def _append_bias(record: ArrayRecord) -> Tensor:
    return functional.pad(torch.tensor(record["patch_tokens"]).float(), (0, 1), value=1)
