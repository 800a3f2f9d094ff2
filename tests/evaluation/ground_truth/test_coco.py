import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.support.annotations import create_mask, create_ring, load_boxes, load_entry, load_mask, write_json
from wsoldeploy import InputError

BOX = {"image_id": "1", "category_id": 7, "bbox": [10, 20, 30, 40]}
SQUARE = np.ravel(create_ring(0, 0, 4, 4)).tolist()


def write_coco(*annotations, image_ids=(1,), **image_fields):
    image = {"file_name": "a\\1.png", "width": 128, "height": 64} | image_fields
    images, categories = [image | {"id": image_id} for image_id in image_ids], [{"id": 7, "name": "cat"}]
    return write_json("coco.json", {"images": images, "annotations": annotations, "categories": categories})


@pytest.mark.parametrize("fields", [{}, {"width": None, "height": None}, {"width": "128", "height": "64"}])
def test_coco_converts_boxes(fields):
    assert load_boxes(write_coco(BOX | {"segmentation": []}, **fields)) == [([10, 20, 40, 60], "cat")]


def test_coco_separates_crowds():
    entry = load_entry(write_coco(BOX, BOX | {"iscrowd": 1, "bbox": [0, 0, 1, 2]}))
    assert [box.xyxy for box in entry.scale_boxes((128, 64))] == [[10, 20, 40, 60]]
    assert [box.xyxy for box in entry.scale_boxes((128, 64), is_crowd=True)] == [[0, 0, 1, 2]]


def test_coco_reads_masks_as_objects_if_all_are_crowds(caplog):
    assert load_boxes(write_coco(BOX | {"iscrowd": 1, "segmentation": [SQUARE]})) == [([10, 20, 40, 60], "cat")]
    assert "marks all masks as crowds" in caplog.text


def test_coco_merges_entries_of_same_file():
    annotations = [{"image_id": image_id, "bbox": [0, 0, image_id, 1]} for image_id in (1, 2)]
    assert load_boxes(write_coco(*annotations, image_ids=(1, 2))) == [([0, 0, 1, 1], None), ([0, 0, 2, 1], None)]


def test_coco_applies_rotation_of_cvat():
    assert load_boxes(write_coco(BOX | {"attributes": {"rotation": 90}})) == [([5, 25, 45, 55], "cat")]


@pytest.mark.parametrize(
    ("segmentation", "expected_boxes", "expected_bounds"),
    [
        ([SQUARE, np.ravel(create_ring(2, 2, 9, 5)).tolist(), [1, 1]], [(0, 0, 4, 4), (2, 2, 9, 5)], [0, 0, 9, 5]),
        (SQUARE, [(0, 0, 4, 4)], [0, 0, 4, 4]),
        ({"size": [64, 128], "counts": [66, 3, 128 * 64 - 69]}, [(1, 2, 2, 5)], [1, 2, 2, 5]),
    ],
    ids=["polygons", "flat polygon", "run lengths"],
)
def test_coco_derives_missing_box_from_segmentation(segmentation, expected_boxes, expected_bounds):
    path = write_coco(BOX | {"bbox": [], "segmentation": segmentation})
    assert np.array_equal(load_mask(path), create_mask(*expected_boxes))
    assert load_boxes(path) == [(expected_bounds, "cat")]


@pytest.mark.parametrize("foreground_fraction", [0.001, 0.5, 1])
def test_coco_decodes_run_lengths_of_pycocotools(foreground_fraction):
    expected = np.random.default_rng(0).random((64, 128)) < foreground_fraction
    encoded = coco_mask.encode(np.asfortranarray(expected, np.uint8))
    path = write_coco(BOX | {"segmentation": encoded | {"counts": encoded["counts"].decode()}})
    assert np.array_equal(load_mask(path), expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image_id": 2}, r"annotations\[0\] \(image_id 2 has no entry under 'images'"),
        ({"category_id": 0}, "category_id 0 has no entry under 'categories'"),
        ({"bbox": None}, "neither a bbox nor a segmentation"),
        ({"bbox": [9, 9, -1, 1]}, "negative size"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "not fractions of the image"),
        ({"segmentation": [[0, 0, 4, 0, 4, 4, 0]]}, "pairs of finite x and y"),
        ({"segmentation": {"size": [64, 128], "counts": [5]}}, "do not add up to its size of 128 x 64"),
        ({"segmentation": {"size": [128, 64], "counts": [8192]}}, "its mask has the size 64 x 128"),
    ],
)
def test_coco_rejects_invalid_annotation(fields, message):
    with pytest.raises(InputError, match=message):
        load_entry(write_coco(BOX | fields, BOX | fields))


def test_coco_rejects_repeated_image_id():
    with pytest.raises(InputError, match="two images with the same id"):
        load_entry(write_coco(BOX, image_ids=(1, 1)))
