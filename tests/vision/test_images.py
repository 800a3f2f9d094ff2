"""Decoding, including the conversion of high bit depths."""

import io
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageSequence

from tests.support.files import DEVELOPMENT_DATA, EXAMPLES, requires_development_data
from tests.support.images import compute_mean_difference
from wsoldeploy import ImageError
from wsoldeploy.data.files import find_images
from wsoldeploy.vision.images import count_decoded_pixels, decode_image, load_model_input, resize_to_square

PHOTO_PATH = EXAMPLES / "cat.jpg"
# The transposition from the upright image to the stored pixels, by EXIF orientation.
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.fixture(scope="module")
def photo():
    return decode_image(PHOTO_PATH).image


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("orientation", TRANSPOSITIONS)
@pytest.mark.parametrize(("name", "target_size"), [("a.jpg", None), ("a.jpg", 32), ("a.tif", 32), ("a.png", 32)])
def test_decode_applies_exif_orientation(photo, orientation, name, target_size):
    photo.transpose(TRANSPOSITIONS[orientation]).save(name, exif=create_exif(orientation))
    decoded = decode_image(name, target_size)
    assert decoded.size == photo.size
    assert decoded.load_full_resolution().size == photo.size
    assert compute_mean_difference(resize_to_square(decoded.image, 32), resize_to_square(photo, 32)) < 2


def test_decode_reduces_large_jpeg(photo):
    photo.resize((3000, 2000)).save("large.jpg")
    decoded = decode_image("large.jpg", 196)
    assert decoded.image.size == (750, 500)
    assert decoded.size == (3000, 2000)
    assert count_decoded_pixels("large.jpg", 196) == 750 * 500


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("P", "a.gif"), ("RGBA", "a.png"), ("RGB", "a.webp"), ("RGB", "a.bmp")]
)
def test_decode_converts_mode_to_rgb(photo, mode, name):
    photo.convert(mode).save(name)
    assert compute_mean_difference(load_model_input(name, 32), resize_to_square(photo, 32)) < 3


def test_decode_composites_transparency_on_white():
    assert decode_image(Image.new("RGBA", (2, 2), (255, 0, 0, 0))).image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("dtype", "divisor"), [(np.uint8, 1), (np.int64, 1), (np.float64, 255)])
def test_decode_accepts_integer_and_float_arrays(photo, dtype, divisor):
    assert decode_image((np.asarray(photo) / divisor).astype(dtype)).image.tobytes() == photo.tobytes()


def test_decode_rewinds_file_object(photo):
    file = io.BytesIO()
    photo.save(file, "BMP")
    assert decode_image(file).image.tobytes() == photo.tobytes()


def test_decode_keeps_file_object_open():
    with PHOTO_PATH.open("rb") as file:
        decode_image(file)
        assert not file.closed


def test_decode_reads_unseekable_stream(photo):
    stream = SimpleNamespace(read=io.BytesIO(PHOTO_PATH.read_bytes()).read)
    assert decode_image(stream).image.tobytes() == photo.tobytes()


def test_decode_does_not_modify_caller_image(photo):
    photo.save("a.jpg", exif=create_exif(6))
    with Image.open("a.jpg") as image:
        assert decode_image(image).size == photo.size[::-1]
        assert image.size == photo.size


def test_decode_uses_first_frame_with_remark(photo):
    photo.save("two.tif", save_all=True, append_images=[photo.rotate(90)])
    decoded = decode_image("two.tif")
    assert decoded.remark == "its first frame is used"
    assert decoded.image.tobytes() == photo.tobytes()


def test_decode_has_no_remark_for_single_frame():
    assert decode_image(PHOTO_PATH).remark is None


def test_decode_converts_dpi_to_microns_per_pixel(photo):
    photo.save("a.tif", dpi=(50_800, 50_800))
    assert decode_image("a.tif").mpp == 0.5


@pytest.mark.parametrize("bit_depth", [12, 16])
def test_decode_scales_grayscale_by_bit_depth(photo, bit_depth):
    gray = photo.convert("L")
    Image.fromarray(np.asarray(gray).astype(np.uint16) << (bit_depth - 8)).save("a.png")
    assert compute_mean_difference(decode_image("a.png").image, gray.convert("RGB")) < 1


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_decode_scales_color_by_bit_depth(photo, name, bit_depth, has_alpha):
    bgr = np.asarray(photo)[..., ::-1].astype(np.uint16) << (bit_depth - 8)
    cv2.imwrite(name, np.dstack([bgr, np.full(bgr.shape[:2], 65535, np.uint16)]) if has_alpha else bgr)
    with Image.open(name) as image:
        for source in (name, image, bgr[..., ::-1]):
            assert compute_mean_difference(decode_image(source).image, photo) < 1


@pytest.mark.parametrize("name", ["a.ppm", "a.jp2"])
def test_decode_scales_12bit_color_in_16bit_container(photo, name):
    cv2.imwrite(name, np.asarray(photo)[:64, :64, ::-1].astype(np.uint16) << 4)
    assert compute_mean_difference(decode_image(name).image, photo.crop((0, 0, 64, 64))) < 2


@pytest.mark.parametrize("orientation", TRANSPOSITIONS)
def test_decode_applies_orientation_once_to_12bit_color(photo, orientation):
    pixels = np.asarray(photo.transpose(TRANSPOSITIONS[orientation])).astype(np.uint16) << 4
    tifffile.imwrite("a.tif", pixels, photometric="rgb", extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    assert compute_mean_difference(decode_image("a.tif").image, photo) < 1


def test_decode_uses_current_frame_of_12bit_color_image():
    frames = np.broadcast_to(4095 * np.eye(3, dtype=np.uint16)[:, None, None], (3, 8, 8, 3))
    tifffile.imwrite("frames.tif", frames, photometric="rgb")
    with Image.open("frames.tif") as image:
        colors = [decode_image(frame).image.getpixel((0, 0)) for frame in ImageSequence.Iterator(image)]
    assert colors == [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


@pytest.mark.parametrize(("length", "message"), [(0, "empty"), (3, "not an image"), (5000, "truncated")])
def test_decode_rejects_truncated_file(length, message):
    Path("a.jpg").write_bytes(PHOTO_PATH.read_bytes()[:length])
    with pytest.raises(ImageError, match=message):
        decode_image("a.jpg", 32)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((3, 20, 20), np.uint8), "channels last"),
        (np.zeros((0, 20, 3), np.uint8), "no pixels"),
        (b"", "empty"),
        (Path(), "not a regular file"),
        (io.StringIO("text"), "binary file, PIL image or array, not StringIO"),
        (None, "not NoneType"),
    ],
)
def test_decode_rejects_invalid_source(source, message):
    with pytest.raises(ImageError, match=message):
        decode_image(source)


def test_decode_rejects_format_that_needs_external_program(photo):
    photo.save("a.jpg", "EPS")
    with pytest.raises(ImageError, match="not an image"):
        decode_image("a.jpg")


def test_decode_names_pillow_limit_of_host_application(monkeypatch):
    Image.new("1", (2000, 1001)).save("a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    with pytest.raises(ImageError, match=r"more than 2 megapixels \(PIL.Image.MAX_IMAGE_PIXELS sets"):
        decode_image("a.png")


@requires_development_data
def test_decode_reads_all_sample_formats():
    inputs = find_images([DEVELOPMENT_DATA / "formats"])
    assert {decode_image(inputs.root / path, 196).image.mode for path in inputs.paths} == {"RGB"}
