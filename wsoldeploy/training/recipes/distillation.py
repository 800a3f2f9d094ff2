"""Adapting the head of a class-agnostic model to merged tokens.

The head learns what it predicts itself without merging. Its foreground target is averaged with that of a larger mirror
image, which is more accurate than either, and so makes up for most of what merging loses.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.devices import limit_torch_threads
from wsoldeploy.nn.features import create_feature_extractor
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.training.datasets.synthesis import PHOTO_SIZE, MaskedPhoto, SceneGenerator, SceneProbabilities
from wsoldeploy.training.methods.mask_head import MaskHeadOutput, compute_dice, project_to_axes
from wsoldeploy.training.methods.objects import ObjectsMethod
from wsoldeploy.training.methods.pretrained_head import load_pretrained_head
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import load_model_input, resize_to_square
from wsoldeploy.vision.types import Pixels

_SCENE_PROBABILITIES = SceneProbabilities(
    crop=0.8, copy_paste=0, group=0, zoom_out=0.06, mosaic=0.12, empty=0.02, grayscale=0.05
)
_CALIBRATION_IMAGE_COUNT = 16
_TEACHER_ZOOM = 1.4


class DistilledObjects(ObjectsMethod):
    """`options.initial_model` is both the teacher and the initial head."""

    def build_dataset(self, context: TrainingContext) -> _TeacherOutputDataset:  # type: ignore[override]
        return _TeacherOutputDataset(self, context)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        # Dropout would teach the head to hedge, while it should only reproduce the teacher.
        actual, expected = self.head.eval()(batch[0]), MaskHeadOutput(*batch[1:])
        foreground, target = actual.foreground_logits.sigmoid(), expected.foreground_logits.sigmoid()
        dice = compute_dice(foreground, target) + compute_dice(project_to_axes(foreground), project_to_axes(target))
        loss = functional.binary_cross_entropy_with_logits(actual.foreground_logits, target) + (2 - dice).mean()
        weights = self.head.pool_to_patches(target[:, None])[:, 0]
        actual_affinity, expected_affinity = (
            output.queries @ self.head.pool_to_patches(output.embeddings) for output in (actual, expected)
        )
        for logits, target_logits, element_weights in (
            (actual_affinity, expected_affinity, weights[:, None] * weights[..., None]),
            (actual.quality_logits, expected.quality_logits, weights),
        ):
            losses = functional.binary_cross_entropy_with_logits(logits, target_logits.sigmoid(), element_weights)
            loss = loss + losses / element_weights.mean().clamp(min=1e-3)
        return loss


class _TeacherOutputDataset(CachedDataset):
    """Each batch has the merged tokens of some scenes, and the fields of the teacher's `MaskHeadOutput`."""

    def __init__(self, network: ObjectsMethod, context: TrainingContext) -> None:
        images, mask = [sample.image_source for sample in context.samples], np.ones((PHOTO_SIZE,) * 2, np.float32)
        photos = [MaskedPhoto(load_model_input(image, PHOTO_SIZE), mask, confidence=0) for image in images]
        generator = SceneGenerator(photos, network.input_size, _SCENE_PROBABILITIES)
        calibration_images = subsample_evenly(images, _CALIBRATION_IMAGE_COUNT)
        extract_features = create_feature_extractor(network.backbone, calibration_images, context.device)

        def create_teacher(zoom: float, *, merges_tokens: bool) -> Callable[[Pixels], MaskHeadOutput]:
            grid_size, options = network.backbone.grid_size, network.options
            size = round(zoom * grid_size) * network.input_size // grid_size
            teacher = ObjectsMethod([], options.model_copy(update={"input_size": size})).eval()
            load_pretrained_head(teacher.head, teacher.backbone, options.initial_model or "")
            teacher.set_token_merging(merges_tokens)
            extract_tokens = create_feature_extractor(teacher.backbone, calibration_images, context.device)
            return lambda pixels: teacher.head(
                torch.from_numpy(extract_tokens(resize_to_square(Image.fromarray(pixels), size)))[None]
            )

        run_teacher = create_teacher(1, merges_tokens=False)
        run_large_teacher = create_teacher(_TEACHER_ZOOM, merges_tokens=True)

        @torch.inference_mode()
        def compute_record(index: int) -> ArrayRecord:
            pixels = generator.generate_scene((context.seed, index)).pixels
            output, mirrored = run_teacher(pixels), run_large_teacher(pixels[:, ::-1]).foreground_logits.sigmoid()
            foreground = output.foreground_logits.sigmoid()
            resized = functional.interpolate(
                mirrored.flip(2)[None], foreground.shape[1:], mode="bilinear", antialias=True
            )
            output = output._replace(foreground_logits=((foreground + resized[0]) / 2).logit(1e-4))
            arrays = {name: value[0].half().numpy() for name, value in output._asdict().items()}
            return {"tokens": extract_features(pixels).astype(np.float16), **arrays}

        with limit_torch_threads():
            directory, scene_count = context.work_directory / "scenes", network.options.scene_count
            self.cache = ArrayCache(directory, scene_count, compute_record, "Encoding scenes")

    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        return [torch.from_numpy(array).float() for array in self.cache.load_batch(indices)]
