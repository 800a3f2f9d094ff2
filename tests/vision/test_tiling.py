from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.histology import GLASS_COLOR, TUMOR_COLOR, create_tissue_image, write_slide
from wsoldeploy import ImageError
from wsoldeploy.vision.histology import compute_tissue_mask
from wsoldeploy.vision.images import DecodedImage, decode_image
from wsoldeploy.vision.slides import is_slide, open_image_source
from wsoldeploy.vision.tiling import TilingConfig, WindowGrid, resolve_window_size


def create_grid(image_size, window_size, input_size):
    return WindowGrid(image_size, window_size, input_size, min_region_fraction=1 / 14)


@pytest.mark.parametrize("seed", range(25))
def test_blend_maps_reconstructs_image_from_windows(seed):
    rng = np.random.default_rng(seed)
    size, window_size = tuple(rng.integers(1, 500, 2).tolist()), rng.uniform(30, 200)
    gradient = np.add.outer(np.arange(size[1]), np.arange(size[0])) * 255 // 1000
    decoded, grid = decode_image(gradient.astype(np.uint8)), create_grid(size, window_size, 32)
    maps = ((window, grid.read_window(decoded, window)[..., 0] / np.float32(255)) for window in grid.list_windows())
    expected = np.asarray(decoded.image.resize(grid.map_shape[::-1], Image.Resampling.BILINEAR))[..., 0] / 255
    assert np.abs(grid.blend_maps(maps) - expected).max() < 0.01


def test_blend_maps_is_continuous_between_different_windows():
    grid = create_grid((1000, 100), 100, 224)
    maps = ((window, np.full((224, 224), window[1] % 2, np.float32)) for window in grid.list_windows())
    blended = grid.blend_maps(maps)
    assert np.ptp(blended) > 0.9
    assert np.abs(np.diff(blended)).max() < 0.1


def test_grid_overlaps_windows_by_one_quarter():
    grid = create_grid((250, 100), 100, 224)
    assert grid.map_shape == (112, 280)
    assert grid.columns.starts.tolist() == [0, 84, 168]
    assert grid.min_region_size == 8


def test_find_nearest_windows_splits_between_centers():
    axis = create_grid((250, 100), 100, 224).columns  # the centers are at 56, 140 and 224
    assert axis.find_nearest_windows(np.array([0, 97, 99, 181, 183, 279])).tolist() == [0, 0, 1, 1, 2, 2]


def test_grid_bounds_map_area_of_slide():
    assert np.prod(create_grid((100_000, 220_000), 256, 224).map_shape) < 33e6


def test_grid_rejects_excessive_window_count():
    with pytest.raises(ImageError, match="over 2,000,000 windows"):
        create_grid((100_000, 100_000), 64, 224)


def test_list_windows_selects_only_windows_on_content():
    grid = create_grid((1000, 1000), 100, 32)
    image = create_tissue_image(size=(1000, 1000), tissue_box=(500, 500, 520, 520))
    windows = grid.list_windows(compute_tissue_mask(image))
    assert 1 <= len(windows) <= 4
    assert grid.blend_maps((window, np.ones((32, 32), np.float32)) for window in windows)[80:83, 80:83].min() > 0.999


@pytest.mark.parametrize(
    ("image_side", "image_mpp", "mpp", "expected_size", "expected_remark"),
    [
        (100, 0.25, None, 200, None),
        (100, None, None, 100, None),
        (100, 0.25, 1, 50, "`mpp` 1 overrides its own pixel size of 0.25 microns"),
        (100, 0.252, 0.25, 200, None),
        (100, None, 1, 50, "it has no pixel size, so `mpp` 1 is used"),
        (100, 352, 1, 50, "its pixel size of 352 microns is implausible, so `mpp` 1 is used"),
        (601, None, None, 100, "it has no pixel size, so the model's 0.5 is assumed: check `mpp`"),
        (100, 2, None, 25, "at 2 microns per pixel it lacks the detail of the training images at 0.5"),
    ],
)
def test_resolve_window_size_scales_by_pixel_size(image_side, image_mpp, mpp, expected_size, expected_remark):
    image = DecodedImage(Image.new("RGB", (1, 1)), (image_side, image_side), image_mpp)
    window_size, remark = resolve_window_size(image, TilingConfig(100, 0.5), mpp)
    assert window_size == expected_size
    assert remark == expected_remark


def test_resolve_window_size_rejects_slide_without_pixel_size():
    slide = open_image_source(write_slide("a.tif", create_tissue_image(size=(512, 512)), mpp=None))
    with pytest.raises(ImageError, match="set its microns per pixel with `mpp`"):
        resolve_window_size(slide, TilingConfig(100, 0.5), None)


@pytest.mark.parametrize(("level_count", "expected"), [(1, False), (3, True)])
def test_is_slide_requires_pyramid_in_small_tiff(level_count, expected):
    assert is_slide(write_slide("a.tif", create_tissue_image(size=(512, 512)), 0.5, level_count)) is expected


@pytest.mark.parametrize("output_side", [128, 32])
def test_slide_reads_region_at_any_level(output_side):
    image = create_tissue_image((256, 128, 320, 192), size=(512, 512), tissue_box=(0, 0, 1, 1))
    slide = open_image_source(write_slide("a.tif", image, mpp=0.5))
    expected = Image.new("RGB", (output_side, output_side), GLASS_COLOR)
    expected.paste(TUMOR_COLOR, (0, 0, output_side // 2, output_side // 2))
    assert slide.mpp == 0.5
    np.testing.assert_array_equal(slide.read_region((256, 128, 384, 256), expected.size), expected)


def test_open_image_source_rejects_corrupt_slide():
    Path("a.svs").write_text("text")
    with pytest.raises(ImageError, match="not a slide that OpenSlide supports"):
        open_image_source("a.svs")


@pytest.mark.parametrize(
    ("image_size", "expected_window_size", "expected_shape"),
    [
        ((775, 522), 400, (2, 2)),
        ((820, 350), 350, (1, 3)),  # two windows would need a stretch of 1.21
        ((390, 100), 390, (1, 1)),
        ((100, 100), 350, (1, 1)),
        ((3500, 3500), 350 * 10 / 9.4375, (10, 10)),
    ],
)
def test_stretch_window_saves_windows_within_limit(image_size, expected_window_size, expected_shape):
    config = TilingConfig(350, overlap=1 / 16, max_stretch=1.15)
    window_size = config.stretch_window(350, image_size)
    assert window_size == pytest.approx(expected_window_size)
    assert WindowGrid(image_size, window_size, 224, 0, config.overlap).shape == expected_shape
    assert TilingConfig(350).stretch_window(350, image_size) == 350
