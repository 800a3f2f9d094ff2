"""The intensity range of one deep image."""

import numpy as np
import pytest

from wsoldeploy.vision.bit_depth import convert_to_uint8, estimate_intensity_range, measure_intensities
from wsoldeploy.vision.images import decode_image

# The lowest and highest value of a ramp, its type, and its expected range.
RAMPS = [
    (0, 200, np.uint16, (0, 255)),
    (0, 1000, np.uint16, (0, 1023)),
    (100, 3000, np.int32, (0, 4095)),
    (0, 65535, np.uint16, (0, 65535)),
    (-1000, 100, np.int16, (-1008, 112)),
    (29000, 30500, np.uint16, (28992, 30512)),
    (0, 0.4, np.float32, (0, 1)),
    (-0.02, 1.03, np.float32, (0, 1)),
    (0, 3.9, np.float64, (0, 4)),
    (0, 250.5, np.float32, (0, 255)),
    (0, 0.003, np.float32, (0, 2**-8)),
    (-1, 1, np.float32, (-1, 1)),
]


def create_ramp(low, high, dtype):
    return np.linspace(low, high, 10_000).astype(dtype).reshape(100, 100)


@pytest.mark.parametrize(("low", "high", "dtype", "expected"), RAMPS)
def test_estimate_intensity_range_fits_data(low, high, dtype, expected):
    assert estimate_intensity_range(measure_intensities(create_ramp(low, high, dtype))) == expected


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(("low", "high", "dtype"), [*(ramp[:3] for ramp in RAMPS), (1000, 1000, np.uint16)])
def test_convert_to_uint8_ignores_hot_pixel(low, high, dtype, channel_count):
    pixels = np.dstack([create_ramp(low, high, dtype)] * channel_count)
    expected = convert_to_uint8(pixels)
    pixels[50, 50], expected[50, 50] = np.iinfo(dtype).max if pixels.dtype.kind in "iu" else 1e30, 255
    np.testing.assert_array_equal(convert_to_uint8(pixels), expected)


@pytest.mark.parametrize(
    ("background", "defect", "dtype", "expected"),
    [
        (1000, 4000, np.uint16, (125, 255)),
        (4000, 60000, np.uint16, (125, 255)),
        (0, 3000, np.uint16, (0, 187)),
        (30000, 30500, np.uint16, (0, 255)),
        (-500, 100, np.int16, (2, 253)),
        (0.95, 1.5, np.float32, (121, 191)),
    ],
)
def test_convert_to_uint8_keeps_small_defect_on_flat_background(background, defect, dtype, expected):
    pixels = np.full((200, 200), background, dtype)
    pixels[0, :3] = defect
    assert tuple(convert_to_uint8(pixels)[0, [3, 0]]) == expected


@pytest.mark.parametrize(("amplitude", "defect", "expected"), [(0.02, 0.8, (5, 204)), (10, 3000, (20, 255))])
def test_convert_to_uint8_does_not_amplify_noise_around_zero(amplitude, defect, expected):
    pixels = np.resize([-amplitude, amplitude], (200, 200))
    pixels[0, 2:5] = defect
    assert tuple(convert_to_uint8(pixels)[0, 1:3]) == expected


def test_convert_to_uint8_ignores_non_finite_values():
    pixels = np.array([[np.nan, -np.inf, np.inf, 0.2, 0.2, 0.6, 0.6]])
    assert convert_to_uint8(pixels).tolist() == [[0, 0, 255, 51, 51, 153, 153]]


@pytest.mark.parametrize(("high", "expected"), [(1500, 4095), (300, 511), (5000, 8191)])
def test_estimate_intensity_range_uses_plausible_declared_bit_depth(high, expected):
    assert estimate_intensity_range(measure_intensities(create_ramp(0, high, np.uint16), 12)) == (0, expected)


@pytest.mark.parametrize(
    ("ramp", "expected"),
    [
        ((0, 4000, np.uint16), None),
        ((0, 1, np.float32), None),
        ((-1000, 100, np.int16), "its values from -1008 to 112 are scaled to 8 bits"),
    ],
)
def test_decode_remarks_on_scale_that_is_not_evident(ramp, expected):
    assert decode_image(create_ramp(*ramp)).remark == expected
