"""DICOM files as X-ray, CT and ultrasound devices write them."""

import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, encaps, uid
from pydicom.pixels import convert_color_space

from tests.support.files import EXAMPLES
from wsoldeploy import ImageError
from wsoldeploy.data.files import find_images
from wsoldeploy.vision.decoding import dicom, sources
from wsoldeploy.vision.images import count_decoded_pixels, decode_image
from wsoldeploy.vision.slides import is_slide

CT_RESCALE = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
CT_WINDOW = {"WindowCenter": [128, 0], "WindowWidth": [256, 10]}  # the first maps 0 to 255 onto themselves


def create_item(**attributes):
    item = Dataset()
    item.update(attributes)
    return item


def create_dataset(pixels, photometric="MONOCHROME2", **attributes):
    dataset = create_item(**{"SOPClassUID": uid.ComputedRadiographyImageStorage, **attributes})
    dataset.set_pixel_data(pixels, photometric, 8 if pixels.itemsize == 1 else 12)
    return dataset


def write_dicom(dataset, path="a.dcm"):
    dataset.save_as(path, enforce_file_format=True)
    return path


def to_stored_ct(gray):
    return (gray.astype(np.uint16) + 1024) * 2


@pytest.mark.parametrize(
    ("convert", "photometric", "attributes"),
    [
        (lambda gray: gray, "MONOCHROME2", {"RescaleSlope": None, "WindowCenter": None, "WindowWidth": None}),
        (lambda gray: gray.astype(np.uint16) * 16, "MONOCHROME2", {}),
        (lambda gray: 4095 - gray.astype(np.uint16) * 16, "MONOCHROME1", {}),
        (lambda gray: 255 - gray, "MONOCHROME1", {"PresentationLUTShape": "INVERSE"}),
        (to_stored_ct, "MONOCHROME2", CT_RESCALE | CT_WINDOW),
        (lambda gray: to_stored_ct(255 - gray), "MONOCHROME1", CT_RESCALE | CT_WINDOW),
        (lambda gray: gray.astype(np.int16) - 600, "MONOCHROME2", {"WindowCenter": -472, "WindowWidth": 256}),
        (lambda gray: 255 - gray, "MONOCHROME2", {"RescaleSlope": -1, "RescaleIntercept": 255, **CT_WINDOW}),
        (
            to_stored_ct,
            "MONOCHROME2",
            {
                "SharedFunctionalGroupsSequence": [
                    create_item(PixelValueTransformationSequence=[create_item(**CT_RESCALE)])
                ],
                "PerFrameFunctionalGroupsSequence": [create_item(FrameVOILUTSequence=[create_item(**CT_WINDOW)])],
            },
        ),
    ],
)
def test_decode_dicom_applies_grayscale_transforms(gray, assert_levels, convert, photometric, attributes):
    decoded = decode_image(write_dicom(create_dataset(convert(gray), photometric, **attributes)))
    assert_levels(decoded, gray)
    assert decoded.remark is None


@pytest.mark.parametrize(("bit_depth", "factor"), [(8, 1), (16, 16), (16, 257)])
def test_decode_dicom_prefers_voi_lookup_table(gray, assert_levels, bit_depth, factor):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [512, 1000, bit_depth])
    table.add_new("LUTData", "OW", (np.arange(512)[::-1] // 2 * factor).astype("<u2").tobytes())
    dataset = create_dataset(1000 + 2 * gray.astype(np.uint16), VOILUTSequence=[table], **CT_WINDOW)
    assert_levels(decode_image(write_dicom(dataset)), 255 - gray)


def test_decode_dicom_prefers_window_to_model_range(gray, assert_levels):
    path = write_dicom(create_dataset(gray.astype(np.uint16), **CT_WINDOW))
    assert_levels(decode_image(path, None, (0, 4095)), gray)


@pytest.mark.parametrize(("center", "width"), [(100, 0), (30000, 100)])
def test_decode_dicom_ignores_invalid_window_with_remark(gray, assert_levels, center, width):
    decoded = decode_image(
        write_dicom(create_dataset(gray.astype(np.uint16) * 16, WindowCenter=center, WindowWidth=width))
    )
    assert_levels(decoded, gray)
    assert decoded.remark.startswith("its window is ignored (")


def test_decode_dicom_excludes_padding_from_range(gray, assert_levels):
    dataset = create_dataset(np.where(gray == 0, -2000, gray.astype(np.int16) * 4).astype(np.int16))
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    assert_levels(decode_image(write_dicom(dataset)), gray)


@pytest.mark.parametrize("layout", ["signed", "color"])
@pytest.mark.parametrize("transfer_syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_decode_dicom_decompresses_losslessly(gray, rgb, assert_levels, transfer_syntax, layout):
    if layout == "color":
        dataset, stored = create_dataset(rgb, "RGB"), rgb
    else:
        pixels = gray.astype(np.int16) - 128
        dataset, stored = create_dataset(pixels, WindowCenter=0, WindowWidth=256), pixels.view(np.uint16) & 4095
    if transfer_syntax == uid.JPEGLosslessSV1:
        frame = imagecodecs.jpeg8_encode(stored, lossless=True, bitspersample=dataset.BitsStored)
    elif transfer_syntax == uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(stored if layout == "color" else pixels.view(np.uint16))
    else:
        frame = imagecodecs.jpeg2k_encode(stored, codecformat="j2k", bitspersample=dataset.BitsStored, mct=False)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encaps.encapsulate([bytes(frame)]), transfer_syntax
    assert_levels(decode_image(write_dicom(dataset)), rgb if layout == "color" else gray, 0)


def test_decode_dicom_rejects_codestream_larger_than_header(gray):
    dataset = create_dataset(gray[:8, :8].copy())
    dataset.PixelData = encaps.encapsulate([bytes(imagecodecs.jpegls_encode(gray))])
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    with pytest.raises(ImageError, match="Unable to decode"):
        decode_image(write_dicom(dataset))


def test_decode_dicom_converts_ybr_to_rgb(rgb, assert_levels):
    dataset = create_dataset(convert_color_space(rgb, "RGB", "YBR_FULL"), "YBR_FULL")
    assert_levels(decode_image(write_dicom(dataset)), rgb)


def test_decode_dicom_applies_palette(gray, assert_levels):
    dataset, ramp = create_dataset(gray, "PALETTE COLOR"), np.arange(256, dtype="<u2") * 257
    for color, table in (("Red", ramp), ("Green", ramp[::-1]), ("Blue", 0 * ramp)):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", table.tobytes())
    assert_levels(decode_image(write_dicom(dataset)), np.dstack([gray, 255 - gray, 0 * gray]), 0)


def test_decode_dicom_uses_first_frame_with_remark(gray, assert_levels):
    decoded = decode_image(write_dicom(create_dataset(np.stack([gray, 255 - gray]), PixelSpacing=[0.002, 0.002])))
    assert_levels(decoded, gray, 0)
    assert (decoded.remark, decoded.mpp) == ("its first frame is used", 2)


def test_decode_dicom_reads_file_without_preamble(gray, assert_levels):
    dataset = create_dataset(gray)
    del dataset.file_meta
    dataset.save_as("a.dcm", implicit_vr=True)
    assert_levels(decode_image("a.dcm"), gray, 0)


def test_decode_dicom_names_class_without_pixels(gray):
    dataset = create_dataset(gray, SOPClassUID=uid.BasicTextSRStorage)
    del dataset.PixelData
    with pytest.raises(ImageError, match=r"without pixel data.*Basic Text SR Storage"):
        decode_image(write_dicom(dataset))


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(sources, "MAX_IMAGE_PIXELS", "megapixels"), (dicom, "_MAX_INFLATED_BYTES", "inflates")],
)
def test_decode_dicom_applies_size_limits(gray, monkeypatch, module, limit, message):
    dataset = create_dataset(gray)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert count_decoded_pixels(write_dicom(dataset)) == gray.size
    monkeypatch.setattr(module, limit, gray.size - 1)
    with pytest.raises(ImageError, match=message):
        decode_image("a.dcm")


def test_find_images_recognizes_dicom_without_suffix(gray):
    names = ["1.2.840.17", "IM0001", "a.dcm", "b.IMA"]
    for name in names:
        write_dicom(create_dataset(gray), name)
    write_dicom(create_dataset(gray, SOPClassUID=uid.MediaStorageDirectoryStorage), "DICOMDIR")
    write_dicom(create_dataset(gray, SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage), "level0.dcm")
    Path("README").write_text("text")
    assert find_images([Path()]).paths == names
    assert (is_slide("a.dcm"), is_slide("level0.dcm")) == (False, True)


def test_decode_jpeg_imports_no_scientific_decoder():
    code = "import sys, wsoldeploy.vision.slides as s; s.open_image_source(sys.argv[1]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, EXAMPLES / "cat.jpg"], text=True)
    assert set(output.split()) & {"imagecodecs", "openslide", "pydicom", "tifffile"} == set()
