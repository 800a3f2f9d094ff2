from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.networks import build_network, create_shape_batch, write_tiny_vit
from tests.support.training import create_sample
from wsoldeploy import InputError, ModelError
from wsoldeploy.evaluation.threshold import BoxTarget, EpochMetrics, MaskTarget
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.export.model import ModelMetadata
from wsoldeploy.training.methods import detector, frozen_vit, patch
from wsoldeploy.training.methods.mask_head import MaskHead
from wsoldeploy.training.methods.published.ts_cam import DiffusionBlock
from wsoldeploy.training.state_dicts import get_stored_state, load_stored_state
from wsoldeploy.training.validation import ValidationSample
from wsoldeploy.utils.files import compute_sha256

pytestmark = pytest.mark.slow

PATH = Path("checkpoint.pt")
METADATA = ModelMetadata("name", "description", "license", "source", [EpochMetrics(40, 90), EpochMetrics(50, None)])
BOX_TARGET = BoxTarget((1, 2, 3, 4))
# Each method, the timm argument that adds a normalization layer, and that layer's names.
OPTIONAL_NORMS = [
    ("dips", "pre_norm", {"norm_pre"}),
    ("dips", "qk_norm", {"q_norm", "k_norm"}),
    ("ts-cam", "qk_norm", {"q_norm", "k_norm"}),
]


@pytest.fixture
def network(get_tiny_backbone):
    return build_network("cam", get_tiny_backbone("cam"), cells=28)


def save_checkpoint(network, *validation_samples, **stored_overrides):
    """Return the stored contents."""
    PATH.write_bytes(Checkpoint(network, METADATA, list(validation_samples)).serialize())
    torch.save(contents := torch.load(PATH) | stored_overrides, PATH)
    return contents


@torch.no_grad()
def compute_outputs(network):
    """Return the scores and the maps in one vector."""
    scores, _, maps, _ = network.eval()(create_shape_batch(1), torch.tensor(0.5))
    return torch.cat([scores.flatten(), maps.flatten()])


def test_checkpoint_stores_format_1_keys(network, tmp_path):
    contents = save_checkpoint(network, ValidationSample(create_sample(7, "a", "patient"), BOX_TARGET))
    assert contents.pop("weights").keys() == network.state_dict().keys()
    assert contents.pop("options").keys() == {"backbone", "frozen", "fixed_norms", "cells", "shared_weight", "probe"}
    assert contents.pop("held_out") == [
        {
            "id": "7",
            "path": str(tmp_path / "7"),
            "label": "a",
            "group": None,
            "size": (100, 50),
            "sha256": "0007",
            "fold": None,
            "target": (1, 2, 3, 4),
        }
    ]
    assert contents.pop("about") == {
        "name": "name",
        "description": "description",
        "licence": "license",
        "threshold_source": "source",
        "history": [(40, 90), (50, None)],
    }
    assert contents == {"wsoldeploy_checkpoint": 1, "method": "cam", "classes": ["a", "b", "c", "d"]}


def test_checkpoint_restores_network_and_metadata(network):
    nn.init.normal_(network.head.weight)
    save_checkpoint(network)
    checkpoint = Checkpoint.load(PATH)
    assert checkpoint.metadata == METADATA
    assert torch.equal(compute_outputs(checkpoint.network), compute_outputs(network))


def test_checkpoint_restores_validation_samples(network, tmp_path):
    box_sample = ValidationSample(replace(create_sample(0), path=tmp_path / "0"), BOX_TARGET)
    tile, mask = replace(create_sample(1, "a"), path=tmp_path / "1", fold=2), np.eye(2, dtype=np.float32) / 2
    save_checkpoint(network, box_sample, ValidationSample(tile, MaskTarget(mask)))
    first, second = Checkpoint.load(PATH).validation_samples
    assert first == box_sample
    assert second.sample == tile
    np.testing.assert_array_equal(second.target.soft_mask, mask)


@pytest.mark.parametrize(
    ("method", "model_arguments", "expected_version"),
    [
        ("dips", {}, 1),
        ("ts-cam", {"pre_norm": True}, 1),  # release 0.1.0 applied this layer in a trainable trunk
        *((method, {argument: True}, 2) for method, argument, _ in OPTIONAL_NORMS),
    ],
)
def test_checkpoint_is_format_2_only_with_optional_norms(tmp_path, method, model_arguments, expected_version):
    network = build_network(method, write_tiny_vit(tmp_path / "vit", **model_arguments))
    assert save_checkpoint(network)["wsoldeploy_checkpoint"] == expected_version
    assert torch.equal(compute_outputs(Checkpoint.load(PATH).network), compute_outputs(network))


@pytest.mark.parametrize(("method", "argument", "layer_names"), OPTIONAL_NORMS)
def test_checkpoint_of_format_1_loads_without_optional_norms(tmp_path, method, argument, layer_names):
    network = build_network(method, write_tiny_vit(tmp_path / "vit", **{argument: True}))
    save_checkpoint(network, wsoldeploy_checkpoint=1)
    actual = compute_outputs(Checkpoint.load(PATH).network)
    assert not torch.equal(actual, compute_outputs(network))
    for name, _ in list(network.named_modules()):
        if name.rpartition(".")[2] in layer_names:
            network.set_submodule(name, nn.Identity())
    assert torch.equal(actual, compute_outputs(network))


@pytest.mark.parametrize(
    ("stored_overrides", "message"),
    [
        ({"wsoldeploy_checkpoint": 3}, "format 3, so it needs a newer wsoldeploy"),
        ({"wsoldeploy_checkpoint": None}, "not a checkpoint of wsoldeploy train"),
        ({"weights": {}}, "corrupt checkpoint"),
        ({"method": "magic"}, "corrupt checkpoint"),
        ({"about": {}}, "corrupt checkpoint"),
    ],
)
def test_checkpoint_load_rejects_invalid_contents(network, stored_overrides, message):
    save_checkpoint(network, **stored_overrides)
    with pytest.raises(ModelError, match=message):
        Checkpoint.load(PATH)


@pytest.mark.parametrize(
    "modify_image", [Path.unlink, lambda path: path.write_text("edited")], ids=["deleted", "edited"]
)
def test_verify_images_rejects_modified_image(network, modify_image):
    Path("0").write_text("original")
    sample = create_sample(0, sha256=compute_sha256(Path("0")))
    checkpoint = Checkpoint(network, METADATA, [ValidationSample(sample, BOX_TARGET)])
    checkpoint.verify_images()
    modify_image(sample.path)
    with pytest.raises(InputError, match="missing or changed: pass a dataset as `calibrate`"):
        checkpoint.verify_images()


@pytest.mark.parametrize(
    ("build_module", "expected_names"),
    [
        (lambda: MaskHead(8, 2), {"project", "gate", "positions", "blocks", "refine", "decode", "seed"}),
        (lambda: MaskHead(8, 2).blocks[0], {"qkv", "merge", "local", "mlp"}),
        (lambda: frozen_vit._Head(8, 2, 2), {"masks", "classifier"}),
        (lambda: detector._Head(8, 2, 2), {"project", "gate", "positions", "blocks", "out", "classifier"}),
        (lambda: patch._Head(8, 2, 1, 5), {"centre", "weights", "biases", "spread"}),
        (lambda: DiffusionBlock(2, 1), {"likeness", "shrinkage"}),
    ],
    ids=["mask-head", "block", "frozen-vit", "detector", "tissue", "scm"],
)
def test_stored_state_uses_format_1_names(build_module, expected_names):
    assert {key.split(".")[0] for key in get_stored_state(build_module())} == expected_names


def test_load_stored_state_restores_renamed_weights():
    head, other_head = MaskHead(8, 2), MaskHead(8, 2)
    load_stored_state(other_head, get_stored_state(head))
    torch.testing.assert_close(other_head.state_dict(), head.state_dict(), atol=0, rtol=0)
