import pytest
import torch

from wsoldeploy.nn.anomaly import AnomalyHeads, compute_mask_losses
from wsoldeploy.pseudo_labels.anomaly.salience import compute_recognized_fraction
from wsoldeploy.pseudo_labels.anomaly.teacher import compute_window_masks

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_compute_window_masks_grows_seed_to_similar_patches_in_one_window():
    features, logits = 0.1 * torch.randn(2, 16, 12, 12), torch.full((2, 24, 24), -6.0)
    features[0, 0, 2:6, 2:8] += 3
    logits[0, 4:12, 4:10] = 4  # the left half of the defect
    mask, other_mask = compute_window_masks(logits, features)
    assert (mask[5:11, 5:14] == 1).all()
    assert (mask == 1).sum() <= 8 * 12
    assert other_mask.max() == 0


@pytest.mark.parametrize(("logit", "expected"), [(-1, 1), (-4, 0.3), (-6, 0)])
def test_compute_window_masks_does_not_mark_weaker_defect_as_background(logit, expected):
    logits = torch.full((1, 24, 24), -9.0)
    logits[0, 2:6, 2:6], logits[0, 18, 18] = 8, logit
    (mask,) = compute_window_masks(logits, torch.randn(1, 16, 12, 12))
    assert mask[18, 18] == pytest.approx(expected)


def test_compute_mask_losses_ignores_unknown_elements():
    logits, masks, is_known = torch.full((1, 1, 8, 8), -9.0), torch.zeros(1, 8, 8), torch.ones(1, 8, 8)
    logits[0, 0, :2], is_known[0, :2] = 9, 0
    assert compute_mask_losses(logits, masks, is_known) < 0.001
    assert compute_mask_losses(logits, masks) > 1


def test_anomaly_heads_share_no_parameter_values():
    heads = AnomalyHeads(8, [0.5, 0.5]).eval()
    heads(torch.randn(2, 8, 6, 6))[:, 0].sum().backward()
    for parameter in heads.parameters():
        first_gradient, second_gradient = parameter.grad.chunk(2)
        assert first_gradient.any()
        assert not second_gradient.any()


@pytest.mark.parametrize(("differing_patch_count", "expected"), [(20, 1), (4, 0.2), (0, 0)])
def test_compute_recognized_fraction_is_area_of_label_within_salient_object(differing_patch_count, expected):
    tokens, salience = torch.randn(50, 64) + 0.1 * torch.randn(20, 50, 64), torch.zeros(10, 50)
    salience[:, :20] = 1
    tokens[:10, :differing_patch_count] += 3 * torch.randn(64)
    assert compute_recognized_fraction(tokens, salience) == pytest.approx(expected, abs=0.01)


def test_compute_recognized_fraction_excludes_own_image():
    assert compute_recognized_fraction(torch.randn(20, 50, 256), torch.ones(10, 50)) < 0.05
