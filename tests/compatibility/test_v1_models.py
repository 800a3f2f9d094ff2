"""Model files, checkpoints and recipes that release 0.1.0 wrote."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from wsoldeploy import Localizer
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.recipes.schemas import read_model_recipe
from wsoldeploy.vision.images import load_model_input

pytestmark = [pytest.mark.slow, pytest.mark.network]

CHECKPOINT_NAMES = ["frozen-vit", "detector", "tissue", "cam", "acol", "adl", "nl-ccam", "scm", "sat", "dips"]


def assert_released_boxes(model, name):
    localizer, expected = (
        Localizer(model, device="cpu", precision="float"),
        json.loads(Path(f"models/{name}.json").read_text()),
    )
    assert any(expected.values())
    for image, expected_boxes in expected.items():
        assert [(box.xyxy, box.label, box.score) for box in localizer(image).boxes] == [
            (pytest.approx(box["xyxy"], abs=1), box["label"], pytest.approx(box["score"], abs=2e-3))
            for box in expected_boxes
        ]


@pytest.mark.parametrize("name", ["objects", "frozen-vit", "detector", "tissue", "cam"])
def test_model_file_gives_released_boxes_and_keeps_its_manifest(run_cli, name):
    assert_released_boxes(f"models/{name}.onnx", name)
    stored = json.loads(onnx.load(f"models/{name}.onnx").metadata_props[0].value)
    printed = json.loads(run_cli("info", f"models/{name}.onnx", "--json").out)
    for key in stored["hub_weights"] or ():
        assert printed["hub_weights"][key] == stored["hub_weights"][key]
    assert {key: printed[key] for key in stored if key != "hub_weights"} == {
        key: stored[key] for key in stored if key != "hub_weights"
    }


def test_model_file_keeps_int8():
    localizer = Localizer("models/objects.onnx", device="cpu")
    assert localizer.precision == "int8"
    assert localizer("shapes/test/disc/0.png").boxes


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_checkpoint_gives_released_outputs_and_is_saved_with_the_same_contents(name):
    checkpoint = Checkpoint.load(Path(f"checkpoints/{name}.pt"))
    network, expected = checkpoint.network.eval(), np.load(f"checkpoints/{name}.npz")
    image = "tiles/tiles/3-1.png" if name == "tissue" else "shapes/test/disc/0.png"
    with torch.no_grad():
        outputs = network(torch.tensor(load_model_input(image, network.input_size)[None]), torch.tensor(0.5))
    np.testing.assert_allclose(outputs[0], expected["scores"], atol=2e-3)
    np.testing.assert_allclose(
        outputs[-2] if name == "detector" else outputs[-2][..., ::8, ::8], expected["maps"], atol=2e-3
    )

    Path("saved.pt").write_bytes(checkpoint.serialize())
    original, saved = (torch.load(path, weights_only=True) for path in (f"checkpoints/{name}.pt", "saved.pt"))
    for contents in (original, saved):
        contents["weights"] = {key: tensor.tolist() for key, tensor in contents["weights"].items()}
        for sample in contents["held_out"]:
            sample["target"] = np.asarray(sample["target"]).tolist()
    assert saved == original


@pytest.mark.parametrize("name", ["cam", "tissue"])
def test_checkpoint_exports_to_a_model_with_released_boxes(run_cli, relocate_checkpoint, name):
    result = run_cli("export", relocate_checkpoint(f"checkpoints/{name}.pt"), "--out", "exported.onnx")
    assert result.status == 0, result.err
    assert_released_boxes("exported.onnx", name)


def test_recipe_keeps_every_key():
    recipe = read_model_recipe(Path("recipes/objects.toml")).model_dump(by_alias=True)
    assert recipe["pseudo_labels"] == {"scales": [160, 224], "min_agreement": 0.3, "held_out": 0.3}
    assert (recipe["backbone"]["taps"], recipe["training"]["scenes"], recipe["licence"]) == ([2, 3], 160, "None.")
    assert recipe["photos"].resolve() == Path("shapes/train").resolve()
