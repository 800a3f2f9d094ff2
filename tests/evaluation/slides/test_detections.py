import numpy as np
import pytest

from tests.support.annotations import create_ring
from wsoldeploy.evaluation.ground_truth.shapes import create_polygon
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.slides.detections import locate_regions, locate_stored_regions
from wsoldeploy.vision.regions import find_regions_with_min_size

IMAGE_SIZE = (200, 100)


@pytest.fixture
def score_map():
    """One element covers 10 x 10 pixels. The region has a plateau of 3 x 3 elements around (135, 45)."""
    score_map = np.zeros((10, 20), np.float32)
    score_map[2:8, 6:16] = 0.6
    score_map[3:6, 12:15] = 1
    return score_map


def test_locate_regions_selects_center_of_peak(score_map):
    regions = find_regions_with_min_size(score_map, 0.5, 1, IMAGE_SIZE)
    assert locate_regions(regions, score_map, IMAGE_SIZE) == [(135, 45, pytest.approx(0.66))]


def test_locate_stored_regions_selects_peak_with_scan_origin(score_map):
    entry = GroundTruth(is_scan_relative=True)
    entry.add_shape(create_polygon(create_ring(10, 0, 110, 60)), "tumor", 0.7)
    entry.add_shape(create_polygon(create_ring(0, 0, 2, 2)), "tumor", 0.6)  # smaller than an element
    expected = [(135, 45, 0.7), pytest.approx((51, 21, 0.6), abs=0.1)]
    assert locate_stored_regions(entry, score_map, IMAGE_SIZE, (50, 20)) == expected


def test_locate_stored_regions_avoids_hole_without_map():
    entry = GroundTruth()
    entry.add_shape(create_polygon(create_ring(0, 0, 100, 100), create_ring(10, 10, 60, 90)), "tumor")
    ((x, _, _),) = locate_stored_regions(entry, None, IMAGE_SIZE, (0, 0))
    assert 60 < x < 100
