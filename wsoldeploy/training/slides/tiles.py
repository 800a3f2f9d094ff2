"""From labeled slides to labeled tiles, on which a histology method then trains as usual."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np

from wsoldeploy.data.samples import Sample, VerifiedSample
from wsoldeploy.data.verification import map_samples
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.images import encode_png
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.training import data_splits
from wsoldeploy.training.config import TrainConfig
from wsoldeploy.training.slides.bags import Bag, SlideEncoder, read_window
from wsoldeploy.training.slides.instance_scores import InstanceScorer, check_slide_labels
from wsoldeploy.training.slides.splits import MIN_SLIDES_PER_CLASS
from wsoldeploy.utils.files import compute_sha256, sanitize_relative_path
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.slides import open_image_source

_MAX_TILES_PER_CLASS, _MIN_TILES_PER_SLIDE = 600, 3
_NEGATIVE_TILE_RATIO = 3  # background tiles per positive tile, since normal tissue is the more varied
_NEGATIVE_QUANTILE = 0.97  # a positive window scores higher than this fraction of the other classes' windows
_MAX_NEGATIVE_SCORE_COUNT, _MAX_NEGATIVE_SLIDE_COUNT = 256, 100  # per slide; and slides, for that quantile


def cut_labeled_tiles(
    slides: data_splits.DataSplits, config: TrainConfig, task: TaskConfig, directory: OutputDirectory, prefix: str
) -> data_splits.DataSplits:
    """Write the windows that carry each slide's label as files, since the checkpoint refers to them."""
    assert task.tiling
    encoder, bags = SlideEncoder(config.source.backbone, task, config.slide_mpp, config.device), list[Bag]()
    failures = slides.failures | map_samples(
        slides.all_samples,
        lambda slide: encoder.encode_slide(cast(VerifiedSample, slide)),
        bags.append,
        "Encoding slides",
        map,
    )
    training_slides = set(slides.training)
    training_bags = [bag for bag in bags if bag.slide in training_slides]
    data_splits.validate_class_sizes([bag.slide for bag in training_bags], slides.classes, MIN_SLIDES_PER_CLASS)
    indices_by_slide = select_windows(bags, InstanceScorer(training_bags, slides.classes), task.background_class)
    warnings, critical_warnings = check_slide_labels(training_bags, slides.classes, task.background_class)

    tiles_by_slide: dict[Sample, list[VerifiedSample]] = {}
    with track_progress("Cutting tiles", len(bags)) as add_steps:
        for bag in bags:
            indices = indices_by_slide[bag.slide]
            tiles_by_slide[bag.slide] = list(_write_tiles(bag, indices, task.tiling.window_size, directory, prefix))
            add_steps(1)
    training, validation = (
        [tile for slide in split for tile in tiles_by_slide.get(slide, ())]
        for split in (slides.training, slides.validation)
    )
    if not validation:
        training, _ = data_splits.create_folds(
            training, config.validation_fraction, config.seed, has_explicit_groups=True
        )
        validation = [tile for tile in training if tile.fold is not None]
    return replace(
        slides,
        training=training,
        validation=validation,
        failures=failures,
        slides=[bag.slide for bag in bags],
        warnings=[*slides.warnings, *warnings],
        critical_warnings=critical_warnings,
    )


def select_windows(
    bags: Sequence[Bag], scorer: InstanceScorer, background_class: str | None
) -> dict[VerifiedSample, list[int]]:
    """Return the indices of each slide's windows that get its label."""
    slide_counts, indices_by_slide = Counter(bag.slide.label or "" for bag in bags), {}
    for class_name in sorted(slide_counts.keys() - {background_class}):
        other_bags = subsample_evenly([bag for bag in bags if bag.slide.label != class_name], _MAX_NEGATIVE_SLIDE_COUNT)
        negative_scores = [
            score
            for bag in other_bags
            for score in subsample_evenly(scorer.score_windows(bag, class_name).tolist(), _MAX_NEGATIVE_SCORE_COUNT)
        ]
        cutoff = np.quantile(negative_scores, _NEGATIVE_QUANTILE)
        for bag in (bag for bag in bags if bag.slide.label == class_name):
            scores = scorer.score_windows(bag, class_name)
            ranked_indices = np.argsort(-scores, kind="stable")[: max(_MIN_TILES_PER_SLIDE, (scores > cutoff).sum())]
            max_count = max(_MIN_TILES_PER_SLIDE, _MAX_TILES_PER_CLASS // slide_counts[class_name])
            indices_by_slide[bag.slide] = subsample_evenly(ranked_indices.tolist(), max_count)
    tile_count = _NEGATIVE_TILE_RATIO * sum(map(len, indices_by_slide.values()))
    for bag in (bag for bag in bags if bag.slide.label == background_class):
        count = max(_MIN_TILES_PER_SLIDE, tile_count // slide_counts[bag.slide.label or ""])
        indices_by_slide[bag.slide] = subsample_evenly(range(len(bag)), count)
    return indices_by_slide


def _write_tiles(
    bag: Bag, indices: Sequence[int], size: int, directory: OutputDirectory, prefix: str
) -> Iterator[VerifiedSample]:
    slide, image = bag.slide, open_image_source(bag.slide.path)
    for box in bag.records.load_batch(sorted(indices))[1]:
        tile_id = f"{sanitize_relative_path(slide.id)}/{box[0]}_{box[1]}.png"
        pixels = np.asarray(cv2.cvtColor(read_window(image, box, size), cv2.COLOR_RGB2BGR), np.uint8)
        directory.write_file(OutputFile(prefix + tile_id, encode_png(pixels)))
        path = directory.path / prefix / tile_id
        yield VerifiedSample(tile_id, path, slide.labels, slide.group, size=(size, size), sha256=compute_sha256(path))
