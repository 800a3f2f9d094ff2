"""`evaluate` on whole slides: slide AUROC and FROC."""

import json
from pathlib import Path

import numpy as np
import pytest

import wsoldeploy
from tests.support.annotations import write_asap, write_coco_boxes, write_geojson
from tests.support.files import save_image, write_lines
from tests.support.histology import create_tissue_image, write_slide
from tests.support.models import write_stain_model

MPP, SIZE = 5, (256, 128)
LEFT_BOX, RIGHT_BOX = (16, 32, 80, 96), (160, 32, 224, 96)  # 320 microns per side
# The stain model's score is 1 minus the green channel.
GREEN_BY_BOX = {
    "tumor/a": {LEFT_BOX: 20, RIGHT_BOX: 100},
    "tumor/b": {LEFT_BOX: 60},
    "normal/c": {LEFT_BOX: 40, RIGHT_BOX: 80},
    "normal/d": {},
}
# Three lesions. By confidence: a, FP, b, FP, a. The slides rank a, c, b, d.
EXPECTED = {
    "slide_count": 4,
    "slide_auroc": 75,
    "lesion_count": 3,
    "froc": 94.444,
    "froc_sensitivities": {"0.25": 66.667, "0.5": 100, "1": 100, "2": 100, "4": 100, "8": 100},
}


def write_slides(green_by_box=GREEN_BY_BOX, mpp=MPP):
    for name, regions in green_by_box.items():
        image, path = create_tissue_image(size=SIZE), Path(f"slides/{name}.tif")
        for box, green in regions.items():
            image.paste((110, green, 150), box)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_slide(path, image, mpp, level_count=2)


def write_annotations(directory="slides/lesion_annotations"):
    write_asap(f"{directory}/a.xml", ("_0", LEFT_BOX), ("_1", RIGHT_BOX))
    write_geojson(f"{directory}/b.geojson", ("Tumor", LEFT_BOX), ("Stroma", RIGHT_BOX))


def select_slide_metrics(metrics):
    return {key: metrics[key] for key in EXPECTED if key in metrics}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It records no pixel size, so it does not rescale."""
    return write_stain_model(tmp_path_factory.mktemp("models") / "stain.onnx", mpp=None)


@pytest.mark.parametrize("directory", ["slides/lesion_annotations", "slides/tumor", "annotations", "other"])
def test_evaluate_reports_slide_auroc_and_froc(model, directory):
    write_slides()
    write_annotations(directory)
    metrics = wsoldeploy.evaluate("slides", model=model, truth=directory if directory == "other" else None)
    assert select_slide_metrics(metrics) == EXPECTED
    assert metrics.keys().isdisjoint(["auc", "image_auroc", "pxap", "dice", "pointing_game", "oracle"])


def test_evaluate_prints_froc_of_table(run_cli, model):
    write_slides()
    write_annotations()
    table = write_lines("slides/t.csv", "path,label", *(f"{name}.tif,{Path(name).parent}" for name in GREEN_BY_BOX))
    lines = run_cli("evaluate", table, "--model", model, expected_status=0).out.splitlines()
    expected = {"Slide AUROC 75.0", "FROC 94.4", "Lesion sensitivity 66.7" + " 100.0" * 5}
    assert expected <= {" ".join(line.split()) for line in lines}


@pytest.mark.parametrize("saved", ["overlays", "masks,maps"])
def test_evaluate_scores_stored_slides_like_their_model(run_cli, saved):
    write_slides(mpp=None)
    write_annotations()
    options = ("--model", write_stain_model("stain.onnx", MPP), "--mpp", MPP, "--save", saved, "--out", "out")
    run_cli("localize", "slides", *options, expected_status=0)
    output = run_cli("evaluate", "slides", "--boxes", "out", "--json", expected_status=0).out
    assert select_slide_metrics(json.loads(output)) == EXPECTED


def test_evaluate_excludes_unannotated_tumor_slide_from_froc(model, caplog):
    write_slides()
    write_asap("slides/tumor/a.xml", ("_0", LEFT_BOX), ("_1", RIGHT_BOX))
    metrics = wsoldeploy.evaluate("slides", model=model)
    assert [metrics[key] for key in ("images", "without_truth", "negative_count", "slide_auroc")] == [3, 1, 2, 75]
    assert list(metrics["froc_sensitivities"].values()) == [50, 50, 100, 100, 100, 100]
    assert "FROC excludes the positive slides without an annotation: 'tumor/b.tif'" in caplog.text


def test_evaluate_ranks_saturated_slides_with_labels_only(run_cli, model, caplog):
    write_slides({"tumor/a": {LEFT_BOX: 0, RIGHT_BOX: 0}, "normal/c": {LEFT_BOX: 0}})
    metrics = wsoldeploy.evaluate("slides", model=model)
    assert select_slide_metrics(metrics) == {"slide_count": 2, "slide_auroc": 100}
    assert metrics["top1_cls"] == 50
    assert "FROC is omitted: no lesion" in caplog.text
    run_cli("localize", "slides", "--model", model, "--save", "maps", "--out", "out", expected_status=0)
    assert wsoldeploy.evaluate("slides", boxes="out")["slide_auroc"] == 100
    assert wsoldeploy.evaluate("slides", maps="out")["slide_auroc"] == 100


def test_evaluate_ranks_stored_slides_without_regions(run_cli, model):
    write_slides({"tumor/a": {LEFT_BOX: 150}, "normal/c": {}})
    run_cli("localize", "slides", "--model", model, "--out", "out", expected_status=0)
    assert wsoldeploy.evaluate("slides", boxes="out")["slide_auroc"] == 100


@pytest.mark.parametrize(("mpp", "message"), [(None, "states no pixel size"), (353, "353 microns is implausible")])
def test_evaluate_needs_pixel_size_for_froc(model, caplog, mpp, message):
    write_slides(mpp=mpp)
    write_annotations()
    assert select_slide_metrics(wsoldeploy.evaluate("slides", model=model)) == {"slide_count": 4, "slide_auroc": 75}
    assert message in caplog.text
    assert select_slide_metrics(wsoldeploy.evaluate("slides", model=model, mpp=MPP)) == EXPECTED


def test_evaluate_omits_froc_without_polygons_or_regions(model, caplog):
    write_slides({"tumor/a": {LEFT_BOX: 20}, "normal/c": {}})
    truth = write_coco_boxes("truth.json", {"a.tif": [("tumor", LEFT_BOX)]})
    assert "froc" not in wsoldeploy.evaluate("slides", model=model, truth=truth)
    assert "boxes or masks instead of polygons" in caplog.text
    Path("maps").mkdir()
    for name in "ac":
        np.save(f"maps/{name}.npy", np.eye(4))
    assert "froc" not in wsoldeploy.evaluate("slides", maps="maps", truth=write_asap("a.xml", ("_0", LEFT_BOX)))
    assert "without scored regions" in caplog.text


def test_evaluate_rejects_mpp_for_stored_tiles():
    save_image(create_tissue_image(), "tiles/a.png")
    with pytest.raises(wsoldeploy.InputError, match="`mpp` requires `model`, or a dataset of whole slides"):
        wsoldeploy.evaluate("tiles", boxes="out", mpp=MPP)
