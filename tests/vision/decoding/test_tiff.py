"""TIFF files as microscopes, scanners and ImageJ write them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

from wsoldeploy import ImageError
from wsoldeploy.vision.decoding import sources
from wsoldeploy.vision.images import count_decoded_pixels, decode_image
from wsoldeploy.vision.slides import is_slide, open_image_source

FRAME_REMARK, RGB_REMARK = "its first frame is used", "channels 1 to 3 of its 3 are read as red, green and blue"


def to_12bit(pixels):
    return pixels.astype(np.uint16) * 16


def to_planes(pixels):
    return np.ascontiguousarray(np.moveaxis(pixels, 2, 0))


def decode_tiff(pixels, **options):
    tifffile.imwrite("a.tif", pixels, **options)
    return decode_image(Path("a.tif").read_bytes())


def write_pyramid(pixels, *, is_planar=False, **options):
    """With `ome`, the second level is in a sub-IFD."""
    is_ome = options.pop("ome", False)
    options = {"tile": (16, 16), "photometric": "rgb" if pixels.ndim == 3 else "minisblack", **options}
    levels = [to_planes(level) if is_planar else level for level in (pixels, pixels[::2, ::2])]
    with tifffile.TiffWriter("slide.tif", ome=is_ome) as writer:
        if is_ome:
            writer.write(levels[0], subifds=1, metadata={"PhysicalSizeX": 0.5}, **options)
        else:
            writer.write(levels[0], resolution=(2e4, 2e4), resolutionunit="CENTIMETER", metadata=None, **options)
        writer.write(levels[1], subfiletype=1, metadata=None, **options)
    return "slide.tif"


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda levels: (levels / 255).astype(np.float16), {}),
        (lambda levels: levels / 255, {"compression": "zlib", "predictor": True}),
        (lambda levels: levels.astype(np.float32), {"imagej": True}),
        (lambda levels: levels.astype(np.int16) * 4 - 512, {}),
        (lambda levels: levels.astype(np.uint32) << 16, {"bigtiff": True}),
        (to_12bit, {"byteorder": ">", "compression": "lzw"}),
        (to_12bit, {"bitspersample": 12}),
        (lambda levels: 4095 - to_12bit(levels), {"photometric": "miniswhite"}),
        (lambda levels: levels, {"compression": "jpeg2000"}),
    ],
)
def test_decode_tiff_scales_grayscale_samples(gray, assert_levels, convert, options):
    assert_levels(decode_tiff(convert(gray), **options), gray)


@pytest.mark.parametrize(
    ("convert", "options", "remark"),
    [
        (lambda rgb: (rgb / 255).astype(np.float32), {"photometric": "rgb"}, None),
        (lambda rgb: to_planes(to_12bit(rgb)), {"photometric": "rgb", "planarconfig": "separate"}, None),
        (to_planes, {"photometric": "rgb", "planarconfig": "separate"}, None),
        (to_planes, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}, RGB_REMARK),
        (lambda rgb: rgb, {"photometric": "minisblack", "planarconfig": "contig"}, RGB_REMARK),
        (to_12bit, {"photometric": "minisblack"}, RGB_REMARK),
        (
            lambda rgb: np.stack([to_planes(to_12bit(rgb)), np.zeros((3, 48, 64), np.uint16)]),
            {"imagej": True, "metadata": {"axes": "ZCYX"}},
            f"{FRAME_REMARK}; {RGB_REMARK}",
        ),
        (
            lambda rgb: np.stack([to_planes(rgb), np.zeros((3, 48, 64), np.uint8)], axis=1),
            {"ome": True, "metadata": {"axes": "CZYX"}},
            f"{FRAME_REMARK}; {RGB_REMARK}",
        ),
    ],
)
def test_decode_tiff_combines_color_channels(rgb, assert_levels, convert, options, remark):
    decoded = decode_tiff(convert(rgb), **options)
    assert_levels(decoded, rgb)
    assert decoded.remark == remark


@pytest.mark.parametrize(("axes", "remark"), [("CYX", "the first of its 2 channels is used"), ("ZYX", FRAME_REMARK)])
def test_decode_tiff_uses_first_plane_with_remark(gray, assert_levels, axes, remark):
    decoded = decode_tiff(to_12bit(np.stack([gray, 255 - gray])), imagej=True, metadata={"axes": axes})
    assert_levels(decoded, gray)
    assert decoded.remark == remark


@pytest.mark.parametrize(("alpha_type", "expected"), [("unassalpha", 178), ("assocalpha", 229)])
def test_decode_tiff_composites_alpha_on_white(alpha_type, expected):
    pixels = np.full((8, 8, 4), (0.4, 0.4, 0.4, 0.5), np.float32)
    assert decode_tiff(pixels, photometric="rgb", extrasamples=[alpha_type]).image.getpixel((0, 0)) == (expected,) * 3


def test_decode_tiff_uses_declared_bit_depth(gray, assert_levels):
    assert_levels(decode_tiff(to_12bit(gray // 2), ome=True, metadata={"SignificantBits": 12}), gray // 2)


def test_decode_tiff_ignores_no_data_value(gray, assert_levels):
    pixels = np.where(gray == 0, -9999, gray / 255).astype(np.float32)
    assert_levels(decode_tiff(pixels, extratags=[("GDAL_NODATA", "s", 0, "-9999")]), gray)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER"}, 0.25),
        ({"ome": True, "resolution": (72, 72), "metadata": {"PhysicalSizeX": 0.25}}, 0.25),
        ({"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": r"\u00B5m"}}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "pixel"}}, None),
    ],
)
def test_decode_tiff_reads_pixel_size(gray, dtype, options, expected):
    assert decode_tiff(gray.astype(dtype), **options).mpp == expected


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (np.zeros((8, 8), np.complex64), {}, "type complex64, and must be integers or floats"),
        (np.full((8, 8), np.nan), {}, "no finite pixel values"),
        (np.zeros((8, 8, 4), np.uint16), {"photometric": "separated"}, "color space SEPARATED is not supported"),
    ],
)
def test_decode_tiff_names_unsupported_content(pixels, options, message):
    with pytest.raises(ImageError, match=message):
        decode_tiff(pixels, **options)


def test_decode_tiff_rejects_truncated_file(gray):
    tifffile.imwrite("a.tif", gray / 255)
    with pytest.raises(ImageError, match="truncated"):
        decode_image(Path("a.tif").read_bytes()[:-100])


def test_decode_tiff_applies_size_limit(gray, monkeypatch):
    monkeypatch.setattr(sources, "MAX_IMAGE_PIXELS", gray.size - 1)
    with pytest.raises(ImageError, match="megapixels"):
        decode_tiff(gray / 255)
    assert count_decoded_pixels("a.tif") == gray.size


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (to_12bit, {"compression": "zlib"}),
        (to_12bit, {"is_planar": True, "planarconfig": "separate"}),
        (lambda rgb: (rgb / 255).astype(np.float32), {}),
        (lambda rgb: rgb, {"ome": True}),
        (to_12bit, {"ome": True, "is_planar": True, "photometric": "minisblack"}),
        (to_12bit, {"ome": True, "tile": None, "rowsperstrip": 5}),
    ],
)
def test_open_pyramid_reads_each_level(rgb, convert, options):
    rgb = rgb[:44, :60]  # not a multiple of the tile size
    slide = open_image_source(write_pyramid(convert(rgb), **options))
    assert (slide.size, slide.mpp, slide.reader.level_downsamples) == ((60, 44), 0.5, (1, 2))
    np.testing.assert_allclose(np.asarray(slide.read_region((10, 5, 60, 44), (50, 39)), int), rgb[5:, 10:], atol=1)
    np.testing.assert_allclose(np.asarray(slide.read_region((20, 0, 60, 44), (20, 22)), int), rgb[::2, 20::2], atol=1)


@pytest.mark.parametrize(("intensity_range", "expected"), [(None, 50), ((0, 8191), 25)])
def test_open_pyramid_scales_all_regions_alike(intensity_range, expected):
    pixels = np.full((64, 64), 800, np.uint16)
    pixels[32:] = 4000
    slide = open_image_source(write_pyramid(pixels), intensity_range)
    assert slide.read_region((0, 0, 16, 16), (16, 16)).getextrema() == ((expected, expected),) * 3


def test_open_pyramid_converts_jpeg_tiles_to_rgb():
    path = write_pyramid(np.full((64, 64, 3), (200, 100, 150), np.uint8), ome=True, compression="jpeg")
    assert open_image_source(path).image.getpixel((30, 30)) == pytest.approx((200, 100, 150), abs=2)


def test_is_slide_rejects_small_deep_image(gray):
    tifffile.imwrite("a.tif", to_12bit(gray), tile=(16, 16))
    assert not is_slide("a.tif")
