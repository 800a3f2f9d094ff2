"""Input beyond a limit is rejected in bounded memory and time, and an invalid model file gets a diagnosis."""

import struct
import zlib
from pathlib import Path

import pytest

from tests.support.files import read_results, save_image
from tests.support.images import create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model
from tests.support.processes import run_python

LIMITED_RUN = """
import resource
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
import wsoldeploy.__main__
"""


class TouchOnUnpickle:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def write_png_header(path, width, height):
    """Write a small PNG whose header states this size."""
    content = bytearray(save_image(create_color_image(), path).read_bytes())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path(path).write_bytes(content)


def write_sparse_file(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return path


@pytest.mark.slow
def test_oversized_images_fail_alone(color_model):
    write_png_header("in/1.png", 16_000, 16_000)
    write_png_header("in/2.png", 100_000, 100_000)
    write_sparse_file("in/3.webp", 3 * 10**9)
    save_image(create_color_image(), "in/4.png")
    process = run_python("-c", LIMITED_RUN, "localize", "in", "--model", color_model, "--out", "out", "--device", "cpu")
    assert process.returncode == 1, process.stderr
    errors = [record["error"] for record in read_results("out")]
    assert errors == ["it has more than 250 megapixels"] * 2 + ["the file is larger than 2 GB", None]


@pytest.mark.slow
def test_image_beyond_available_memory_fails_alone(color_model):
    save_image(create_color_image().convert("1").resize((15_500, 15_500)), "in/1.png")
    save_image(create_color_image(), "in/2.png")
    arguments = ("in", "--model", color_model, "--out", "out", "--device", "cpu", "--save", "overlays")
    process = run_python("-c", LIMITED_RUN, "localize", *arguments)
    assert process.returncode == 1, process.stderr
    errors = [record["error"] for record in read_results("out")]
    assert errors == ["out of memory: downscale the image, or free memory and run again", None]


@pytest.mark.slow
def test_oversized_table_is_rejected(color_model):
    table = write_sparse_file("labels.csv", 2 * 10**9)
    process = run_python("-c", LIMITED_RUN, "evaluate", table, "--model", color_model)
    assert process.returncode == 2
    assert "larger than 1 GB" in process.stderr


@pytest.mark.parametrize(
    ("graph", "manifest_overrides", "message"),
    [
        (COLOR_GRAPH.replace("images", "pictures"), {}, "Invalid model"),
        (COLOR_GRAPH.replace("white = {255}", "white = {0}"), {}, "contains NaN or infinity"),
        (COLOR_GRAPH, {"classes": ["one"]}, "has 3 classes, but the manifest lists 1"),
    ],
    ids=["input name", "NaN", "class count"],
)
def test_invalid_model_exits_2_with_diagnosis(run_cli, graph, manifest_overrides, message):
    image_path = save_image(create_color_image(), "a.png")
    model_path = write_color_model("model.onnx", graph, **manifest_overrides)
    assert message in run_cli("localize", image_path, "--model", model_path, expected_status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"wsoldeploy_checkpoint": 1, "method": TouchOnUnpickle()}, "not a checkpoint"),
        ({"wsoldeploy_checkpoint": 1}, "corrupt"),
        ({"wsoldeploy_checkpoint": 99}, "newer wsoldeploy"),
    ],
)
def test_invalid_checkpoint_is_rejected_without_running_code(run_cli, contents, message):
    import torch

    torch.save(contents, "checkpoint.pt")
    assert message in run_cli("export", "checkpoint.pt", "--out", "model.onnx", expected_status=2).err
    assert not Path("touched").exists()
