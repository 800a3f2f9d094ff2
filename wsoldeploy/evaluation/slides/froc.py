"""The lesion-level FROC of the Camelyon16 challenge (Ehteshami Bejnordi et al. 2017).

Lesions stay polygons, so the memory does not depend on the size of the slide.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wsoldeploy.evaluation.slides.detections import Detection

if TYPE_CHECKING:
    from shapely import Geometry, Polygon

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)  # per slide

_DILATION_MICRONS = 75 / 2
_MIN_MAJOR_AXIS_MICRONS = 275  # after dilation; a smaller lesion is a cluster of isolated tumor cells


class LesionMatches(NamedTuple):
    """The outcome of one slide's detections."""

    lesion_count: int
    hit_confidences: list[float]  # the highest one of each lesion that was hit
    false_positive_confidences: list[float]


def merge_lesions(regions: Sequence[Geometry], mpp: float) -> tuple[list[Polygon], list[Polygon]]:
    """Dilate and merge `regions`, and fill the holes. Return the lesions, and the isolated tumor cells."""
    import shapely  # slow to import

    dilated = shapely.union_all([region.buffer(_DILATION_MICRONS / mpp) for region in regions])
    shells = [shapely.Polygon(part.exterior) for part in shapely.get_parts(dilated) if part.area]
    lesions, isolated_cells = list["Polygon"](), list["Polygon"]()
    for polygon in shapely.get_parts(shapely.union_all(shells)):  # a filled hole absorbs the regions in it
        is_lesion = compute_major_axis(polygon) * mpp >= _MIN_MAJOR_AXIS_MICRONS
        (lesions if is_lesion else isolated_cells).append(polygon)
    return lesions, isolated_cells


def compute_major_axis(polygon: Polygon) -> float:
    """Return the major axis of the ellipse with the same second moments as `polygon`, which has no holes."""
    points = np.asarray(polygon.exterior.coords) - polygon.centroid.coords[0]
    starts, ends = points[:-1], points[1:]
    areas = starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]  # of each edge's triangle, signed and doubled
    moments = sum((vectors.T * areas) @ vectors for vectors in (starts, ends, starts + ends))
    return 4 * math.sqrt(np.linalg.eigvalsh(moments / (12 * areas.sum()))[-1])


def match_lesions(
    detections: Sequence[Detection], lesions: Sequence[Geometry], ignored_regions: Sequence[Geometry]
) -> LesionMatches:
    """A detection outside the lesions is a false positive, unless it is in one of `ignored_regions`."""
    import shapely  # slow to import

    x, y, confidences = np.reshape(detections, (-1, 3)).T
    is_false_positive, hit_confidences = np.ones(len(confidences), bool), []
    for index, geometry in enumerate([*lesions, *ignored_regions]):
        is_inside = shapely.intersects_xy(geometry, x, y)
        is_false_positive &= ~is_inside
        if index < len(lesions) and is_inside.any():
            hit_confidences.append(float(confidences[is_inside].max()))
    return LesionMatches(len(lesions), hit_confidences, confidences[is_false_positive].tolist())


def compute_sensitivities(slides: Sequence[LesionMatches]) -> list[float]:
    """Return for each of `FALSE_POSITIVE_RATES` the highest sensitivity, in percent, of a threshold within that rate.

    As in the challenge's evaluation script, false positives are averaged over all `slides`, with or without lesions.
    """
    hits = np.array([confidence for slide in slides for confidence in slide.hit_confidences])
    false_positives = sorted((value for slide in slides for value in slide.false_positive_confidences), reverse=True)
    lesion_count, sensitivities = sum(slide.lesion_count for slide in slides), []
    for rate in FALSE_POSITIVE_RATES:
        allowed_count = int(rate * len(slides))
        first_excess = false_positives[allowed_count] if allowed_count < len(false_positives) else -math.inf
        sensitivities.append(100 * int(np.count_nonzero(hits > first_excess)) / lesion_count)
    return sensitivities
