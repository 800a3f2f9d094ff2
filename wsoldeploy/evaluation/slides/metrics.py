"""The metrics of a dataset of whole slides: slide AUROC and FROC."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.accumulator import round_metric
from wsoldeploy.evaluation.ground_truth.shapes import PolygonShape
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.measurements import EvaluationInput
from wsoldeploy.evaluation.metrics import compute_auroc
from wsoldeploy.evaluation.slides import froc
from wsoldeploy.evaluation.slides.detections import SlideScore
from wsoldeploy.utils.constants import PARAMETER_RANGES
from wsoldeploy.utils.errors import format_truncated_list
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.slides import is_slide

logger = logging.getLogger(__name__)

# A lesion vanishes on a slide of 224 x 224 pixels, and `slide_auroc` replaces the AUROCs of rounded scores.
NON_SLIDE_METRICS = ("pxap", "dice", "pointing_game", "oracle", "auc", "image_auroc")

_PROBED_SAMPLE_COUNT = 16


class SlideMeasurements(NamedTuple):
    sample_id: str
    score: SlideScore
    is_positive: bool
    matches: froc.LesionMatches | None  # None for a positive slide without an annotation
    froc_error: str | None = None  # why FROC is undefined for any dataset with this slide


class _UndefinedFrocError(Exception):
    pass


def contains_slides(samples: Sequence[Sample]) -> bool:
    """Only a few files are opened, since a dataset of tiles may have millions."""
    return any(is_slide(sample.path) for sample in subsample_evenly(samples, _PROBED_SAMPLE_COUNT))


def measure_slide(
    sample_id: str, prediction: EvaluationInput, truth: GroundTruth | None, mpp: float | None, *, is_positive: bool
) -> SlideMeasurements:
    """`mpp` overrides the pixel size in the slide's metadata."""
    assert prediction.slide is not None
    try:
        matches = _match_slide(prediction, truth, mpp) if truth else None
    except _UndefinedFrocError as error:
        return SlideMeasurements(sample_id, prediction.slide.score, is_positive, None, str(error))
    return SlideMeasurements(sample_id, prediction.slide.score, is_positive, matches)


def compute_slide_metrics(slides: Sequence[SlideMeasurements]) -> dict[str, Any]:
    """Return the counts, and the percentages that are defined. A warning gives the reason for each other one."""
    metrics: dict[str, Any] = {"slide_count": len(slides)}
    _, ranks = np.unique([slide.score for slide in slides], axis=0, return_inverse=True)
    if math.isnan(auroc := compute_auroc(ranks, [slide.is_positive for slide in slides])):
        logger.warning("Slide AUROC is omitted: it needs positive slides, and negatives with a label such as normal.")
    else:
        metrics["slide_auroc"] = round_metric(auroc)
    return metrics | _compute_froc_metrics(slides)


def _compute_froc_metrics(slides: Sequence[SlideMeasurements]) -> dict[str, Any]:
    ids_by_error = defaultdict(list)
    for slide in slides:
        if slide.froc_error:
            ids_by_error[slide.froc_error].append(slide.sample_id)
    for error, sample_ids in ids_by_error.items():
        logger.warning("FROC is omitted because of %s: %s.", format_truncated_list(sample_ids), error)
    if ids_by_error:  # the other slides' lesions alone would give a figure that looks complete
        return {}
    matches = [slide.matches for slide in slides if slide.matches]
    if not (lesion_count := sum(slide.lesion_count for slide in matches)):
        logger.warning(
            "FROC is omitted: no lesion larger than isolated tumor cells is annotated. It needs an ASAP or GeoJSON "
            "file for each positive slide, beside it, in lesion_annotations/ or in `truth`."
        )
        return {}
    if unannotated_ids := [slide.sample_id for slide in slides if not slide.matches]:
        logger.warning(
            "FROC excludes the positive slides without an annotation: %s.", format_truncated_list(unannotated_ids)
        )
    sensitivities = froc.compute_sensitivities(matches)
    pairs = zip(froc.FALSE_POSITIVE_RATES, sensitivities, strict=True)
    return {
        "lesion_count": lesion_count,
        "froc": round_metric(sum(sensitivities) / len(sensitivities)),
        "froc_sensitivities": {f"{rate:g}": round_metric(sensitivity) for rate, sensitivity in pairs},
    }


def _match_slide(prediction: EvaluationInput, truth: GroundTruth, mpp: float | None) -> froc.LesionMatches:
    assert prediction.slide is not None
    if prediction.slide.detections is None:
        raise _UndefinedFrocError("the prediction is a map or a mask without scored regions")
    if not all(box.polygons for box in truth.boxes) or (truth.mask_paths and not truth.boxes):
        raise _UndefinedFrocError("the ground truth has boxes or masks instead of polygons, such as ASAP or GeoJSON")
    transform = truth.compute_transform(prediction.image_size, prediction.scan_origin)
    regions = [polygon.create_geometry(transform) for box in truth.boxes for polygon in box.polygons]
    ignored = [shape.create_geometry(transform) for shape in truth.ignored_shapes if isinstance(shape, PolygonShape)]
    # A negative slide needs no pixel size.
    lesions, isolated_cells = (
        froc.merge_lesions(regions, mpp or _validate_mpp(prediction.slide.mpp)) if regions else ([], [])
    )
    return froc.match_lesions(prediction.slide.detections, lesions, [*isolated_cells, *ignored])


def _validate_mpp(mpp: float | None) -> float:
    min_mpp, max_mpp = PARAMETER_RANGES["mpp"]
    if not mpp or not min_mpp <= mpp <= (max_mpp or math.inf):
        problem = f"the pixel size of {mpp:.4g} microns is implausible" if mpp else "the file states no pixel size"
        raise _UndefinedFrocError(f"{problem}, and lesions are measured in microns. Pass `mpp`")
    return mpp
