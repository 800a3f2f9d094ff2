"""Clustering of discovered objects: k-means on the DINO CLS tokens of their crops, as in LOST."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from wsoldeploy.nn.devices import limit_torch_threads
from wsoldeploy.nn.features import create_torch_feature_extractor
from wsoldeploy.nn.vit import DINO_MODEL, FrozenViT
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.images import decode_image
from wsoldeploy.vision.types import FloatArray

_CROP_SIZE = 224
_RESTART_COUNT, _MAX_ITERATIONS = 10, 100


def cluster_objects(labels: Sequence[PseudoLabel], cluster_count: int, context: TrainingContext) -> list[int]:
    """Return the cluster index of each label's box."""
    if len(labels) < cluster_count:
        raise InputError(f"`clusters` is {cluster_count}, but only {len(labels)} objects were found.")
    extract_features = create_torch_feature_extractor(FrozenViT(DINO_MODEL, _CROP_SIZE, [12]), context.device)

    def compute_record(index: int) -> ArrayRecord:
        decoded, box = decode_image(labels[index].sample.image_source, 2 * _CROP_SIZE), labels[index].box
        x0, y0, x1, y1 = np.multiply(box or (), decoded.image.size * 2) / (decoded.size * 2)
        crop = decoded.image.resize((_CROP_SIZE, _CROP_SIZE), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
        return {"cls_token": extract_features(np.asarray(crop))[0]}

    with limit_torch_threads():
        cache = ArrayCache(context.work_directory / "objects", len(labels), compute_record, "Encoding objects")
    return run_k_means(cache.load_batch(range(len(cache)))[0], cluster_count, context.seed)


def run_k_means(features: FloatArray, cluster_count: int, seed: int) -> list[int]:
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    features = features / features.std(axis=0).clip(min=1e-6)
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    cv2.setRNGSeed(seed % 2**31)
    criteria = (cv2.TERM_CRITERIA_MAX_ITER + cv2.TERM_CRITERIA_EPS, _MAX_ITERATIONS, 1e-4)
    assignments = cv2.kmeans(features, cluster_count, np.empty(0), criteria, _RESTART_COUNT, cv2.KMEANS_PP_CENTERS)[1]
    return [int(cluster_index) for cluster_index in assignments.flat]
