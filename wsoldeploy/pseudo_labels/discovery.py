"""Unsupervised object discovery: LOST, TokenCut and DINO-seg. Each finds the patches of one object."""

from abc import abstractmethod
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.nn.dino import DINO_PATCH_SIZE, DinoKeyExtractor, PatchKeys
from wsoldeploy.pseudo_labels.base import ClassifierContext, SingleImageSource, SourceOutput
from wsoldeploy.pseudo_labels.pointing_game import ProposalSelection
from wsoldeploy.vision.images import ImageSource, decode_image, downscale_image
from wsoldeploy.vision.types import Mask

_LOST_SEED_COUNT = 100
_TOKENCUT_MIN_COSINE, _TOKENCUT_WEAK_EDGE = 0.2, 1e-5
_DINO_SEG_HEAD_INDEX, _DINO_SEG_ATTENTION_MASS = 4, 0.6
_MAX_IMAGE_SIDE = 640  # TokenCut's time grows with the sixth power of the side


def run_lost(patches: PatchKeys) -> Mask:
    """LOST (Siméoni et al., BMVC 2021): expand a region from the patch with the lowest similarity degree."""
    similarity = patches.keys @ patches.keys.T
    degree = (similarity > 0).fill_diagonal_(False).sum(dim=1)
    candidates = degree.argsort(stable=True)[:_LOST_SEED_COUNT]
    seed_index = int(candidates[0])
    seed_indices = candidates[similarity[seed_index, candidates] > 0]
    return _find_seed_component(seed_index, similarity[seed_indices].sum(dim=0) > 0, patches.grid_shape)


def run_tokencut(patches: PatchKeys) -> Mask:
    """TokenCut (Wang et al., CVPR 2022): the seed's component of a normalized cut of the patch similarity graph."""
    return _find_seed_component(*compute_normalized_cut(patches), patches.grid_shape)


def run_dino_seg(patches: PatchKeys) -> Mask:
    """DINO-seg (Caron et al., ICCV 2021), as LOST's authors use it: the largest component of one head's attention.

    Their code never considers the last-labeled component, which is a bug that is not reproduced here.
    """
    weights, order = patches.cls_attention[_DINO_SEG_HEAD_INDEX].sort(stable=True)
    mask = np.zeros(len(order), np.uint8)
    mask[order[weights.cumsum(dim=0) > 1 - _DINO_SEG_ATTENTION_MASS]] = 1
    labels = cv2.connectedComponents(mask.reshape(patches.grid_shape), connectivity=4)[1]
    return np.asarray(labels == 1 + np.bincount(np.asarray(labels, np.int32).ravel())[1:].argmax())


def compute_normalized_cut(patches: PatchKeys) -> tuple[int, Tensor]:
    """Return the index of the most salient patch, and a mask of the patches on its side of the cut."""
    unit_keys = functional.normalize(patches.keys, dim=1)
    adjacency = torch.where(unit_keys @ unit_keys.T > _TOKENCUT_MIN_COSINE, 1.0, _TOKENCUT_WEAK_EDGE)
    # The symmetric form of (D - W)v = λDv. Its second-smallest λ is the second-largest eigenvalue here.
    scale = adjacency.sum(dim=1).rsqrt()
    fiedler_vector = torch.linalg.eigh(scale[:, None] * adjacency * scale).eigenvectors[:, -2:][:, 0] * scale
    seed_index = int(fiedler_vector.abs().argmax())
    partition = fiedler_vector > fiedler_vector.mean()
    return seed_index, partition == partition[seed_index]


def _find_seed_component(seed_index: int, patch_mask: Tensor, grid_shape: tuple[int, int]) -> Mask:
    grid = patch_mask.reshape(grid_shape).numpy().astype(np.uint8)
    grid.flat[seed_index] = 1
    labels = cv2.connectedComponents(grid, connectivity=4)[1]
    return np.asarray(labels == labels.flat[seed_index])


class _DiscoverySource(SingleImageSource):
    """As in the papers, the label is ignored and the aspect ratio is preserved."""

    version = 2

    @abstractmethod
    def find_object_patches(self, patches: PatchKeys) -> Mask: ...

    def prepare(self, work_directory: Path) -> None:
        self.load_models()
        self._extractor.optimize_for_throughput()

    def load_models(self) -> None:
        self._extractor = DinoKeyExtractor(self.device)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        return self._discover_object(sample.image_source)

    def annotate_image(self, image: ImageSource, context: ClassifierContext) -> ProposalSelection:
        return ProposalSelection(np.array(self._discover_object(image).normalized_box, np.float32))

    def _discover_object(self, source: ImageSource) -> SourceOutput:
        image = downscale_image(decode_image(source, _MAX_IMAGE_SIDE // 2).image, _MAX_IMAGE_SIDE)
        patch_mask = self.find_object_patches(self._extractor.extract_keys(image)).astype(np.uint8)
        left, top, width, height = cv2.boundingRect(patch_mask)
        mask = patch_mask.repeat(DINO_PATCH_SIZE, axis=0).repeat(DINO_PATCH_SIZE, axis=1)[: image.height, : image.width]
        box = DINO_PATCH_SIZE * np.array([left, top, left + width, top + height]) / (image.size * 2)
        return SourceOutput(list(box), mask.astype(np.float32))


class LostSource(_DiscoverySource):
    def find_object_patches(self, patches: PatchKeys) -> Mask:
        return run_lost(patches)


class TokenCutSource(_DiscoverySource):
    def find_object_patches(self, patches: PatchKeys) -> Mask:
        return run_tokencut(patches)


class DinoSegSource(_DiscoverySource):
    def find_object_patches(self, patches: PatchKeys) -> Mask:
        return run_dino_seg(patches)
