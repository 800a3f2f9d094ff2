"""Finding the ground truth that is stored with a dataset."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wsoldeploy.data.directories import DETECTION_LAYOUTS
from wsoldeploy.data.mask_files import find_mask_paths
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.split_lists import YAML_SUFFIXES
from wsoldeploy.data.splits import Split
from wsoldeploy.evaluation.ground_truth.loader import MISSING_GROUND_TRUTH, PER_IMAGE_SUFFIXES, read_annotations
from wsoldeploy.evaluation.ground_truth.slide_files import find_slide_annotations
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.ground_truth.yolo import read_yolo_config
from wsoldeploy.utils.errors import InputError

logger = logging.getLogger(__name__)

# Beside the directory of the images, whose name replaces {}.
_SIBLING_NAMES = (
    *("metadata/{}", "{}.json", "instances_{}.json"),
    *("annotations/instances_{}.json", "annotations/{}.json"),
)
# In the directory of the images or above it, as Roboflow, CVAT and Label Studio export them.
_EXPORT_NAMES = (
    *("_annotations.coco.json", "_annotations.csv", "annotations/instances_default.json", "annotations.xml"),
    *("result.json", "annotations.json"),
)


def find_ground_truth(
    data_path: Path, split: Split, image_directory: Path | None = None, *, has_slides: bool = False
) -> dict[str, GroundTruth]:
    """Return the ground truth by sample ID: what the layout defines, or else the files that are stored nearby.

    Raises:
        InputError: There is none, unless the samples are labeled slides, whose labels suffice for the slide AUROC.
    """
    samples, ground_truth = split.samples, {}
    config = read_yolo_config(data_path) if data_path.suffix.lower() in YAML_SUFFIXES else None
    if (path := split.annotations_path) and (ground_truth := read_annotations(path, samples, image_directory, config)):
        return ground_truth
    if has_slides and (ground_truth := find_slide_annotations(_get_root(data_path), samples)):
        return ground_truth
    for path in _iterate_candidates(data_path, samples):
        if path.exists() and (ground_truth := read_annotations(path, samples, image_directory)):
            logger.info("The ground truth is %s.", path)
            break
    if not any(truth.has_mask for truth in ground_truth.values()):
        for sample_id, mask_paths in find_mask_paths(_get_root(data_path), samples).items():
            ground_truth.setdefault(sample_id, GroundTruth()).mask_paths = mask_paths
    sidecar_paths = (sample.path.with_suffix(suffix) for sample in samples for suffix in PER_IMAGE_SUFFIXES)
    if not ground_truth and any(map(Path.is_file, sidecar_paths)):  # as labelImg and LabelMe save them
        ground_truth = read_annotations(_find_common_directory(samples), samples)
    if not ground_truth and not (has_slides and any(sample.labels is not None for sample in samples)):
        raise InputError(f"{data_path} {MISSING_GROUND_TRUTH}")
    return ground_truth


def add_dataset_masks(ground_truth: Mapping[str, GroundTruth], data_path: Path, samples: Sequence[Sample]) -> None:
    """Give the entries of a ground truth that has only boxes the mask files that are stored with the dataset."""
    if any(box.shapes for entry in ground_truth.values() for box in entry.boxes):
        return
    mask_paths = find_mask_paths(_get_root(data_path), [sample for sample in samples if sample.id in ground_truth])
    for sample_id, paths in mask_paths.items():
        ground_truth[sample_id].mask_paths = paths
    if mask_paths:
        logger.info("The pixel metrics use the dataset's masks, such as %s.", next(iter(mask_paths.values()))[0])


def _get_root(data_path: Path) -> Path:
    return Path(os.path.abspath(data_path if data_path.is_dir() else data_path.parent))


def _find_common_directory(samples: Sequence[Sample]) -> Path:
    return Path(os.path.commonpath({os.path.abspath(sample.path.parent) for sample in samples}))


def _iterate_candidates(data_path: Path, samples: Sequence[Sample]) -> Iterator[Path]:
    """Search from the directory of the images up to the dataset's."""
    root, innermost = _get_root(data_path), _find_common_directory(samples)
    for directory in [path for path in (innermost, *innermost.parents) if path.is_relative_to(root)] or [root]:
        yield from (directory.parent / name.format(directory.name) for name in _SIBLING_NAMES)
        yield from (directory / name for name in _EXPORT_NAMES)
        if directory.name in DETECTION_LAYOUTS:
            names = ("metadata", *DETECTION_LAYOUTS.values(), *_EXPORT_NAMES, "annotations")
            yield from (directory.parent / name for name in names)
        if annotations_name := DETECTION_LAYOUTS.get(directory.parent.name):
            yield directory.parent.parent / annotations_name / directory.name
