"""Tissue detection, and the augmentation of training windows."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support.histology import GLASS_COLOR, STROMA_COLOR, TUMOR_COLOR, create_tissue_image
from wsoldeploy.vision.augmentation import composite_occluder, crop_random_window
from wsoldeploy.vision.histology import compute_tissue_mask, generate_glass, jitter_stain


def create_fixed_rng(concentration_factors=(1, 1, 1), blur_sigma=0):
    """Return a replacement for the generator of `jitter_stain`, which varies only the given properties."""
    samples = iter([np.log(concentration_factors), 0, np.zeros((3, 3)), np.zeros(3)])
    return SimpleNamespace(normal=lambda *_: next(samples), uniform=lambda *_: blur_sigma)


@pytest.mark.parametrize(
    ("color", "expected"), [(GLASS_COLOR, False), ("black", False), (STROMA_COLOR, True), ((90, 90, 90), True)]
)
def test_tissue_mask_separates_tissue_from_glass(color, expected):
    np.testing.assert_array_equal(compute_tissue_mask(Image.new("RGB", (9, 9), color)), expected)


def test_generate_glass_contains_no_tissue():
    glass = generate_glass((32, 32, 3), np.random.default_rng(0)).astype(np.uint8)
    assert not compute_tissue_mask(Image.fromarray(glass)).any()


def test_jitter_stain_is_identity_without_variation():
    pixels = np.asarray(create_tissue_image((0, 0, 4, 8), size=(8, 8)))
    np.testing.assert_allclose(jitter_stain(pixels, create_fixed_rng()), pixels, atol=1)


def test_jitter_stain_scales_only_selected_stain():
    hematoxylin, eosin = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
    pixels = (256 * np.exp(-np.array([[hematoxylin, eosin]])) - 1).round().astype(np.uint8)
    expected = 256 * np.exp(-np.array([[2 * hematoxylin, eosin]])) - 1
    np.testing.assert_allclose(jitter_stain(pixels, create_fixed_rng((2, 1, 1))), expected, atol=2)


@pytest.mark.parametrize(("blur_sigma", "color_count"), [(0.4, 2), (0.5, 4)])
def test_jitter_stain_blurs_above_min_sigma(blur_sigma, color_count):
    pixels = np.asarray(create_tissue_image((0, 0, 4, 8), size=(8, 8)))
    jittered = jitter_stain(pixels, create_fixed_rng(blur_sigma=blur_sigma))
    assert len(np.unique(jittered[0], axis=0)) == color_count


def test_jitter_stain_varies_tissue_more_than_glass():
    pixels, rng = (
        np.asarray(create_tissue_image(size=(32, 4), tissue_box=(0, 0, 1, 1))).copy(),
        np.random.default_rng(0),
    )
    pixels[:, :16] = TUMOR_COLOR
    samples = np.array([jitter_stain(pixels, rng)[0, [0, -1]] for _ in range(200)])
    tissue_std, glass_std = samples.std(axis=0).mean(axis=1)
    assert tissue_std > 3 * glass_std > 0
    np.testing.assert_allclose(np.median(samples[:, 0], axis=0), TUMOR_COLOR, atol=10)


@pytest.mark.parametrize("image_size", [(200, 120), (40, 120)])
@pytest.mark.parametrize("seed", range(4))
def test_crop_random_window_keeps_mask_aligned(image_size, seed):
    rng = np.random.default_rng(seed)
    mask = Image.fromarray(rng.random((6, 6), np.float32)).resize(image_size, Image.Resampling.BILINEAR)
    image = Image.fromarray((255 * np.asarray(mask)).round().astype(np.uint8)).convert("RGB")
    pixels, cropped_mask = crop_random_window(image, np.asarray(mask), 64, 32, rng)
    assert pixels.shape == (32, 32, 3)
    np.testing.assert_allclose(pixels[..., 0], 255 * cropped_mask, atol=1.5)


def test_composite_occluder_clears_mask_under_occluder():
    pixels, mask = np.full((64, 64, 3), 200, np.uint8), np.ones((64, 64), np.float32)
    pixels, mask = composite_occluder(pixels, mask, np.zeros((64, 64, 3)), np.random.default_rng(0))
    assert np.ptp(mask) == 1
    np.testing.assert_allclose(pixels[..., 0], 200 * mask, atol=1.01)
