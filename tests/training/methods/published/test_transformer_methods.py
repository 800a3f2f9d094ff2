"""The defining mechanism of each method that uses a vision transformer."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.support.networks import build_network, create_shape_batch, record_inputs
from wsoldeploy import InputError
from wsoldeploy.training.methods.published.dips_losses import IGNORE_INDEX, compute_crf_loss, sample_pixel_labels
from wsoldeploy.training.methods.published.dips_proposals import rank_proposals
from wsoldeploy.training.methods.published.sat import compute_spatial_loss
from wsoldeploy.training.methods.published.ts_cam import DiffusionBlock

pytestmark = pytest.mark.slow

IMAGES = create_shape_batch(2)


@pytest.fixture
def vit(get_tiny_backbone):
    return get_tiny_backbone("sat")


def test_transformer_method_rejects_cnn_backbone(get_tiny_backbone):
    with pytest.raises(InputError, match="not one of timm's plain vision transformers"):
        build_network("sat", get_tiny_backbone("cam"))


def test_ts_cam_multiplies_class_maps_by_attention_of_all_blocks(vit):
    network = build_network("ts-cam", vit, median=False, offset=0)
    for block in network.trunk.vit.blocks:
        block.attn.fused_attn = False
    block_weights = [record_inputs(block.attn.attn_drop) for block in network.trunk.vit.blocks]
    tokens = network.trunk.vit.forward_features(network.trunk.normalize_images(IMAGES))
    class_maps = network.head(tokens[:, 1:].transpose(1, 2).reshape(2, -1, 14, 14))
    attention = sum(weights.mean(dim=1) for (weights,) in block_weights)[:, 0, 1:].view(2, 1, 14, 14)
    torch.testing.assert_close(network.forward_classifier(IMAGES).maps, class_maps * attention)


def test_ts_cam_median_filter_removes_isolated_patch(vit):
    attention = torch.zeros(1, 1, 14, 14)
    attention[..., 2, 2], attention[..., 6:11, 6:11] = 9, 1
    coupled = build_network("ts-cam", vit, offset=2).couple_maps(torch.ones_like(attention), attention)[0, 0]
    assert coupled[[2, 6, 8], [2, 8, 8]].tolist() == [0, 3, 3]


def test_diffusion_block_spreads_attention_and_amplifies_class_maps():
    class_maps, attention = torch.zeros(1, 2, 8, 8), torch.zeros(1, 1, 8, 8)
    class_maps[0, 0, :, :4], class_maps[0, 1, :, 4:], attention[0, 0, 2:6, 3] = 1, -1, 1
    class_maps += 0.2 * torch.randn(class_maps.shape, generator=torch.Generator().manual_seed(0))
    amplified_maps, diffused_attention = DiffusionBlock(8, 16)(class_maps, attention)
    assert (diffused_attention > 0.01).sum() > 2 * attention.count_nonzero()
    torch.testing.assert_close(amplified_maps, class_maps * (1 + diffused_attention - attention))


def test_scm_skips_diffusion_in_evaluation(vit):
    scm = build_network("scm", vit)
    diffusion_inputs = record_inputs(scm.diffusions[-1])
    scm.forward_classifier(IMAGES)
    assert diffusion_inputs == []


def test_scm_loss_trains_diffusion_parameters(vit):
    scm = build_network("scm", vit).train()
    scm.compute_classifier_loss(IMAGES, torch.tensor([0, 1])).backward()
    gradients = torch.stack([parameter.grad for parameter in scm.diffusions.parameters()])
    assert gradients.isfinite().all()
    assert gradients.count_nonzero() == 8


def test_sat_map_is_class_agnostic(vit):
    sat = build_network("sat", vit)
    assert torch.equal(*(sat.predict(IMAGES, torch.tensor(class_index)).maps for class_index in (0, 3)))


def test_sat_spatial_token_gates_classifier(vit):
    sat = build_network("sat", vit)
    logits = sat.forward_classifier(IMAGES).logits
    ungated_features = sat.trunk(sat.trunk.embed_images(IMAGES), lambda _, attention: attention.softmax(dim=-1))
    assert (logits - sat.head(ungated_features).mean(dim=(2, 3))).abs().max() > 0.01
    logits[:, 0].sum().backward()
    assert sat.spatial_token.grad.any()


def test_spatial_loss_prefers_binary_foreground_of_target_area():
    foreground = torch.zeros(1, 1, 14, 14)
    foreground[..., :7, :7] = 1
    loss = compute_spatial_loss(foreground, 0.25)
    assert loss < 0.02
    assert compute_spatial_loss(torch.full_like(foreground, 0.25), 0.25) > 0.17
    assert compute_spatial_loss(foreground, 0.5) - loss == pytest.approx(0.25)


def test_rank_proposals_scores_each_box_on_blurred_image():
    pixels, maps = np.zeros((256, 256, 3), np.uint8), torch.zeros(3, 256, 256)
    pixels[150:200, 160:220] = 255
    maps[0, 20:90, 20:90], maps[1, 150:200, 160:220], maps[2, 150:200, 160:190] = 1, 1, 1

    def compute_white_fractions(images):
        return torch.tensor([(image == 255).mean() for image in images])

    expected = [(160, 150, 220, 200, 1), (160, 150, 190, 200, 2)]
    assert rank_proposals(pixels, maps, compute_white_fractions, 2) == expected


def sample_gradient_labels(box_slices):
    """Sample labels from attention that increases from left to right."""
    box_masks = torch.zeros(1, 100, 100, dtype=torch.bool)
    box_masks[0][box_slices] = True
    return sample_pixel_labels(torch.linspace(0.01, 1, 100).expand(1, 100, 100), box_masks, (10, 20), (0.25, 0.1))[0]


@pytest.mark.parametrize(
    ("label", "expected_slices", "max_count"), [(1, np.s_[19:61, 68:81], 90), (0, np.s_[:, :11], 180)]
)
def test_sample_pixel_labels_takes_strong_box_pixels_and_weak_image_pixels(label, expected_slices, max_count):
    is_sampled = sample_gradient_labels(np.s_[20:60, 40:80]) == label
    assert is_sampled[expected_slices].sum() == is_sampled.sum()
    assert 9 < is_sampled.sum() <= max_count


def test_sample_pixel_labels_differs_between_calls():
    assert not torch.equal(*(sample_gradient_labels(np.s_[20:60, 40:80]) for _ in range(2)))


def test_sample_pixel_labels_has_no_foreground_for_empty_box():
    assert sample_gradient_labels(np.s_[:0, :0]).unique().tolist() == [IGNORE_INDEX, 0]


def compute_split_loss(column):
    """Return the CRF loss of labels that change at `column`, on an image whose color changes at column 28."""
    image = torch.zeros(1, 56, 56, 3, dtype=torch.uint8)
    image[:, :, 28:] = 200
    labels = (torch.arange(56) >= column).long().expand(1, 56, 56)
    return float(compute_crf_loss(functional.one_hot(labels).permute(0, 3, 1, 2).float(), image))


def test_crf_loss_approximates_dense_sum():
    coordinates = torch.cartesian_prod(torch.arange(56.0), torch.arange(28.0))
    expected = -2 * (-torch.cdist(coordinates, coordinates).square() / (2 * 100**2)).exp().sum()
    assert compute_split_loss(28) == pytest.approx(float(expected), rel=0.05)


def test_crf_loss_prefers_labels_that_follow_image_edge():
    assert compute_split_loss(28) < 1.2 * compute_split_loss(14)
