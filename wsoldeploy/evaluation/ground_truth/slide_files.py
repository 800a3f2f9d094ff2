"""Finding the lesion annotations that are stored with a dataset of whole slides, one file per slide."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from wsoldeploy.data.files import list_input_entries
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import OUTLINE_SUFFIXES, index_files, read_image_file
from wsoldeploy.evaluation.ground_truth.matching import match_annotations_to_samples
from wsoldeploy.evaluation.ground_truth.types import GroundTruth

logger = logging.getLogger(__name__)

# `geojson` and `asap` alone are absent, because `localize` writes its predictions there.
_DIRECTORY_PATTERN = re.compile(r"((lesion|tumou?r|asap|qupath|geojson|xml)[_ -]?)?annotations?", re.IGNORECASE)


def find_slide_annotations(root: Path, samples: Sequence[Sample]) -> dict[str, GroundTruth]:
    """Return the ground truth by sample ID. The file that is nearest to a slide takes precedence."""
    paths = {sample.id: path for sample in samples if (path := _find_sidecar_file(sample.path))}
    for directory, candidates in _iterate_annotation_directories(root, samples):
        files = index_files(directory)
        for suffix in (*OUTLINE_SUFFIXES, ".json"):
            paths = match_annotations_to_samples(files[suffix], candidates, directory) | paths
    if paths:
        logger.info("The ground truth is one file per slide, such as %s.", next(iter(paths.values())))
    return {sample_id: read_image_file(path) for sample_id, path in paths.items()}


def _find_sidecar_file(slide_path: Path) -> Path | None:
    stems = slide_path.stem, slide_path.name, slide_path.stem.removesuffix(".ome")
    paths = (slide_path.with_name(stem + suffix) for suffix in OUTLINE_SUFFIXES for stem in stems)
    return next(filter(Path.is_file, paths), None)


def _iterate_annotation_directories(root: Path, samples: Sequence[Sample]) -> Iterator[tuple[Path, list[Sample]]]:
    """Search from the slides' directories up to the parent of `root`. Yield each match with the slides below it."""
    samples_by_parent: dict[Path, list[Sample]] = {}
    for sample in samples:
        ancestors = Path(os.path.abspath(sample.path)).parents
        for parent in {*(path for path in ancestors if path.is_relative_to(root)), *ancestors[:2], root, root.parent}:
            samples_by_parent.setdefault(parent, []).append(sample)
    for parent in sorted(samples_by_parent, key=lambda path: (-len(path.parts), path)):
        for name in list_input_entries(parent) if os.access(parent, os.R_OK) else ():
            if _DIRECTORY_PATTERN.fullmatch(name) and (parent / name).is_dir():
                yield parent / name, samples_by_parent[parent]
