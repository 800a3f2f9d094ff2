"""Tiny backbones with random weights, and the comparison of a model file with its checkpoint."""

import json

import numpy as np
import onnx
import timm
import torch
from safetensors.torch import save_file

from tests.support.images import create_shape_image
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.inference.runtime import create_session
from wsoldeploy.nn.onnx_export import export_module
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.config import MethodConfig
from wsoldeploy.vision.regions import SCORE_COLUMN

VIT_METHODS = ("ts-cam", "scm", "sat", "dips")

_TOLERANCE = 2e-3
_exported_backbones = {}


def write_backbone(directory, architecture, **model_arguments):
    """Write a timm model with random weights, and return its timm name."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, **model_arguments)
    directory.mkdir()
    save_file(network.state_dict(), directory / "model.safetensors")
    config = {"architecture": architecture, "model_args": model_arguments, "pretrained_cfg": network.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    return f"local-dir:{directory}"


def write_tiny_vit(directory, **model_arguments):
    return write_backbone(directory, "vit_tiny_patch16_224", embed_dim=32, depth=9, num_heads=2, **model_arguments)


def write_tiny_backbones(root):
    """Return a function from a method's name to the timm name of a tiny backbone that it accepts."""
    resnet = write_backbone(root / "resnet", "resnet18", layers=[1, 1, 1, 2], channels=[8, 8, 16, 16])
    vit = write_tiny_vit(root / "vit")
    return lambda method: vit if method in VIT_METHODS else resnet


def export_backbone_once(backbone, example_inputs, *arguments):
    """Like `export_module`, but a backbone with the same settings and weights is not exported again."""
    settings = [
        (getattr(module, "out_blocks", 0), getattr(module, "merge_schedule", 0)) for module in backbone.modules()
    ]
    checksums = [tensor.sum().item() for tensor in backbone.state_dict().values()]
    key = repr((backbone, settings, checksums, example_inputs["images"].shape))
    if key not in _exported_backbones:
        _exported_backbones[key] = export_module(backbone, example_inputs, *arguments).SerializeToString()
    return onnx.load_from_string(_exported_backbones[key])


def build_network(method, backbone, classes="abcd", **settings):
    torch.manual_seed(0)
    config = MethodConfig.from_defaults(method).apply_overrides({"backbone": backbone, **settings})
    return config.build_method(list(classes)).eval()


def record_inputs(module):
    """Return a list that receives the first argument of each call to `module`."""
    inputs = []
    module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    return inputs


def create_shape_batch(count, size=224):
    rng = np.random.default_rng(2)
    return torch.tensor(np.stack([create_shape_image(rng, "disc")[0].resize((size, size)) for _ in range(count)]))


@torch.no_grad()
def assert_model_equals_checkpoint(output_directory):
    """Compare every output, at several batch sizes, classes and thresholds."""
    network = Checkpoint.load(output_directory / "checkpoint.pt").network.eval()
    network.set_token_merging(load_model_file(output_directory / "model.onnx").manifest.export_check.merges_tokens)
    session, images = create_session(output_directory / "model.onnx"), create_shape_batch(5, network.input_size)
    mask_values = set()
    for batch_size, class_index, threshold in ((1, 1, 0.5), (2, 0, 0.7), (5, -1, 0.3)):
        inputs = {
            "images": images[:batch_size],
            "threshold": torch.tensor(threshold),
            "class_index": torch.tensor(class_index),
        }
        *expected_outputs, expected_masks = (output.numpy() for output in network(**inputs))
        *outputs, masks = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        assert expected_outputs[-1].std() > 0.01
        for actual, expected in zip(outputs, expected_outputs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=_TOLERANCE)
        scores = expected_outputs[-1][..., SCORE_COLUMN] if network.kind == "detector" else expected_outputs[-1]
        is_unambiguous = np.abs(scores - threshold) > _TOLERANCE
        np.testing.assert_array_equal(masks[is_unambiguous], expected_masks[is_unambiguous])
        mask_values.update(np.unique(masks).tolist())
    assert mask_values == {False, True}
