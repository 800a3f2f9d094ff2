import pytest
import torch

from wsoldeploy.nn.patch_probe import fill_holes, fit_probe_with_background, fit_probe_without_background

pytestmark = pytest.mark.slow


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def create_square_masks(side, generator):
    """Return 60 flattened masks of 12 x 12 patches, each with one square."""
    masks = torch.zeros(60, 12, 12, dtype=torch.bool)
    for mask, (y, x) in zip(masks, torch.randint(0, 13 - side, (60, 2), generator=generator), strict=True):
        mask[y : y + side, x : x + side] = True
    return masks.flatten(1)


def compute_accuracy(scores, expected_masks):
    return ((scores > 0) == expected_masks).float().mean()


def test_probe_without_background_finds_discriminative_patches(generator):
    class_indices, masks = torch.arange(60) % 3, create_square_masks(7, generator)
    directions = torch.randn(4, 24, generator=generator)
    foreground = masks[..., None] * (directions[3] + 0.5 * directions[class_indices])[:, None]
    tokens = foreground + 0.5 * torch.randn(60, 144, 24, generator=generator)
    assert compute_accuracy(fit_probe_without_background(tokens, class_indices)(tokens), masks) > 0.97


def test_probe_without_background_prefers_small_foreground_to_position_split(generator):
    class_indices, masks = torch.arange(60) % 2, create_square_masks(4, generator)
    directions = torch.randn(4, 24, generator=generator)
    foreground = masks[..., None] * (directions[2] + 0.5 * directions[class_indices])[:, None]
    position_embedding = torch.linspace(-1, 1, 12).repeat(12)[:, None] * directions[3]
    tokens = foreground + position_embedding + 0.5 * torch.randn(60, 144, 24, generator=generator)
    assert compute_accuracy(fit_probe_without_background(tokens, class_indices)(tokens), masks) > 0.97


def test_probe_with_background_finds_foreground_among_candidates(generator):
    candidate_mask = torch.zeros(60, 144, dtype=torch.bool)
    candidate_mask[::2, :120] = True
    masks = create_square_masks(7, generator) & candidate_mask
    tokens = masks[..., None] * torch.randn(24, generator=generator) + 0.5 * torch.randn(
        60, 144, 24, generator=generator
    )
    assert compute_accuracy(fit_probe_with_background(tokens, candidate_mask)(tokens), masks) > 0.97


@pytest.mark.parametrize(("is_open", "expected_center"), [(False, 1), (True, 0)])
def test_fill_holes_fills_only_enclosed_areas(is_open, expected_center):
    grids = torch.zeros(1, 1, 7, 7)
    grids[..., 1:6, 1:6], grids[..., 2:5, 2:5], grids[..., 1, 3] = 1, 0, not is_open
    expected = grids.clone()
    expected[..., 2:5, 2:5] = expected_center
    assert torch.equal(fill_holes(grids), expected)
