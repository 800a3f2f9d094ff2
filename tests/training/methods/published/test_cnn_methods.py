"""The defining mechanism of each method that fine-tunes a CNN."""

import pytest
import timm
import torch
from torch import nn

from tests.support.networks import build_network, create_shape_batch, record_inputs
from wsoldeploy import InputError
from wsoldeploy.training.methods.network import normalize_min_max
from wsoldeploy.training.methods.published.base import ClassifierOutput
from wsoldeploy.training.methods.published.cam import AttentionDropout
from wsoldeploy.training.methods.published.nl_ccam import NonLocalBlock
from wsoldeploy.training.methods.published.trunks import _split_vgg_stages

pytestmark = pytest.mark.slow

IMAGES = create_shape_batch(2)
CLASS_INDICES = torch.tensor([[1], [1]])


@pytest.fixture
def resnet(get_tiny_backbone):
    return get_tiny_backbone("cam")


def count_modules(network, module_type):
    return sum(isinstance(module, module_type) for module in network.modules())


@pytest.mark.parametrize("map_size", [14, 28])
def test_cam_weights_features_by_requested_class(resnet, map_size):
    cam = build_network("cam", resnet, cells=map_size)
    nn.init.normal_(cam.head.weight)
    features = cam.trunk(cam.trunk.normalize_images(IMAGES))
    assert features.shape[2:] == (map_size, map_size)
    expected = cam.upsample_maps(torch.einsum("k,nkyx->nyx", cam.head.weight[2, :, 0, 0], features)[:, None])
    actual = cam.predict(IMAGES, torch.tensor(2)).maps[:, :1]
    torch.testing.assert_close(actual, normalize_min_max(expected), atol=1e-4, rtol=0)


def test_cam_rejects_transformer_backbone(get_tiny_backbone):
    with pytest.raises(InputError, match="`backbone` must be one of timm's ResNets or VGGs"):
        build_network("cam", get_tiny_backbone("sat"))


def test_split_vgg_stages_removes_only_last_pooling():
    stages = nn.Sequential(*_split_vgg_stages(timm.create_model("vgg11", mlp_ratio=0.01), 1))
    assert len(stages) == 5
    assert count_modules(stages, nn.Conv2d) == 8
    assert stages(torch.zeros(1, 3, 64, 64)).shape == (1, 512, 4, 4)


def test_hide_and_seek_hides_nothing_in_evaluation(resnet):
    network = build_network("has", resnet)
    assert torch.equal(network.preprocess_images(IMAGES), network.trunk.normalize_images(IMAGES))


def test_hide_and_seek_hides_random_grid_cells_in_training(resnet):
    network = build_network("has", resnet, drop_rate=0.4, drop_area=1 / 14).train()
    hidden_fractions = nn.functional.avg_pool2d((network.preprocess_images(IMAGES) == 0).all(dim=1).float(), 16)
    assert hidden_fractions.unique().tolist() == [0, 1]
    assert hidden_fractions.mean() == pytest.approx(0.4, abs=0.08)
    assert not torch.equal(*hidden_fractions)


def test_acol_erases_first_map_from_second_branch(resnet):
    acol = build_network("acol", resnet, erase_threshold=0.6)
    branch_inputs, output = record_inputs(acol.head[1]), acol.forward_classifier(IMAGES)
    acol.compute_cam(output, CLASS_INDICES)
    assert torch.equal((branch_inputs[0] == 0).all(dim=1, keepdim=True), normalize_min_max(output.maps[:, 1:2]) >= 0.6)


def test_acol_map_extends_first_branch(resnet):
    acol = build_network("acol", resnet)
    output = acol.forward_classifier(IMAGES)
    difference = acol.compute_cam(output, CLASS_INDICES) - normalize_min_max(output.maps[:, 1:2])
    assert difference.min() == 0
    assert difference.max() > 0


def test_acol_loss_trains_both_branches(resnet):
    acol = build_network("acol", resnet)
    acol.compute_classifier_loss(IMAGES, CLASS_INDICES[:, 0]).backward()
    assert [bool(branch[0].weight.grad.any()) for branch in acol.head] == [True, True]


@pytest.mark.parametrize(
    ("drop_rate", "is_training", "expected"),
    [(1, True, [1, 5, 0, 0]), (0, True, [0.7311, 4.9665, 9.4993, 9.9995]), (1, False, [1, 5, 9.5, 10])],
)
def test_attention_dropout_drops_or_weights_peak_in_training(drop_rate, is_training, expected):
    features = torch.tensor([1.0, 5, 9.5, 10]).view(1, 1, 2, 2).expand(1, 3, 2, 2)
    actual = AttentionDropout(drop_rate, 0.9).train(is_training)(features)
    assert actual[0, 0].flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_adl_inserts_three_dropout_layers(resnet):
    assert count_modules(build_network("adl", resnet), AttentionDropout) == 3


def test_nl_ccam_inserts_block_after_each_trainable_stage(resnet):
    assert count_modules(build_network("nl-ccam", resnet, frozen=0), NonLocalBlock) == 4


def test_nl_ccam_adds_top_classes_and_subtracts_bottom_classes(resnet):
    output = ClassifierOutput(torch.tensor([[0.0, 5, 3, 4, 1, 2]]), torch.eye(6).view(1, 6, 1, 6))
    cam = build_network("nl-ccam", resnet, "abcdef").compute_cam(output, torch.tensor([[0]]))
    assert cam.flatten().tolist() == [-1, 1, 0, 0.25, -0.25, 0]


def test_non_local_block_starts_as_identity():
    features = torch.randn(1, 16, 6, 6)
    assert torch.equal(NonLocalBlock(16).eval()(features), features)


def test_non_local_block_connects_opposite_corners():
    block, features = NonLocalBlock(16).eval(), torch.randn(1, 16, 6, 6, requires_grad=True)
    nn.init.ones_(block.output_projection[1].weight)
    block(features)[0, :, 0, 0].sum().backward()
    assert features.grad[0, :, 5, 5].any()
