import numpy as np
import pytest

from wsoldeploy.vision.boxes import compute_iou_matrix, denormalize_box


@pytest.mark.parametrize(
    ("box", "expected"),
    [((0, 0, 10, 10), 1), ((5, 0, 15, 10), 1 / 3), ((10, 0, 20, 10), 0), ((20, 20, 30, 30), 0), ((2, 2, 4, 7), 0.1)],
)
def test_iou_uses_exclusive_edges(box, expected):
    assert compute_iou_matrix((0, 0, 10, 10), box).item() == pytest.approx(expected)


def test_iou_counts_last_pixel_if_inclusive():
    assert compute_iou_matrix((0, 0, 9, 9), (9, 0, 18, 9), inclusive=True).item() == pytest.approx(10 / 190)


def test_iou_matrix_has_one_row_per_box():
    boxes = [(0, 0, 10, 10), (0, 0, 0, 0)]
    assert compute_iou_matrix(boxes, [*boxes, (0, 0, 10, 5)]).tolist() == [[1, 0, 0.5], [0, 0, 0]]


def test_denormalize_box_rounds_and_clips():
    assert denormalize_box((-0.1, 0.26, 0.504, 1.2), (100, 10)) == (0, 3, 50, 10)


def test_denormalize_box_inverts_normalization():
    rng = np.random.default_rng(0)
    for _ in range(100):
        size = tuple(int(10 ** rng.uniform(0, 4)) for _ in range(2))
        box = tuple(rng.integers(0, size * 2, endpoint=True).tolist())
        assert denormalize_box(np.divide(box, size * 2).tolist(), size) == box
