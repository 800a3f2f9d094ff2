"""Running a source over samples. Each output is cached immediately, so an interrupted run resumes."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.nn.devices import limit_torch_threads
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, find_mask_boxes
from wsoldeploy.utils.cache import compute_cache_key, get_cache_directory
from wsoldeploy.utils.files import write_atomically
from wsoldeploy.utils.locks import lock_directory
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.boxes import denormalize_box
from wsoldeploy.vision.types import FloatArray, Xyxy

_WORK_DIRECTORY = "work"
_FULL_FRAME_AREA_FRACTION = 0.85
_BOX_MASK_SIZE = 256


@dataclass(frozen=True)
class PseudoLabel:
    sample: VerifiedSample
    box: Xyxy | None
    confidence: float
    cache_path: Path

    def load_mask(self) -> FloatArray:
        """Return the soft mask of all objects. For a source without masks, it is the filled box."""
        return np.asarray(self.load_masks().max(axis=0, initial=0), np.float32)

    def load_masks(self) -> FloatArray:
        """Return a stack of one soft mask per object, or for a multi-label source per label."""
        with np.load(self.cache_path) as arrays:
            if arrays["mask"].size or not self.box:
                return np.array(arrays["mask"] / np.float32(255), ndmin=3)
            x0, y0, x1, y1 = denormalize_box(arrays["box"].tolist(), (_BOX_MASK_SIZE, _BOX_MASK_SIZE))
        mask = np.zeros((_BOX_MASK_SIZE, _BOX_MASK_SIZE), np.float32)
        mask[y0:y1, x0:x1] = 1
        return mask[None]

    def find_class_boxes(self) -> dict[str, list[Xyxy]]:
        """For a multi-label source, return the boxes of each label that has any."""
        pairs = zip(self.sample.labels or (), self.load_masks(), strict=True)
        return {name: boxes for name, mask in pairs if (boxes := find_mask_boxes(mask, self.sample.size))}


def generate_pseudo_labels(
    source: PseudoLabelSource, samples: Sequence[VerifiedSample], shared_directory: Path | None = None
) -> list[PseudoLabel]:
    """A source that shares its features with a method leaves them in `shared_directory`."""
    name = source.config.name
    directory = get_cache_directory() / "pseudo" / f"{name}-{compute_cache_key(source.version, source.get_cache_key())}"
    paths = [directory / f"{compute_cache_key(sample.content_key, sample.label_text)}.npz" for sample in samples]

    def write_pseudo_label(path: Path) -> None:
        with torch.inference_mode():
            box, mask, confidence = source.annotate_sample(pending_samples[path])
        quantized_mask = (np.zeros(0) if mask is None else (255 * mask).round()).astype(np.uint8)
        with write_atomically(path) as temporary_path:
            box_array = np.array([] if box is None else box)
            np.savez_compressed(temporary_path, box=box_array, mask=quantized_mask, confidence=confidence)

    with lock_directory(directory, [_WORK_DIRECTORY], blocking=True):
        if pending_samples := {path: sample for path, sample in zip(paths, samples, strict=True) if not path.is_file()}:
            source.prepare(
                shared_directory if shared_directory and source.shares_features else directory / _WORK_DIRECTORY
            )
            task = f"{source.task.target_name.capitalize()} ({name})"
            with track_progress(task, len(pending_samples)) as add_steps, limit_torch_threads():
                for _ in map_in_order(write_pseudo_label, pending_samples):
                    add_steps(1)
        shutil.rmtree(directory / _WORK_DIRECTORY, ignore_errors=True)
    return [_read_pseudo_label(sample, path) for sample, path in zip(samples, paths, strict=True)]


def check_pseudo_labels(labels: Sequence[PseudoLabel], source: PseudoLabelSource) -> list[str]:
    """Return warnings about pseudo boxes that would yield a poor threshold."""
    if source.task.target_type == "mask":  # a tile may legitimately be all foreground or all background
        return []
    negative_labels = [(), (source.task.background_class,)]
    labels = [label for label in labels if label.sample.labels not in negative_labels]
    area_fractions = [
        (box[2] - box[0]) * (box[3] - box[1]) / np.prod(label.sample.size) for label in labels if (box := label.box)
    ]
    full_frame_count = sum(fraction >= _FULL_FRAME_AREA_FRACTION for fraction in area_fractions)
    warnings = []
    if full_frame_count > len(area_fractions) / 2:
        warnings.append(
            f"{full_frame_count} of {len(area_fractions)} pseudo boxes fill the frame. Unless the objects do too, "
            "the threshold will be too low: inspect the boxes, and try another source."
        )
    if (no_box_count := len(labels) - len(area_fractions)) > len(labels) / 2:
        warnings.append(f"{no_box_count} of {len(labels)} images have no pseudo box: try another source.")
    return warnings


def _read_pseudo_label(sample: VerifiedSample, path: Path) -> PseudoLabel:
    with np.load(path) as arrays:
        normalized_box, confidence = arrays["box"].tolist(), float(arrays.get("confidence", 1))
    x0, y0, x1, y1 = box = denormalize_box(normalized_box or (0, 0, 0, 0), sample.size)
    return PseudoLabel(sample, box if x1 > x0 and y1 > y0 else None, confidence, path)
