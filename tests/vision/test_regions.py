import numpy as np
import pytest
import shapely

from wsoldeploy.vision.polygons import extract_polygon
from wsoldeploy.vision.regions import (
    compute_otsu_mask,
    compute_otsu_threshold,
    convert_detections_to_regions,
    find_regions,
    find_regions_with_min_size,
    merge_region_masks,
    rasterize_detections,
)

DETECTIONS = np.float32([[0, 0, 0.5, 0.5, 0.75, 0], [0.25, 0.25, 1, 0.75, 0.5, 1], [0, 0, 1, 1, 0, 0]])


def create_score_map(*scored_boxes):
    score_map = np.zeros((100, 100), np.float32)
    for (x0, y0, x1, y1), score in scored_boxes:
        score_map[y0:y1, x0:x1] = score
    return score_map


def find_boxes(*scored_boxes, image_size=(100, 100)):
    score_map = create_score_map(*scored_boxes)
    return [region.xyxy for region in find_regions(score_map, score_map >= 0.5, image_size)]


def test_find_regions_returns_nothing_for_empty_mask():
    assert find_boxes(((10, 10, 60, 60), 0.4)) == []


@pytest.mark.parametrize(
    ("image_size", "expected"),
    [
        ((100, 100), (10, 20, 60, 100)),
        ((400, 50), (40, 10, 240, 50)),
        ((33, 33), (3, 7, 20, 33)),  # the edges are at 3.3, 6.6 and 19.8
        ((1, 1), (0, 0, 1, 1)),
    ],
)
def test_find_regions_scales_boxes_to_pixel_edges(image_size, expected):
    assert find_boxes(((10, 20, 60, 100), 1), image_size=image_size) == [expected]


def test_find_regions_keeps_subpixel_box_inside_image():
    assert find_boxes(((90, 0, 100, 10), 1), image_size=(2, 2)) == [(1, 0, 2, 1)]


def test_find_regions_ranks_by_confidence_and_area():
    weak, strong, large = (0, 0, 20, 20), (30, 0, 50, 20), (0, 40, 60, 100)
    assert find_boxes((weak, 0.6), (strong, 0.9), (large, 0.8)) == [large, strong, weak]


def test_find_regions_weights_score_by_fourth_root_of_relative_area():
    score_map = create_score_map(((0, 0, 40, 40), 0.75), ((50, 50, 60, 60), 1))
    assert [region.score for region in find_regions(score_map, score_map > 0, (100, 100))] == [0.75, 0.5]


def test_find_regions_averages_score_inside_mask_only():
    score_map = create_score_map(((0, 0, 40, 10), 1), ((0, 10, 10, 50), 0.5))
    (region,) = find_regions(score_map, score_map > 0, (100, 100))
    assert region.score == 0.75


def test_find_regions_separates_diagonal_neighbors():
    assert find_boxes(((0, 0, 20, 20), 1), ((20, 20, 40, 40), 1)) == [(0, 0, 20, 20), (20, 20, 40, 40)]


@pytest.mark.parametrize(("box", "region_count"), [((0, 0, 3, 3), 0), ((0, 0, 5, 2), 1)])
def test_find_regions_requires_thousandth_of_image(box, region_count):
    assert len(find_boxes((box, 1))) == region_count


@pytest.mark.parametrize(("box", "region_count"), [((0, 0, 11, 9), 1), ((0, 0, 10, 10), 2)])
def test_find_regions_requires_twentieth_of_largest_region(box, region_count):
    assert len(find_boxes((box, 1), ((20, 20, 70, 60), 1))) == region_count


@pytest.mark.parametrize(
    ("ranking", "expected"),
    [
        ("surest", {(10, 10, 30, 30): 0.2**0.25, (40, 50, 90, 90): 0.3}),
        ("largest", {(40, 50, 90, 90): 1, (10, 10, 30, 30): 0.2}),
    ],
)
def test_find_regions_applies_ranking(ranking, expected):
    score_map = create_score_map(((10, 10, 30, 30), 1), ((40, 50, 90, 90), 0.3))
    regions = find_regions(score_map, score_map > 0, (100, 100), ranking)
    assert [region.xyxy for region in regions] == list(expected)
    assert [region.score for region in regions] == pytest.approx(list(expected.values()))


def test_find_regions_breaks_area_tie_by_confidence():
    score_map = create_score_map(((0, 0, 20, 20), 0.5), ((50, 50, 70, 70), 1))
    assert find_regions(score_map, score_map > 0, (100, 100), "largest")[0].xyxy == (50, 50, 70, 70)


def test_merge_region_masks_keeps_region_inside_other_box():
    score_map = create_score_map(((10, 10, 90, 90), 0.5), ((20, 20, 80, 80), 0), ((30, 30, 70, 70), 1))
    regions = find_regions(score_map, score_map > 0, (100, 100))
    assert [np.count_nonzero(region.mask) for region in regions] == [1600, 2800]
    np.testing.assert_array_equal(merge_region_masks(regions, (100, 100)), score_map > 0)


def test_min_size_regions_must_contain_square():
    square, line, large = (10, 10, 15, 15), (20, 5, 90, 9), (20, 20, 90, 90)
    score_map = create_score_map((square, 0.5), (line, 1), (large, 0.75))
    regions = find_regions_with_min_size(score_map, 0.5, 5, (200, 100))
    assert [(region.xyxy, region.score) for region in regions] == [((40, 20, 180, 90), 0.75), ((20, 10, 30, 15), 0.5)]


def test_min_size_regions_separate_diagonal_neighbors():
    score_map = create_score_map(((0, 0, 20, 20), 1), ((20, 20, 40, 40), 1))
    assert len(find_regions_with_min_size(score_map, 0.5, 5, (100, 100))) == 2


def test_otsu_threshold_separates_two_modes():
    score_map = np.float32([[0.125, 0.25, 0.125, 0.75, 0.875]])
    assert compute_otsu_mask(score_map).tolist() == [[False, False, False, True, True]]
    assert compute_otsu_threshold(score_map) == 0.75


def test_otsu_mask_of_constant_map_is_empty():
    assert not compute_otsu_mask(np.full((4, 4), 0.7, np.float32)).any()


@pytest.mark.parametrize(("threshold", "region_count"), [(0, 2), (0.5, 2), (0.51, 1), (0.8, 0)])
def test_convert_detections_keeps_positive_scores_from_threshold(threshold, region_count):
    regions = convert_detections_to_regions(DETECTIONS, threshold, 4, (200, 100))
    assert [region.xyxy for region in regions] == [(0, 0, 100, 50), (50, 25, 200, 75)][:region_count]


def test_convert_detections_expands_empty_box_to_one_pixel():
    (region,) = convert_detections_to_regions(np.float32([[1, 1, 1, 1, 0.5, 0]]), 0, 4, (200, 100))
    assert region.xyxy == (199, 99, 200, 100)


def test_rasterize_detections_keeps_highest_score():
    expected = [[0.75, 0.75, 0, 0], [0.75, 0.75, 0.5, 0.5], [0, 0.5, 0.5, 0.5], [0, 0, 0, 0]]
    assert rasterize_detections(DETECTIONS, 4).tolist() == expected


def test_extract_polygon_returns_shell_and_hole_in_image_pixels():
    score_map = create_score_map(((10, 20, 18, 30), 1), ((12, 23, 16, 27), 0))  # too small to be simplified
    (region,) = find_regions_with_min_size(score_map, 0.5, 2, (200, 300))
    shell, (hole,) = extract_polygon(region, score_map.shape, (200, 300))
    assert shapely.Polygon(shell).bounds == pytest.approx((20, 60, 36, 90), abs=0.01)
    assert shapely.Polygon(hole).bounds == pytest.approx((24, 69, 32, 81), abs=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_extract_polygon_is_valid_for_noise(seed):
    score_map = np.random.default_rng(seed).random((40, 50), np.float32)
    regions = find_regions_with_min_size(score_map, 0.35, 2, (500, 400))
    assert regions
    for region in regions:
        polygon = shapely.Polygon(*extract_polygon(region, score_map.shape, (500, 400)))
        assert polygon.is_valid
        assert polygon.area == pytest.approx(100 * region.mask.sum(), rel=0.15, abs=200)


def test_find_regions_scales_each_axis_of_rectangular_map():
    score_map = create_score_map(((10, 20, 60, 40), 1))[:50]
    assert find_regions(score_map, score_map > 0, (200, 200))[0].xyxy == (20, 80, 120, 160)


def test_convert_detections_compares_threshold_in_float32():
    assert len(convert_detections_to_regions(np.float32([[0, 0, 1, 1, 0.7, 0]]), 0.7, 4, (4, 4))) == 1


def test_otsu_threshold_of_constant_map_is_one():
    assert compute_otsu_threshold(np.full((4, 4), 0.7, np.float32)) == 1


def test_otsu_mask_resolves_small_differences():
    assert compute_otsu_mask(np.float32([[0.9001, 0.9001, 0.9002, 0.9003, 0.9009, 0.901]])).sum() == 2


def test_find_regions_with_min_size_grows_only_regions_that_have_seed():
    score_map = np.zeros((20, 40), np.float32)
    score_map[2:18, 2:18] = score_map[2:18, 22:38] = 0.6
    score_map[5:8, 5:8] = score_map[5, 25] = 0.9
    regions = find_regions_with_min_size(score_map, 0.5, 3, (40, 20), seed_threshold=0.8)
    assert [region.xyxy for region in regions] == [(2, 2, 18, 18)]
