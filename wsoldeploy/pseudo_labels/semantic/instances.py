"""The `instances` source: a mask for each of a photo's objects, for the second training round of `objects`.

A model of the first round finds the foreground, but like its teachers it merges objects that touch. CLIP splits that
foreground by category, such as a person and a horse, and DINOv2 joins the parts that look like one object again.
"""

from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.nn.affinity import compute_local_affinity, compute_spatial_logits, resize_patch_values
from wsoldeploy.nn.features import create_feature_extractor
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput
from wsoldeploy.pseudo_labels.candidates import measure_stability
from wsoldeploy.pseudo_labels.consensus import MASK_SIZE, refine_with_grabcut
from wsoldeploy.pseudo_labels.semantic.encoders import (
    BACKGROUND_WORDS,
    LOGIT_SCALE,
    ClipPatchEncoder,
    ClipTextEncoder,
    refine_embeddings,
)
from wsoldeploy.utils.files import get_resource_path
from wsoldeploy.vision.images import decode_image, load_model_input, resize_to_square
from wsoldeploy.vision.regions import find_regions
from wsoldeploy.vision.types import FloatArray

FOREGROUND_MODEL = "objects-large"

# Words for limbs are absent, since they match those of animals too.
_CATEGORIES = (
    "man, woman, child, girl, boy, shirt, jacket, trousers, jeans, dress, suit",
    *("dog", "cat", "bird", "horse", "cow, sheep, goat, pig", "snake, lizard, turtle, frog", "fish, shark, whale"),
    "bear, monkey, deer, fox, lion, elephant, rodent, rabbit, furry animal, zebra, giraffe",
    *("insect, spider, butterfly, crab", "car, truck, van, bus, tractor", "bicycle, motorcycle", "train", "airplane"),
    *("boat, ship", "chair, sofa, bench", "table, desk", "bed", "monitor, television, laptop", "keyboard", "umbrella"),
    *("bottle, cup, vase, bowl, pot", "fruit, cake, sandwich, vegetable", "flower, potted plant, mushroom"),
    *("bag, box, basket", "toy, ball", "tool, musical instrument, camera, phone, weapon"),
    "machine, oven, refrigerator, lamp, clock",
    ", ".join([*BACKGROUND_WORDS, "blanket", "smoke", "text", "shadow"]),
)
_CLIP_INPUT_SIZE, _INPUT_SIZE, _GRID_SIZE = 224, 336, 24
_AFFINITY_SIGMA = 2.0  # patches
_THRESHOLD, _SOFT_MASK_RANGE = 0.35, 0.4
_FOREGROUND_WEIGHT = 6  # logits by which the first round's foreground counts against the background words
_MIN_CATEGORY_FRACTION = 0.15  # of the largest category's area
_SAME_OBJECT_COSINE = 0.75
_MAX_INSTANCE_COUNT = 3
_STABLE_IOU = 0.5  # the stability of a confident map


class InstanceSource(PseudoLabelSource):
    """The confidence is the stability of the first round's map, from 0 to 1."""

    @property
    def description(self) -> str:
        return f"pseudo boxes of the model {FOREGROUND_MODEL}, split by CLIP's categories"

    def get_cache_key(self) -> object:
        return load_model_file(FOREGROUND_MODEL).sha256

    def prepare(self, work_directory: Path) -> None:
        text_encoder = ClipTextEncoder(self.device)
        self._category_embeddings = [text_encoder.embed_words(words.split(", ")) for words in _CATEGORIES]
        self._localizer = Localizer(FOREGROUND_MODEL, device="cpu" if self.device == "cpu" else "auto")
        sources = sorted(get_resource_path("examples").glob("*.jpg"))  # so that a mask depends on its photo alone
        self._extract_embeddings, self._extract_tokens = (
            create_feature_extractor(encoder, sources, self.device)
            for encoder in (ClipPatchEncoder(_CLIP_INPUT_SIZE), FrozenViT(DINOV2_MODEL, _INPUT_SIZE, [-1]))
        )
        images = (load_model_input(source, _INPUT_SIZE) for source in sources)
        self._token_mean = torch.tensor(np.mean([self._extract_tokens(pixels)[1:] for pixels in images], axis=(0, 1)))
        self._spatial_logits = compute_spatial_logits(_GRID_SIZE, _AFFINITY_SIGMA)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        image = decode_image(sample.image_source, _INPUT_SIZE).image
        tokens = torch.tensor(self._extract_tokens(resize_to_square(image, _INPUT_SIZE))[1:])
        embeddings = torch.tensor(self._extract_embeddings(resize_to_square(image, _CLIP_INPUT_SIZE)))
        score_map, flipped_map = (self._localizer(view).model_map for view in (image, ImageOps.mirror(image)))
        score_map = np.asarray((score_map + flipped_map[:, ::-1]) / 2, np.float32)
        patch_scores = torch.tensor(cv2.resize(score_map, (_GRID_SIZE,) * 2, interpolation=cv2.INTER_AREA)).view(-1, 1)
        propagated = compute_local_affinity(tokens, self._spatial_logits) @ patch_scores
        foreground = (cv2.resize(score_map, (MASK_SIZE,) * 2) + _upsample_to_masks(propagated)[0]) / 2
        foreground = refine_with_grabcut(image, ((foreground - _THRESHOLD) / _SOFT_MASK_RANGE + 0.5).clip(0, 1))

        embeddings = refine_embeddings(embeddings, tokens)
        logits = LOGIT_SCALE * torch.stack(
            [(embeddings @ words.T).amax(dim=1) for words in self._category_embeddings], 1
        )
        parts = _upsample_to_masks(split_foreground(logits, patch_scores[:, 0], tokens - self._token_mean))
        box, masks = extract_instances(foreground, parts)
        return SourceOutput(box, masks, min(1, measure_stability(score_map) / _STABLE_IOU))


def split_foreground(logits: Tensor, foreground: Tensor, tokens: Tensor) -> Tensor:
    """Return each patch's probability for each kind of object in the image, and then for the background.

    The last column of `logits` is the background's, and `tokens` are centered on the mean of many images.
    """
    logits = logits.clone()
    logits[:, -1] += _FOREGROUND_WEIGHT * (_THRESHOLD - foreground)
    weights = foreground + 0.1
    areas = weights @ logits.softmax(dim=1)[:, :-1]
    is_kept = functional.pad(areas >= _MIN_CATEGORY_FRACTION * areas.max(), (0, 1), value=True)
    *groups, background = logits[:, is_kept].softmax(dim=1).T
    while len(groups) > 1:
        centers = functional.normalize((torch.stack(groups) * weights) @ tokens)
        cosines = (centers @ centers.T).fill_diagonal_(-1)
        if cosines.max() < _SAME_OBJECT_COSINE:
            break
        first_index, second_index = sorted(divmod(int(cosines.argmax()), len(groups)))
        groups[first_index] = groups[first_index] + groups.pop(second_index)
    return torch.stack([*groups, background], dim=1)


def extract_instances(foreground: FloatArray, parts: FloatArray) -> tuple[list[float] | None, FloatArray]:
    """Return the normalized box of the main instance, and a soft mask per instance. The last part is background."""
    part_indices, instances = parts.argmax(axis=0), []
    for part_index, probabilities in enumerate(parts[:-1]):
        is_part = part_indices == part_index
        for region in find_regions(foreground, is_part & (foreground >= 0.5), foreground.shape[::-1]):
            mask = np.zeros(foreground.shape, np.uint8)
            mask[region.slices] = region.mask
            score = (probabilities * foreground)[mask > 0].mean() * mask.sum() ** 0.5
            soft_mask = foreground * is_part * cv2.dilate(mask, np.ones((7, 7), np.uint8))
            instances.append((score, region.xyxy, soft_mask))
    if not instances:
        return None, np.zeros((1, *foreground.shape), np.float32)
    scores, boxes, masks = zip(*sorted(instances, key=lambda instance: -instance[0]), strict=True)
    count = sum(score >= 0.25 * scores[0] for score in scores[:_MAX_INSTANCE_COUNT])
    return [edge / len(foreground) for edge in boxes[0]], np.stack(masks[:count]).astype(np.float32)


def _upsample_to_masks(patch_values: Tensor) -> FloatArray:
    masks: FloatArray = resize_patch_values(patch_values, MASK_SIZE).T.reshape(-1, MASK_SIZE, MASK_SIZE).numpy()
    return masks
