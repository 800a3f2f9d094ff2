"""The `multi-label` source: one pseudo mask for each label of an image.

CLIP marks a class if its name predicts the labels. Any other class is marked by multiple-instance learning.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wsoldeploy.data.samples import VerifiedSample, get_fingerprints
from wsoldeploy.evaluation.metrics import compute_auroc
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.affinity import compute_global_affinity, resize_patch_values
from wsoldeploy.nn.features import create_feature_extractor
from wsoldeploy.nn.multiple_instance import fit_instance_detectors
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput, find_mask_boxes
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.semantic import encoders
from wsoldeploy.pseudo_labels.semantic.prompts import read_prompts_of_words
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import load_model_input

logger = logging.getLogger(__name__)

_INPUT_SIZE, _OUT_BLOCKS = 448, (10, 12)  # at a smaller size, many objects of a scene would be under one patch
_MAX_FIT_SAMPLE_COUNT, _CALIBRATION_IMAGE_COUNT = 1000, 4
_MIN_MEDIAN_AUROC, _MIN_CLASS_AUROC = 70, 60  # of CLIP's scores for the labels; the first is over all named classes
_MIN_PEAK_PROBABILITY = 0.02
_THRESHOLD, _SOFT_MASK_RANGE = 0.4, 0.2  # fractions of a map's peak
_UPSAMPLE_FACTOR = 4  # mask elements per patch side

EncodeSample = Callable[[VerifiedSample], ArrayRecord]


def create_backbone() -> FrozenViT:
    return FrozenViT(DINOV2_MODEL, _INPUT_SIZE, _OUT_BLOCKS)


def cache_patch_tokens(samples: Sequence[VerifiedSample], directory: Path, encode_sample: EncodeSample) -> ArrayCache:
    """The source and the method share this cache."""
    return ArrayCache(
        directory / "tokens", len(samples), lambda index: encode_sample(samples[index]), "Encoding images"
    )


def create_sample_encoder(
    create_network: Callable[[], FrozenViT], samples: Sequence[VerifiedSample], device: str
) -> EncodeSample:
    """The first call loads the network, so it must not be concurrent with another."""
    images = [sample.image_source for sample in subsample_evenly(samples, _CALIBRATION_IMAGE_COUNT)]
    get_extractor = cache(lambda: create_feature_extractor(create_network(), images, device))
    return lambda sample: {
        "tokens": get_extractor()(load_model_input(sample.image_source, _INPUT_SIZE)).astype(np.float16)
    }


class MultiLabelSource(PseudoLabelSource):
    shares_features = True

    def __init__(self, config: SourceConfig, samples: Sequence[VerifiedSample], task: TaskConfig, device: str) -> None:
        super().__init__(config, samples, task, device)
        if not self.classes:
            raise InputError(f"The source {config.name} needs labels. auto, lost, tokencut and dino-seg need none.")
        self._prompts = read_prompts_of_words(self.classes, config.prompts, encoders.PROMPT_TEMPLATES)
        self._class_indices = {name: index for index, name in enumerate(self.classes)}

    def get_cache_key(self) -> object:
        return self._prompts, get_fingerprints(self.select_fit_samples(_MAX_FIT_SAMPLE_COUNT))

    def prepare(self, work_directory: Path) -> None:
        fit_samples = self.select_fit_samples(_MAX_FIT_SAMPLE_COUNT)
        labels = torch.tensor([[name in (sample.labels or ()) for name in self.classes] for sample in fit_samples])
        encode_sample = create_sample_encoder(create_backbone, fit_samples, self.device)
        cached_tokens = cache_patch_tokens(self.samples, work_directory, encode_sample)
        self._load_tokens = _create_loader(self.samples, cached_tokens, encode_sample)
        self._text_embeddings = self._fit_clip(fit_samples, labels, work_directory) if self._prompts else {}
        if unnamed_classes := [name for name in self.classes if name not in self._text_embeddings]:
            logger.info("Learning from the labels alone, without CLIP: %s", format_truncated_list(unnamed_classes))
            self._detectors = fit_instance_detectors(lambda index: self._load_tokens(fit_samples[index])[1:], labels)

    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        if not sample.labels:
            return SourceOutput(None, np.zeros((0, 1, 1), np.float32))
        tokens, maps = self._load_tokens(sample)[1:], dict[str, Tensor]()
        if names := [name for name in sample.labels if name in self._text_embeddings]:
            texts = torch.stack([*map(self._text_embeddings.__getitem__, names), *self._background_embeddings])
            probabilities = (encoders.LOGIT_SCALE * self._embed_patches(sample) @ texts.T).softmax(dim=1)
            maps |= zip(names, _divide_by_peaks(probabilities[:, : len(names)], _MIN_PEAK_PROBABILITY).T, strict=True)
        if names := [name for name in sample.labels if name not in maps and name in self._class_indices]:
            scores = self._detectors.score_instances(tokens)[:, [self._class_indices[name] for name in names]]
            smoothed = compute_global_affinity(_select_last_block(tokens)) @ scores
            maps |= zip(names, _divide_by_peaks(smoothed, 1e-6).T, strict=True)
        mask_size = _UPSAMPLE_FACTOR * round(len(tokens) ** 0.5)
        values = resize_patch_values(
            torch.stack([maps.get(name, torch.zeros(len(tokens))) for name in sample.labels], dim=1), mask_size
        )
        masks = ((values.T - _THRESHOLD) / _SOFT_MASK_RANGE + 0.5).clamp(0, 1).reshape(-1, mask_size, mask_size).numpy()
        boxes = [box for mask in masks for box in find_mask_boxes(mask, (mask_size, mask_size))]
        return SourceOutput([edge / mask_size for edge in boxes[0]] if boxes else None, masks)

    def _fit_clip(self, samples: Sequence[VerifiedSample], labels: Tensor, directory: Path) -> dict[str, Tensor]:
        """Return the text embedding of each class whose labels it predicts."""
        text_encoder = encoders.ClipTextEncoder(self.device)
        words = [word for word in encoders.BACKGROUND_WORDS if word not in map(str.casefold, self.classes)]
        self._background_embeddings = text_encoder.embed_words(words)
        embeddings = text_encoder.embed_prompts(list(self._prompts.values()))
        del text_encoder
        encode_sample = create_sample_encoder(lambda: encoders.ClipPatchEncoder(_INPUT_SIZE), samples, self.device)
        records = ArrayCache(
            directory / "clip", len(samples), lambda index: encode_sample(samples[index]), "Running CLIP"
        )
        self._load_embeddings = _create_loader(samples, records, encode_sample)

        def compute_margins(sample: VerifiedSample) -> Tensor:
            patches = self._embed_patches(sample)
            margins = patches @ embeddings.T - (patches @ self._background_embeddings.T).amax(dim=1, keepdim=True)
            return margins.amax(dim=0)

        margins = torch.stack(list(map(compute_margins, samples)))
        columns = labels[:, [self._class_indices[name] for name in self._prompts]]
        aurocs = np.array([compute_auroc(*pair) for pair in zip(margins.T.numpy(), columns.T.numpy(), strict=True)])
        aurocs = np.nan_to_num(aurocs, nan=100)  # the name is the only evidence for a class that is in every image
        logger.info("CLIP predicts the labels from the class names with a median AUROC of %.0f", np.median(aurocs))
        is_usable = (aurocs >= _MIN_CLASS_AUROC) & (np.median(aurocs) >= _MIN_MEDIAN_AUROC)
        return {name: embeddings[index] for index, name in enumerate(self._prompts) if is_usable[index]}

    def _embed_patches(self, sample: VerifiedSample) -> Tensor:
        return encoders.refine_embeddings(
            self._load_embeddings(sample), _select_last_block(self._load_tokens(sample)[1:])
        )


def _create_loader(
    samples: Sequence[VerifiedSample], records: ArrayCache, encode_sample: EncodeSample
) -> Callable[[VerifiedSample], Tensor]:
    """Return a thread-safe function that reads the tokens of `samples` from `records`, and encodes other samples."""
    indices = {sample.sha256: index for index, sample in enumerate(samples)}
    encode_sample(samples[0])

    def load_tokens(sample: VerifiedSample) -> Tensor:
        index = indices.get(sample.sha256)
        return torch.tensor((encode_sample(sample) if index is None else records[index])["tokens"]).float()

    return load_tokens


def _select_last_block(tokens: Tensor) -> Tensor:
    return tokens.chunk(len(_OUT_BLOCKS), dim=1)[-1]


def _divide_by_peaks(scores: Tensor, min_peak: float) -> Tensor:
    """The label says that the class is in the image, so even a weak peak is on it."""
    return scores / scores.amax(dim=0).clamp(min=min_peak)
