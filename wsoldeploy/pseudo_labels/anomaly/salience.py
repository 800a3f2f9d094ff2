"""The test that tells photos of objects from defects, given only image labels.

If the label names the salient object, every patch of that object reveals the label. If it names a defect, most patches
of the salient object, which is the part or the organ, look as they do in a negative image.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.nn.devices import limit_torch_threads
from wsoldeploy.nn.features import create_torch_feature_extractor
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.pseudo_labels.candidates import DOMAIN_MODEL
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.images import load_model_input

# Measured: 0.86 to 0.99 on photos of animals, and 0.09 to 0.57 on defects and lesions.
_MIN_RECOGNIZED_FRACTION = 0.75
# Measured: 1.0 on photos, and 0.57 to 0.85 on lesions and on marks on a plain surface.
_MIN_CONFIDENCE = 0.95
_MIN_SIMILARITY_MARGIN = 0.1
_INPUT_SIZE, _OUT_BLOCK = 182, 12
_MAX_IMAGE_COUNT = 32  # of the positives, and of the negatives


class Salience(NamedTuple):
    recognized_fraction: float  # of the salient patches of held-out positives
    confidence: float  # the mean peak of their salience maps

    @property
    def indicates_objects(self) -> bool:
        return self.recognized_fraction >= _MIN_RECOGNIZED_FRACTION and self.confidence >= _MIN_CONFIDENCE


def measure_salience(positives: Sequence[VerifiedSample], negatives: Sequence[VerifiedSample], device: str) -> Salience:
    count = min(_MAX_IMAGE_COUNT, len(positives), len(negatives))
    backbone, localizer = FrozenViT(DINOV2_MODEL, _INPUT_SIZE, [_OUT_BLOCK]), Localizer(DOMAIN_MODEL, device="cpu")
    extract_features, samples = (
        create_torch_feature_extractor(backbone, device),
        [*positives[:count], *negatives[:count]],
    )
    images, tokens = [load_model_input(sample.image_source, _INPUT_SIZE) for sample in samples], []
    with track_progress("Selecting the source", len(images)) as add_steps, limit_torch_threads():
        for image_tokens in map_in_order(extract_features, images):
            tokens.append(torch.tensor(image_tokens[1:]))
            add_steps(1)
    salience = torch.stack(
        [
            torch.tensor(
                cv2.resize(result.model_map, (backbone.grid_size,) * 2, interpolation=cv2.INTER_AREA)
            ).flatten()
            for result in localizer.stream(images[:count])
        ]
    )
    return Salience(compute_recognized_fraction(torch.stack(tokens), salience), float(salience.amax(dim=1).mean()))


def compute_recognized_fraction(tokens: Tensor, salience: Tensor) -> float:
    """Return the fraction of the salient patches that are clearly more similar to another positive than to a negative.

    `tokens` has the positives and then the negatives, and `salience` has only the positives.
    """
    tokens, fractions = functional.normalize(tokens - tokens.mean(dim=(0, 1)), dim=2), []
    for index, weights in enumerate(salience + 1e-6):
        similarities = (tokens @ tokens[index].T).amax(dim=1)
        similarities[index] = -1
        margins = similarities[: len(salience)].amax(dim=0) - similarities[len(salience) :].amax(dim=0)
        fractions.append(weights[margins > _MIN_SIMILARITY_MARGIN].sum() / weights.sum())
    return float(torch.stack(fractions).mean())
