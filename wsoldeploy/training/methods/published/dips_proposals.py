"""The proposals of DiPS: boxes from DINO's attention heads, ranked by a classifier's score on each box alone."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.devices import enable_autocast, limit_torch_threads
from wsoldeploy.nn.linear_probe import fit_logistic_regression
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.training.datasets.crops import CROP_SIZE, RESIZE_SIZE, CropDataset, crop_and_flip
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.vision.images import resize_to_square
from wsoldeploy.vision.regions import compute_otsu_mask, find_regions
from wsoldeploy.vision.types import Pixels

_HEAD_COUNT = 4
_MIN_RELATIVE_AREA = 0.75  # of the largest box on the same map
_MAX_BOXES_PER_MAP = 2
_BLUR_KERNEL_SIZE = 115  # at the authors' sigma of 100, their Gaussian kernel of this size is nearly uniform


def compute_attention_maps(attention: Tensor, size: int) -> Tensor:
    """Return the first heads and the mean of all heads, each upsampled and divided by its maximum."""
    maps = torch.cat([attention[:, :_HEAD_COUNT], attention.mean(dim=1, keepdim=True)], dim=1)
    upsampled: Tensor = functional.interpolate(maps, (size, size), mode="bilinear")
    return upsampled / upsampled.amax(dim=(2, 3), keepdim=True)


def rank_proposals(
    pixels: Pixels, maps: Tensor, score_images: Callable[[Sequence[Pixels]], Tensor], count: int
) -> list[tuple[int, ...]]:
    """Return exactly `count` proposals, best first and repeated if necessary. Each is a box and its map's index."""
    proposals: list[tuple[int, ...]] = []
    for map_index, score_map in enumerate(maps.numpy()):
        # The map has the image's size, so the size of a region's mask is the area of its box.
        regions = find_regions(score_map, compute_otsu_mask(score_map), score_map.shape)
        regions = sorted(regions, key=lambda region: region.mask.size, reverse=True)[:_MAX_BOXES_PER_MAP]
        proposals += [
            (*region.xyxy, map_index)
            for region in regions
            if region.mask.size >= _MIN_RELATIVE_AREA * regions[0].mask.size
        ]
    proposals = proposals or [(0, 0, len(pixels), len(pixels), len(maps) - 1)]
    blurred, images = np.asarray(cv2.blur(pixels, (_BLUR_KERNEL_SIZE, _BLUR_KERNEL_SIZE)), np.uint8), []
    for x0, y0, x1, y1, _ in proposals:
        images.append(blurred.copy())
        images[-1][y0:y1, x0:x1] = pixels[y0:y1, x0:x1]
    order = score_images(images).argsort(descending=True, stable=True)
    return [proposals[order[rank % len(proposals)]] for rank in range(count)]


class ProposalDataset(CachedDataset):
    """Each batch has random crops, the mask of one random proposal per image, and the index of that proposal's map.

    `classifier` is the linear probe on the CLS token that ranked the proposals.
    """

    def __init__(self, context: TrainingContext, backbone: FrozenViT, classes: list[str], proposal_count: int) -> None:
        self._images = images = CropDataset(context, classes).cache

        def encode_images(batch: Sequence[Pixels]) -> tuple[Tensor, Tensor]:
            pixels = np.stack([resize_to_square(Image.fromarray(image), CROP_SIZE) for image in batch])
            with torch.no_grad(), enable_autocast(context.device):
                tokens, attention = backbone.forward_with_attention(torch.tensor(pixels, device=context.device))
            return tokens[:, 0].float().cpu(), attention.cpu()

        def compute_features(index: int) -> ArrayRecord:
            record = images[index]
            (cls_token,), (attention,) = encode_images([record["pixels"]])
            return {
                "cls_token": cls_token.numpy(),
                "attention": attention.numpy(),
                "class_index": record["class_index"],
            }

        def compute_proposals(index: int) -> ArrayRecord:
            def score_images(batch: Sequence[Pixels]) -> Tensor:
                logits: Tensor = self.classifier(encode_images(batch)[0])
                return logits.double().log_softmax(dim=1)[:, int(features[index]["class_index"])]

            maps = compute_attention_maps(torch.tensor(features[index]["attention"][None]), RESIZE_SIZE)[0]
            return {"proposals": np.array(rank_proposals(images[index]["pixels"], maps, score_images, proposal_count))}

        with limit_torch_threads():
            features = ArrayCache(context.work_directory / "attention", len(images), compute_features, "Attention maps")
        cls_tokens, _, class_indices = map(torch.from_numpy, features.load_batch(range(len(images))))
        self.classifier = fit_logistic_regression(cls_tokens, class_indices, len(classes))
        with limit_torch_threads():
            self.cache = ArrayCache(context.work_directory / "proposals", len(images), compute_proposals, "Proposals")

    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        (pixels, _), (proposals,) = self._images.load_batch(indices), self.cache.load_batch(indices)
        selected = proposals[np.arange(len(indices)), torch.randint(proposals.shape[1], (len(indices),)).numpy()]
        box_masks = np.zeros((len(indices), RESIZE_SIZE, RESIZE_SIZE, 1), np.uint8)
        for box_mask, (x0, y0, x1, y1, _) in zip(box_masks, selected, strict=True):
            box_mask[y0:y1, x0:x1] = 1
        crops = crop_and_flip(torch.from_numpy(np.concatenate([pixels, box_masks], axis=3)))
        return crops[..., :3], crops[..., 3].bool(), torch.from_numpy(selected[:, 4])
