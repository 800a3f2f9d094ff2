import numpy as np
import pytest

from tests.support.files import EXAMPLES
from wsoldeploy.vision.images import load_model_input


@pytest.fixture(scope="session")
def rgb():
    """A photo of 64 x 48 pixels whose levels span 0 to 255."""
    pixels = load_model_input(EXAMPLES / "cat.jpg", 64)[:48].copy()
    pixels[0], pixels[1] = 0, 255
    return pixels


@pytest.fixture(scope="session")
def gray(rgb):
    return np.ascontiguousarray(rgb[..., 1])


@pytest.fixture(scope="session")
def assert_levels():
    """Return a function that compares a decoded image with 8-bit levels, allowing for rounding."""

    def assert_decoded_levels(decoded, expected, tolerance=1):
        expected = np.broadcast_to(np.atleast_3d(expected), (*expected.shape[:2], 3))
        np.testing.assert_allclose(np.asarray(decoded.image, int), expected, atol=tolerance, rtol=0)

    return assert_decoded_levels
