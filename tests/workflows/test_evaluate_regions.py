"""`evaluate` on negatives, masks at image resolution, and the outputs of `localize`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wsoldeploy
from tests.support.annotations import create_ring, write_coco_boxes, write_json
from tests.support.files import save_image, write_lines, write_metadata
from tests.support.histology import create_tissue_image, write_slide
from tests.support.images import RED_BOX, create_color_image
from wsoldeploy.outputs.writers import WRITERS

SIZE, TUMOR_BOX, LEFT_HALF = (128, 128), (32, 32, 96, 96), (32, 32, 64, 96)


def write_mask(path, *boxes, size=SIZE):
    return save_image(create_color_image(*(("white", box) for box in boxes), size=size).convert("1"), path)


def select_keys(metrics, expected):
    return {key: metrics.get(key) for key in expected}


@pytest.fixture
def part():
    """In MVTec's layout: a match, a region twice as large as its mask, a false positive and a true negative."""
    for name, boxes in {"tumor/0": [TUMOR_BOX], "tumor/1": [TUMOR_BOX], "good/0": [TUMOR_BOX], "good/1": []}.items():
        save_image(create_tissue_image(*boxes, size=SIZE), f"part/test/{name}.png")
    save_image(create_tissue_image(size=SIZE), "part/train/good/0.png")
    write_mask("part/ground_truth/tumor/0_mask.png", TUMOR_BOX)
    write_mask("part/ground_truth/tumor/1_mask.png", LEFT_HALF)
    return "part"


def write_part_boxes(path, second_box=LEFT_HALF):
    boxes = {"tumor/0.png": [("tumor", TUMOR_BOX)], "tumor/1.png": [("tumor", second_box)], "good/0.png": []}
    return write_coco_boxes(path, boxes)


def test_evaluate_scores_negatives_without_masks(part, stain_model):
    metrics = wsoldeploy.evaluate(part, model=stain_model)
    expected = {"images": 4, "without_truth": 0, "negative_count": 2, "false_positive_rate": 50, "image_auroc": 75}
    assert select_keys(metrics, expected) == expected
    assert metrics["pixel_dice"] == 66.667  # 2 * 1.5 / (3 + 1.5) boxes
    assert metrics["per_class"]["normal"] == {"image_count": 2, "top1_cls": 50, "false_positive_rate": 50}
    expected = {"image_count": 2, "top1_cls": 100, "corloc": 100, "pixel_dice": 85.714}
    assert select_keys(metrics["per_class"]["tumor"], expected) == expected


def test_evaluate_prints_class_rows(run_cli, part, stain_model):
    lines = run_cli("evaluate", part, "--model", stain_model, expected_status=0).out.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert {"Negatives: 2 of the scored images", "Negatives with a box 50.0", "Dice 66.7"} <= set(rows)
    assert rows[-3:-1] == ["Per class Images Top-1 CorLoc AP50 Pixel AP Dice FP rate", "normal 2 50.0 - - - - 50.0"]


def test_evaluate_fills_boxes_for_mask_model_without_masks(part, stain_model, caplog):
    expected = wsoldeploy.evaluate(part, model=stain_model)
    Path("part/ground_truth").rename("unused")
    write_part_boxes("part/test.json")
    assert wsoldeploy.evaluate(part, model=stain_model) == expected
    assert "count them as filled" in caplog.text


def test_evaluate_uses_dataset_masks_with_box_truth(part, stain_model):
    metrics = wsoldeploy.evaluate(part, model=stain_model, truth=write_part_boxes("truth.json", (0, 0, 9, 9)))
    assert select_keys(metrics, ["corloc", "pixel_dice"]) == {"corloc": 50, "pixel_dice": 66.667}


@pytest.mark.parametrize(
    ("saved", "keys"), [("overlays", []), ("masks,maps", ["pixel_ap", "pixel_dice"])], ids=["boxes", "pixels"]
)
def test_evaluate_scores_stored_results_against_masks_like_their_model(run_cli, part, stain_model, saved, keys):
    run_cli("localize", "part/test", "--model", stain_model, "--out", "out", "--save", saved, expected_status=0)
    expected = wsoldeploy.evaluate(part, model=stain_model)
    expected = {key: expected[key] for key in ["corloc", "ap50", "map50", "false_positive_rate", *keys]}
    assert select_keys(wsoldeploy.evaluate(part, boxes="out"), expected) == expected


def test_evaluate_reads_every_output_of_localize(run_cli, stain_model):
    Path("slides").mkdir()
    write_slide(
        "slides/a.tif", create_tissue_image(TUMOR_BOX, (110, 8, 126, 24), size=SIZE, holes=[(48, 48, 80, 80)]), 1
    )
    save_image(create_tissue_image(size=SIZE), "slides/b.png")
    names = [name for name, writer in WRITERS.items() if writer.option == "format"]
    options = ("--out", "out", "--save", "masks,maps", "--format", ",".join(names))
    run_cli("localize", "slides", "--model", stain_model, *options, expected_status=0)
    expected = {"images": 2, "negative_count": 1, "corloc": 100, "ap50": 100, "false_positive_rate": 0}
    for name in ["", "results.jsonl", *(WRITERS[name].output_name for name in ("masks", *names))]:
        as_truth = wsoldeploy.evaluate("slides", truth=Path("out", name), model=stain_model)
        as_prediction = wsoldeploy.evaluate("slides", truth="out/masks", boxes=Path("out", name))
        assert select_keys(as_truth, expected) == select_keys(as_prediction, expected) == expected, name
        if name in ("", "masks", "geojson", "asap"):
            assert min(as_truth["pixel_dice"], as_prediction["pixel_dice"]) > 97, name  # polygons are simplified
    for name in ("out", "out/maps"):
        assert wsoldeploy.evaluate("slides", truth="out/masks", maps=name)["pixel_ap"] > 99


def test_evaluate_treats_other_tissue_class_as_background(stain_model, caplog):
    save_image(create_tissue_image(TUMOR_BOX, size=SIZE), "slides/a.png")
    features = [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [create_ring(*box)]}, "properties": fields}
        for box, fields in ((TUMOR_BOX, {"classification": "Tumor"}), ((0, 0, 30, 99), {"classification": "Stroma"}))
    ]
    assert (
        wsoldeploy.evaluate("slides", truth=write_json("a.geojson", features), model=stain_model)["pixel_dice"] == 100
    )
    assert "'Stroma' count as background" in caplog.text


def test_evaluate_keeps_thin_scratch_at_image_resolution():
    save_image(Image.new("L", (1024, 64)), "data/1.png")
    scratch = write_mask("truth/1.png", (501, 0, 502, 64), size=(1024, 64))
    Path("maps").mkdir()
    np.save("maps/1.npy", np.asarray(Image.open(scratch)) * 40.0 - 7)
    metrics = wsoldeploy.evaluate("data", truth="truth", maps="maps")
    assert select_keys(metrics, ["pixel_ap", "pxap"]) == {"pixel_ap": 100, "pxap": None}


def test_evaluate_warns_about_masks_without_background(color_model, caplog):
    for name in "12":
        save_image(create_color_image(), f"data/{name}.png")
        save_image(Image.new("L", (128, 64), 2), f"truth/{name}.png")
    wsoldeploy.evaluate("data", truth="truth", model=color_model)
    assert "Their background must have the value 0" in caplog.text


def test_evaluate_counts_box_on_image_with_empty_label_file(color_model):
    for name, lines in {"positive": ["0 0.5 0.5 0.5 0.5"], "negative": []}.items():
        save_image(create_color_image(), f"data/images/{name}.png")
        write_lines(f"data/labels/{name}.txt", *lines)
    expected = {"images": 2, "without_truth": 0, "corloc": 100, "false_positive_rate": 100, "ap50": 50}
    assert select_keys(wsoldeploy.evaluate("data", model=color_model), expected) == expected


def test_evaluate_scores_each_label_against_its_own_mask(color_model):
    blue_box = (96, 0, 128, 64)
    save_image(create_color_image(("red", RED_BOX), ((0, 0, 200), blue_box)), "data/1.png")
    save_image(Image.new("RGB", (128, 64)), "data/2.png")
    write_mask("data/m/red.png", RED_BOX, size=(128, 64))
    write_mask("data/m/blue.png", blue_box, size=(128, 64))
    table = write_lines("data/t.csv", "path,labels,mask", "1.png,red,m/red.png", "1.png,blue,m/blue.png", "2.png,,")
    metrics = wsoldeploy.evaluate(table, model=color_model)
    expected = {"negative_count": 1, "gt_known": 100, "class_corloc": 50, "pixel_dice": 100, "ap50": 50.495}
    assert select_keys(metrics, expected) == expected
    assert {name: row["ap50"] for name, row in metrics["per_class"].items()} == {"blue": 0, "red": 100}


def test_evaluate_rejects_boxes_outside_image(color_model):
    save_image(create_color_image(), "data/1.png")
    truth = write_coco_boxes("truth.json", {"1.png": [("red", (500, 0, 600, 50))]})
    with pytest.raises(wsoldeploy.InputError, match="boxes are outside its 128 x 64 pixels"):
        wsoldeploy.evaluate("data", truth=truth, model=color_model)


def test_evaluate_omits_zero_box_of_metadata(color_model):
    for name in ("1.png", "2.png"):
        save_image(create_color_image(), Path("data", name))
    write_metadata(Path("data/metadata"), {"1.png": (0, RED_BOX), "2.png": (0, (0, 0, 0, 0))})
    expected = {"images": 1, "without_truth": 1, "negative_count": 0}
    assert select_keys(wsoldeploy.evaluate("data", model=color_model), expected) == expected


def test_evaluate_gives_generic_box_the_class_of_its_image(color_model, caplog):
    save_image(create_color_image(), "data/red/1.png")
    save_image(create_color_image(), "data/blue/1.png")
    save_image(Image.new("RGB", (128, 64)), "data/red/2.png")
    boxes = {"red/1.png": [("bird", RED_BOX)], "blue/1.png": [("bird", RED_BOX)], "red/2.png": []}
    metrics = wsoldeploy.evaluate("data", truth=write_coco_boxes("truth.json", boxes), model=color_model)
    assert {name: row["class_corloc"] for name, row in metrics["per_class"].items()} == {"blue": 0, "red": 100}
    assert "has no object in 'red/2.png', although" in caplog.text


def test_evaluate_ranks_stored_boxes_by_score():
    save_image(create_color_image(), "data/images/1.png")
    write_lines("data/labels/1.txt", "0 0.5 0.5 0.5 0.5")
    write_lines("predictions/1.txt", "0 0.1 0.1 0.1 0.1 0.3", "0 0.5 0.5 0.5 0.5 0.8")
    assert wsoldeploy.evaluate("data", boxes="predictions")["corloc"] == 100
