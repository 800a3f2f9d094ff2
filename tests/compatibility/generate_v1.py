"""Generate the fixtures in `v1/` with release 0.1.0. They must never be regenerated with a later release.

Usage: PYTHONPATH=CHECKOUT python generate_v1.py, where CHECKOUT is commit 5967f8c. The imports are that commit's.
"""

import json
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import torch
from wsoldeploy.annotators import tissue
from wsoldeploy.cli.app import main
from wsoldeploy.core.images import model_input
from wsoldeploy.formats.journal import Journal
from wsoldeploy.runtime.graph_file import save_model
from wsoldeploy.runtime.hub_weights import strip_weights
from wsoldeploy.runtime.store import find_model

from tests.helpers import write_lines, write_shapes
from tests.networks import write_tiny_backbones
from tests.tissue import write_tiles
from wsoldeploy import Localizer
from wsoldeploy.training import loop, tissue_scenes
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.methods import detector, frozen_vit

ROOT = Path("/tmp/v1")  # stored in run.json, wsoldeploy.json and the checkpoints
DESTINATION = Path(__file__).resolve().with_name("v1")
OBJECTS_RECIPE = """format_version = 1
name = "small"
description = "A test."
licence = "None."
photos = "../shapes/train"
pseudo_labels = { scales = [160, 224], min_agreement = 0.3, held_out = 0.3 }
backbone = { name = "vit_small_patch14_reg4_dinov2.lvd142m", size = 84, taps = [2, 3], embed = false }
training = { scenes = 160, epochs = 2, batch_size = 8, learning_rate = 0.002, seed = 0 }"""


def run_cli(command, expected_status=0):
    sys.argv = ["wsoldeploy", *command.split()]
    try:
        main()
    except SystemExit as stop:
        status = stop.code
    assert status == expected_status, command


@contextmanager
def interrupt_call(owner, name, call_number):
    function, calls = getattr(owner, name), []

    def count_call(*arguments):
        calls.append(None)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return function(*arguments)

    with patch.object(owner, name, count_call):
        yield


def train_checkpoint(name, arguments, keep_model=False):
    run_cli(f"train {arguments} --out scratch/{name}")
    shutil.copy(f"scratch/{name}/checkpoint.pt", f"checkpoints/{name}.pt")
    network = Checkpoint.load(Path(f"checkpoints/{name}.pt")).network.eval()
    image = "tiles/tiles/3-1.png" if name == "tissue" else "shapes/test/disc/0.png"
    with torch.no_grad():
        outputs = network(torch.tensor(model_input(image, network.size)[None]), torch.tensor(0.5))
    maps = outputs[-2] if name == "detector" else outputs[-2][..., ::8, ::8]
    np.savez_compressed(f"checkpoints/{name}.npz", scores=outputs[0], maps=maps)
    if keep_model:
        graph, manifest = onnx.load(f"scratch/{name}/model.onnx"), find_model(f"scratch/{name}/model.onnx").manifest
        if name != "cam":  # pretrained weights stay out of the repository, as for the built-in models
            manifest = manifest.model_copy(update={"hub_weights": strip_weights(graph, f"timm/{manifest.backbone}")})
        save_model(graph, manifest, Path(f"models/{name}.onnx"))


def generate_fixtures():
    write_shapes(Path("shapes"), 5)
    write_tiles(Path("tiles"))
    for name in ("backbones", "checkpoints", "models"):
        Path(name).mkdir()
    get_backbone = write_tiny_backbones(Path("backbones"))
    frozen_vit._BASE_SCENES = detector._BASE_SCENES = 300
    tissue._FEWEST_WINDOWS = tissue_scenes._FEWEST_WINDOWS = 0

    train_checkpoint("frozen-vit", "shapes --epochs 3", keep_model=True)
    train_checkpoint("detector", "shapes --method detector --pseudo auto --clusters 2", keep_model=True)
    train_checkpoint("tissue", "tiles --preset histology --mpp 0.5 --epochs 3", keep_model=True)
    for name in ("cam", "acol", "adl", "nl-ccam", "scm", "sat", "dips"):
        train_checkpoint(name, f"shapes --method {name} --epochs 1 --backbone {get_backbone(name)}", name == "cam")

    write_lines("recipes/objects.toml", OBJECTS_RECIPE)
    write_lines("recipes/has.toml", "format_version = 1", 'method = "has"', "[settings]", "drop_rate = 0.5")
    run_cli("export recipes/objects.toml --out models/objects.onnx")

    options = f"--pseudo tokencut --epochs 2 --backbone {get_backbone('cam')}"
    search = f"train shapes --method cam,recipes/has.toml --trials 2 {options}"
    run_cli(f"{search} --out train-finished")
    with interrupt_call(loop, "progress_bar", 6):
        run_cli(f"{search} --out train-interrupted", 130)
    shutil.rmtree("train-interrupted/.work/0")  # cached images of the finished trials
    with interrupt_call(loop, "progress_bar", 3):
        run_cli("train tiles --preset histology --mpp 0.5 --epochs 3 --out train-tissue-interrupted", 130)
    shutil.rmtree("train-tissue-interrupted/.work/0/scenes")  # 140 MB of cached tokens
    run_cli(f"study shapes --method cam {options} --out study")
    run_cli("annotate shapes --split test --source tokencut --out annotate")

    localize = "localize shapes/test --model models/frozen-vit.onnx --device cpu --precision float"
    localize += " --save overlays,maps,masks,crops --format csv,coco,yolo,voc,geojson,asap"
    run_cli(f"{localize} --out localize-finished")
    with interrupt_call(Journal, "put", 4):
        run_cli(f"{localize} --out localize-interrupted", 130)

    for model in Path("models").glob("*.onnx"):
        localizer = Localizer(model, device="cpu", precision="float")
        images = Path().glob("tiles/tiles/3-*" if model.stem == "tissue" else "shapes/test/*/[01].png")
        boxes = {image.as_posix(): [asdict(box) for box in localizer(image).boxes] for image in sorted(images)}
        model.with_suffix(".json").write_text(json.dumps(boxes) + "\n")
    shutil.rmtree("scratch")
    for lock_file in Path().rglob(".wsoldeploy.lock"):
        lock_file.unlink()


if __name__ == "__main__":
    with suppress(FileNotFoundError):
        shutil.rmtree(ROOT)
    ROOT.mkdir()
    os.chdir(ROOT)
    generate_fixtures()
    shutil.copytree(ROOT, DESTINATION)
