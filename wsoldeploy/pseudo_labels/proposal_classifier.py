"""The classifier that scores proposals: logistic regression on the mean patch token of a frozen DINOv2."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.nn.features import create_feature_extractor
from wsoldeploy.nn.linear_probe import fit_logistic_regression
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import load_model_input
from wsoldeploy.vision.types import Pixels

_CALIBRATION_IMAGE_COUNT = 16


class ProposalClassifier:
    input_size = 168

    def __init__(
        self, samples: Sequence[VerifiedSample], classes: list[str], work_directory: Path, device: str
    ) -> None:
        backbone = FrozenViT(DINOV2_MODEL, self.input_size, [12])
        calibration_images = [sample.image_source for sample in subsample_evenly(samples, _CALIBRATION_IMAGE_COUNT)]
        self._grid_size = backbone.grid_size
        self._extract_features = create_feature_extractor(backbone, calibration_images, device)

        def compute_record(index: int) -> ArrayRecord:
            tokens = self._compute_patch_tokens(load_model_input(samples[index].image_source, self.input_size))
            return {"mean_token": tokens.mean(dim=0).numpy()}

        cache = ArrayCache(work_directory, len(samples), compute_record, "Fitting a classifier")
        (features,) = cache.load_batch(range(len(cache)))
        labels = torch.tensor([classes.index(sample.label or "") for sample in samples])
        self._linear = fit_logistic_regression(torch.from_numpy(features), labels, len(classes))

    def find_cam_peak(self, pixels: Pixels, class_index: int) -> tuple[float, float]:
        """Return the normalized x and y of the maximum of the class activation map."""
        cam = (self._compute_patch_tokens(pixels) @ self._linear.weight[class_index]).view(1, self._grid_size, -1)
        # Single tokens are noisy, unlike the overlapping receptive fields of a convolutional network.
        smoothed = functional.avg_pool2d(cam, 3, stride=1, padding=1, count_include_pad=False) + cam / 4
        row, column = divmod(int(smoothed.argmax()), self._grid_size)
        return (column + 0.5) / self._grid_size, (row + 0.5) / self._grid_size

    def compute_log_probability(self, pixels: Pixels, class_index: int) -> float:
        logits = self._linear(self._compute_patch_tokens(pixels).mean(dim=0))
        return float(logits.double().log_softmax(dim=0)[class_index])

    def _compute_patch_tokens(self, pixels: Pixels) -> Tensor:
        return torch.from_numpy(self._extract_features(pixels)[1:])
