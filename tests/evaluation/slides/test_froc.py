"""FROC cases that are worked out from the definition of the Camelyon16 challenge."""

import numpy as np
import pytest
import shapely

from tests.support.annotations import write_asap
from wsoldeploy.evaluation.ground_truth.loader import read_image_file
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.measurements import EvaluationInput
from wsoldeploy.evaluation.slides import froc
from wsoldeploy.evaluation.slides.detections import Detection, SlidePrediction, SlideScore
from wsoldeploy.evaluation.slides.metrics import compute_slide_metrics, measure_slide

MPP, SLIDE_SIZE = 0.25, (100_000, 200_000)


def measure_microns(annotations, detections, score=(0, 0)):
    """The boxes of `annotations`, and the x and y of `detections`, are in microns."""
    boxes = [(group, np.divide(box, MPP)) for group, box in annotations]
    truth = read_image_file(write_asap("slide.xml", *boxes)) if boxes else GroundTruth()
    points = [Detection(x / MPP, y / MPP, confidence) for x, y, confidence in detections]
    prediction = EvaluationInput(SLIDE_SIZE, slide=SlidePrediction(SlideScore(*score), points, MPP))
    return measure_slide("slide", prediction, truth, None, is_positive=bool(boxes))


def test_froc_matches_worked_example():
    first = measure_microns(
        [
            ("_0", (1000, 1000, 1400, 1400)),  # A
            ("_0", (3000, 1000, 3100, 1100)),  # B: two clusters that merge, since they are under 75 microns apart
            ("_1", (3170, 1000, 3270, 1100)),
            ("_0", (5000, 1000, 5100, 1100)),  # isolated tumor cells
        ],
        [
            (1200, 1200, 0.55),  # A, which counts once, with 0.95
            (1435, 1200, 0.95),  # A, within the dilation
            (1440, 1200, 0.90),  # a false positive, 2.5 microns beyond it
            (3135, 1050, 0.75),  # B, in the gap
            (5050, 1050, 0.99),  # not counted
        ],
    )
    second = measure_microns(
        [
            ("Tumor", (20_000, 40_000, 21_000, 41_000)),  # C, whose hole is filled
            ("Exclusion", (20_200, 40_200, 20_800, 40_800)),
            ("_0", (1000, 1000, 2000, 2000)),  # D, without its right half
            ("_2", (1500, 900, 2100, 2100)),
            ("_0", (9000, 9000, 9400, 9400)),  # E, which is missed
        ],
        [(20_500, 40_500, 0.65), (1800, 1500, 0.80), (1200, 1500, 0.30)],  # C, a false positive, D
    )
    normals = [measure_microns([], [(1, 1, value) for value in values]) for values in ([0.7, 0.6, 0.5], [0.4] * 4)]

    assert sorted(first.matches.hit_confidences) == [0.75, 0.95]
    # By confidence: A FP FP B FP C FP FP FP FP FP FP D. Four slides allow 1, 2, 4, 8, 16 and 32 false positives.
    assert compute_slide_metrics([first, second, *normals]) == {
        "slide_count": 4,
        "slide_auroc": 50,
        "lesion_count": 5,
        "froc_sensitivities": {"0.25": 20, "0.5": 40, "1": 60, "2": 60, "4": 80, "8": 80},
        "froc": 56.667,
    }


@pytest.mark.parametrize(("diameter", "lesion_count"), [(198, 0), (202, 1)])
def test_merge_lesions_separates_isolated_cells_at_200_microns(diameter, lesion_count):
    lesions, isolated_cells = froc.merge_lesions([shapely.Point(9e4, 19e4).buffer(diameter / 2 / MPP)], MPP)
    assert (len(lesions), len(isolated_cells)) == (lesion_count, 1 - lesion_count)


def test_merge_lesions_absorbs_region_in_hole():
    ring = shapely.box(0, 0, 2000, 2000) - shapely.box(100, 100, 1900, 1900)
    lesions, isolated_cells = froc.merge_lesions([ring, shapely.box(800, 800, 1200, 1200)], 1)
    assert (len(lesions), isolated_cells) == (1, [])


def test_compute_major_axis_uses_second_moments():
    rectangle = shapely.affinity.rotate(shapely.box(0, 0, 300, 20), 30)
    assert froc.compute_major_axis(rectangle) == pytest.approx(4 * 300 / 12**0.5)


def test_compute_sensitivities_excludes_hit_tied_with_excess_false_positive():
    assert froc.compute_sensitivities([froc.LesionMatches(1, [1.0], [1.0])]) == [0, 0, 100, 100, 100, 100]


def test_measure_slide_skips_detection_in_ignored_region():
    assert measure_microns([("Ignore*", (0, 0, 500, 500))], [(9, 9, 0.9), (600, 9, 0.8)]).matches == (0, [], [0.8])


def test_slide_auroc_breaks_ties_of_saturated_scores():
    tumor = measure_microns([("_0", (0, 0, 500, 500))], [], score=(1, 20))
    normals = [measure_microns([], [], score=score) for score in ((1, 10), (0.9, 30))]
    assert compute_slide_metrics([tumor, *normals])["slide_auroc"] == 100
