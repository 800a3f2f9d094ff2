from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.files import save_image, write_lines
from wsoldeploy import ImageError, InputError
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.masks import derive_boxes, rasterize_ground_truth, read_mask
from wsoldeploy.evaluation.ground_truth.types import GroundTruth

SAMPLES = [Sample(image_id, Path(image_id)) for image_id in ("normal.png", "tumor.png")]
EXPECTED_MASK_PATHS = {"normal.png": [], "tumor.png": [Path("root/m/1.png"), Path("root/m/2.png")]}


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_metadata_lists_masks_and_ignore_mask(delimiter):
    rows = ["normal.png,,", "tumor.png,m/1.png,ignore.png", "tumor.png,m\\2.png,"]
    path = write_lines("metadata/localization.txt", *(row.replace(",", delimiter) for row in rows))
    ground_truth = load_ground_truth(path, SAMPLES, Path("root"))
    assert {image_id: entry.mask_paths for image_id, entry in ground_truth.items()} == EXPECTED_MASK_PATHS
    assert ground_truth["tumor.png"].ignore_mask_path == Path("root/ignore.png")


@pytest.mark.parametrize("row", ["tumor.png,m/1.png,ignore.png,note", ",m/1.png"])
def test_metadata_rejects_invalid_mask_row(row):
    with pytest.raises(InputError, match="line 2, is not of the form id,mask,ignore_mask"):
        load_ground_truth(write_lines("metadata/localization.txt", "normal.png,,", row), SAMPLES)


@pytest.mark.parametrize(
    "lines",
    [
        ["path,mask", "normal.png,", "tumor.png,m/1.png", "./tumor.png,m\\2.png"],
        ["path,masks", "normal.png,", "tumor.png,m/1.png; m/2.png"],
        ["id,Mask Path,mask_2", "normal,,", "tumor,m/1.png,m/2.png"],
    ],
    ids=["rows", "cell", "columns"],
)
def test_mask_table_collects_several_masks_of_image(lines):
    path = write_lines("root/tiles.csv", *lines)
    ground_truth = load_ground_truth(path, SAMPLES)
    assert {image_id: entry.mask_paths for image_id, entry in ground_truth.items()} == EXPECTED_MASK_PATHS


@pytest.mark.parametrize(
    ("name", "lines"), [("tiles.csv", ["path,label", "tumor.png,tumor"]), ("test_s_0_f_0.csv", ["tumor.png,tumor"])]
)
def test_table_without_masks_is_rejected(name, lines):
    with pytest.raises(InputError, match="contains no ground-truth boxes or masks"):
        load_ground_truth(write_lines(name, *lines), SAMPLES, Path())


@pytest.mark.parametrize(
    "pixels",
    [
        np.uint8([[0, 1, 255]]),
        np.uint16([[0, 1, 256]]),
        np.uint8([[[0, 0, 0], [0, 0, 1], [255, 0, 0]]]),
        np.uint8([[[255, 255, 255, 0], [0, 0, 1, 255], [255, 0, 0, 255]]]),
        np.uint8([[[0, 255], [1, 255], [255, 255]]]),
        np.uint8([[[0, 0, 0, 0], [0, 0, 0, 9], [0, 0, 0, 255]]]),
    ],
    ids=["gray", "16-bit", "RGB", "transparent background", "opaque background", "alpha only"],
)
def test_read_mask_selects_nonzero_opaque_pixels(pixels):
    assert read_mask(save_image(Image.fromarray(pixels), "mask.png")).foreground.tolist() == [[False, True, True]]


@pytest.mark.parametrize(
    ("colors", "indices", "expected_foreground", "expected_ignored"),
    [
        ({1: (0, 0, 0), 2: (9, 9, 9)}, [0, 1, 2], [0, 1, 1], [0, 0, 0]),
        ({0: (255, 255, 255), 1: (0, 0, 0)}, [0, 1, 1], [1, 0, 0], [0, 0, 0]),
        ({0: (68, 1, 84), 1: (253, 231, 36)}, [0, 1, 1], [0, 1, 1], [0, 0, 0]),
        ({1: (128, 0, 0), 255: (224, 224, 192)}, [0, 1, 255], [0, 1, 0], [0, 0, 1]),
    ],
    ids=["instance IDs", "white first", "color map", "VOC void"],
)
def test_read_mask_interprets_palette(colors, indices, expected_foreground, expected_ignored):
    image = Image.fromarray(np.uint8([indices]))
    image.putpalette([value for index in range(256) for value in colors.get(index, (0, 0, 0))])
    assert np.array(read_mask(save_image(image, "mask.png"))).tolist() == [[expected_foreground], [expected_ignored]]


def test_read_mask_ignores_jpeg_noise():
    expected = np.tri(40, dtype=bool)
    path = save_image(Image.fromarray(expected).convert("RGB"), "mask.jpg")
    assert np.array_equal(read_mask(path).foreground, expected)


def test_read_mask_unites_tiff_pages():
    tifffile.imwrite("mask.tif", np.uint8([[[1, 0, 0]], [[0, 0, 1]]]), photometric="minisblack")
    assert read_mask(Path("mask.tif")).foreground.tolist() == [[True, False, True]]


def test_read_mask_reads_largest_pyramid_level_within_limit(monkeypatch):
    monkeypatch.setattr("wsoldeploy.evaluation.ground_truth.masks.MAX_GRID_PIXELS", 32 * 32)
    with tifffile.TiffWriter("mask.tif") as writer:
        for side in (64, 32, 16):
            writer.write(np.tri(side, dtype=np.uint8), tile=(16, 16), subfiletype=int(side < 64), metadata=None)
    assert np.array_equal(read_mask(Path("mask.tif")).foreground, np.tri(32))


@pytest.mark.parametrize("size", [(300, 200), (75, 50), (10, 7), (600, 401)])
def test_rasterize_resizes_mask_of_same_aspect_ratio(size):
    truth = GroundTruth(mask_paths=[save_image(Image.new("L", size, 1), "mask.png")])
    assert rasterize_ground_truth(truth, (300, 200)).grid.foreground.sum() == 300 * 200


@pytest.mark.parametrize("size", [(200, 300), (256, 256), (300, 190)])
def test_rasterize_rejects_mask_of_other_aspect_ratio(size):
    truth = GroundTruth(mask_paths=[save_image(Image.new("L", size, 1), "mask.png")])
    with pytest.raises(ImageError, match=f"is {size[0]} x {size[1]} pixels, which is not the aspect ratio of its 300"):
        rasterize_ground_truth(truth, (300, 200))


def test_derive_boxes_scales_regions_and_joins_diagonal_pixels():
    mask = np.array([[1, 0, 1, 0], [0, 0, 0, 1]], bool)
    assert [box.xyxy for box in derive_boxes(mask, (8, 6), None)] == [[4, 0, 8, 6], [0, 0, 2, 3]]


@pytest.mark.parametrize(
    "names",
    [
        ["a/1.png"],
        ["a/1.jpg.png"],
        ["1.bmp"],
        ["a/1_mask.png", "a/1_mask_1.png"],
        ["a/1/x.png", "a/1/y.png"],
        ["a/1_1.png", "a/1_2.png"],
        ["a/1_GT.PNG"],
    ],
)
def test_mask_directory_groups_files_by_image(names):
    paths = [write_lines(Path("truth", name)) for name in names]
    write_lines("truth/README.txt", "Masks")
    write_lines("truth/a/10.png")
    ground_truth = load_ground_truth(Path("truth"), [Sample("a/1.jpg", Path("photos/a/1.jpg"))])
    assert ground_truth["a/1.jpg"].mask_paths == paths
