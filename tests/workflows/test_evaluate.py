import json
from pathlib import Path

import numpy as np
import pytest

import wsoldeploy
from tests.support.files import DEVELOPMENT_DATA, requires_development_data, save_image, write_lines, write_metadata
from tests.support.images import RED_BOX, create_color_image

LEFT_BOX, RIGHT_BOX = (0, 16, 32, 48), (64, 0, 128, 64)


@pytest.fixture
def dataset():
    """Four images: a match, a match of the second class, a box with IoU 0.25, and an absent class."""
    save_image(create_color_image(), "data/red/match.png")
    save_image(create_color_image(((200, 0, 0), LEFT_BOX), ("blue", RIGHT_BOX)), "data/red/second.png")
    save_image(create_color_image(("blue", (64, 0, 96, 32))), "data/blue/small.png")
    save_image(create_color_image(), "data/blue/absent.png")
    entries = {"red/match.png": (0, RED_BOX), "red/second.png": (0, LEFT_BOX)}
    write_metadata(Path("data/metadata"), entries | {"blue/small.png": (1, RIGHT_BOX), "blue/absent.png": (1, RED_BOX)})
    return "data"


@pytest.fixture
def run_evaluate(run_cli):
    def run_command(*arguments, expected_status=0):
        return json.loads(run_cli("evaluate", *arguments, "--json", expected_status=expected_status).out)

    return run_command


def write_mask_dataset(ignore_name=""):
    save_image(create_color_image(), "data/1.png")
    save_image(create_color_image(((1, 1, 1), (32, 16, 64, 48))).convert("L"), "data/half.png")
    save_image(create_color_image(("white", RIGHT_BOX)), "data/ignore.png")
    write_metadata(Path("data/metadata"), {"1.png": (0, ("half.png", ignore_name))})


def test_evaluate_scores_model_with_and_without_class(dataset, color_model):
    metrics = wsoldeploy.evaluate(dataset, model=color_model)
    expected = {"gt_known": 50, "mean_iou": 56.25, "top1_loc": 25, "top5_loc": 50, "corloc": 50, "pointing_game": 75}
    assert {key: metrics[key] for key in expected} == expected
    assert metrics["oracle"]["max_box_acc"] == 50


def test_evaluate_returns_what_cli_prints(run_evaluate, dataset, color_model):
    assert wsoldeploy.evaluate(dataset, model=color_model) == run_evaluate(dataset, "--model", color_model)


def test_evaluate_applies_threshold(run_evaluate, dataset, color_model):
    metrics = wsoldeploy.evaluate(dataset, model=color_model, threshold=0.9)
    assert metrics["gt_known"] == 25  # the red of second.png is 200 of 255
    assert metrics == run_evaluate(dataset, "--model", color_model, "--threshold", 0.9)


def test_evaluate_table_separates_oracle_metrics(run_cli, dataset, color_model):
    lines = run_cli("evaluate", dataset, "--model", color_model, expected_status=0).out.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert rows[0] == "Images: 4 scored, 0 failed, 0 without ground truth"
    oracle_index = rows.index("Oracle: this ground truth also selects the threshold")
    assert rows.index("GT-known 50.0") < oracle_index < rows.index("MaxBoxAcc 50.0")


def test_evaluate_scores_stored_boxes_like_their_model(run_cli, dataset, color_model):
    run_cli("localize", dataset, "--model", color_model, "--out", "out", expected_status=0)
    actual, expected = wsoldeploy.evaluate(dataset, boxes="out"), wsoldeploy.evaluate(dataset, model=color_model)
    assert actual["corloc"] == expected["corloc"]
    assert actual["mean_iou"] == expected["corloc_mean_iou"]


def test_evaluate_excludes_missing_image_and_exits_1(run_evaluate, dataset, color_model):
    Path("data/blue/absent.png").unlink()
    metrics = run_evaluate(dataset, "--model", color_model, expected_status=1)
    assert metrics.items() >= {"images": 3, "failed": 1, "mean_iou": 75}.items()


def test_evaluate_scores_each_class_of_detection_dataset(color_model):
    save_image(create_color_image(("red", LEFT_BOX), ("blue", RIGHT_BOX)), "data/images/1.png")
    save_image(create_color_image(), "data/images/background.png")
    write_lines("data/classes.txt", "Blue", "red")
    write_lines("data/labels/1.txt", "1 0.125 0.5 0.25 0.5", "0 0.75 0.5 0.5 1")
    metrics = wsoldeploy.evaluate("data", model=color_model)
    assert metrics.items() >= {"gt_known": 100, "top1_loc": 50, "without_truth": 1}.items()


@pytest.mark.parametrize(("ignore_name", "dice", "pxap"), [("", 200 / 3, 50), ("ignore.png", 100, 100)])
def test_evaluate_scores_masks(color_model, ignore_name, dice, pxap):
    write_mask_dataset(ignore_name)
    metrics = wsoldeploy.evaluate("data", model=color_model)
    assert metrics["dice"] == pytest.approx(dice, abs=1)
    assert metrics["pxap"] == pytest.approx(pxap, abs=3)


def test_evaluate_names_missing_mask(run_cli, color_model):
    write_mask_dataset()
    Path("data/half.png").unlink()
    assert "half.png cannot be read" in run_cli("evaluate", "data", "--model", color_model, expected_status=2).err


def test_evaluate_scores_valid_maps_and_counts_invalid_ones(dataset):
    score_map = np.asarray(create_color_image())[None, :, :, 0] / 255
    for name, array in (("red/match", score_map), ("blue/absent", score_map), ("red/second", np.zeros(3))):
        Path("maps", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"maps/{name}.png.npy", array)
    metrics = wsoldeploy.evaluate(dataset, maps="maps")
    assert metrics.items() >= {"images": 2, "failed": 2}.items()
    assert metrics["oracle"]["max_box_acc"] == 100


@pytest.mark.slow
@requires_development_data
def test_evaluate_matches_reference_evaluator(run_evaluate):
    Path("maps").mkdir()
    for image_id, score_map in np.load(DEVELOPMENT_DATA / "expected/imagenet200_maps.npz").items():
        np.save(f"maps/{image_id}.npy", score_map)
    oracle = run_evaluate(DEVELOPMENT_DATA / "imagenet800", "--maps", "maps", expected_status=1)["oracle"]
    expected = json.loads((DEVELOPMENT_DATA / "expected/imagenet200_max_box_acc.json").read_text())
    assert {key: oracle[key] for key in expected} == expected


@pytest.mark.slow
@pytest.mark.network
@requires_development_data
def test_glas_model_segments_glands():
    metrics = wsoldeploy.evaluate(DEVELOPMENT_DATA / "glas", model="glas")
    assert metrics["images"] == 60
    assert metrics["pxap"] >= 86
    assert metrics["dice"] >= 80
    assert metrics["top1_cls"] >= 95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data"], "Pass exactly one of"),
        (["data", "--maps", "data", "--boxes", "data"], "Pass exactly one of"),
        (["data", "--maps", "data", "--threshold", 0.5], "--threshold requires --model"),
        (["data/red", "--model", "objects"], "--truth"),
        (["data", "--maps", "data"], "All 4 images failed"),
        (["data", "--maps", "missing"], "--maps must be a directory"),
        (["data", "--boxes", "data"], "has neither"),
        (["data", "--boxes", "data", "--split", "val"], "it is not split"),
    ],
)
def test_evaluate_rejects_invalid_arguments(run_cli, dataset, arguments, message):
    assert message in run_cli("evaluate", *arguments, expected_status=2).err


def test_evaluate_error_names_python_parameter(dataset):
    with pytest.raises(wsoldeploy.InputError) as error_info:
        wsoldeploy.evaluate(dataset, maps="missing")
    assert error_info.value.parameter == "maps"
