"""Reading `train --corrections`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.files import save_image, write_lines
from tests.support.images import RED_BOX, create_color_image
from tests.support.processes import run_python
from wsoldeploy import InputError
from wsoldeploy.data.dataset import load_training_dataset
from wsoldeploy.training.splitting import limit_samples_per_class
from wsoldeploy.workflows.corrections import load_corrections

NORMALIZED_BOX = (0.25, 0.25, 0.75, 0.75)


@pytest.fixture(autouse=True)
def write_dataset():
    for index, name in enumerate(f"{split}/{label}" for split in ("train", "test") for label in ("red", "green", "ok")):
        for stem in (name.replace("/", "-"), "both"):
            image = create_color_image(("red", RED_BOX), ((0, 0, 9 + index), (0, 0, len(stem), 1)))
            save_image(image, f"data/{name}/{stem}.png")


def write_coco(annotations, path="fixes.json"):
    """`annotations` maps each file name to its (label, xywh) pairs."""
    labels = sorted({label for pairs in annotations.values() for label, _ in pairs})
    dataset = {
        "images": [{"id": name, "file_name": name, "width": 128, "height": 64} for name in annotations],
        "categories": [{"id": label, "name": label} for label in labels],
        "annotations": [
            {"image_id": name, "category_id": label, "bbox": box}
            for name, pairs in annotations.items()
            for label, box in pairs
        ],
    }
    return write_lines(path, json.dumps(dataset))


def read_corrections(path, background_class="ok"):
    """Return each corrected image's labels and objects."""
    dataset, corrections = load_corrections(Path(path), load_training_dataset("data"), background_class)
    samples = [sample for sample in dataset.load_split(["train", "all"]).samples if sample.is_corrected]
    assert len(samples) == len(corrections)
    return {sample.path.stem: (sample.labels, corrections[sample.path].objects) for sample in samples}


@pytest.fixture
def localize_training_images(run_cli, color_model):
    def run_command(*options):
        run_cli("localize", "data/train", "--model", color_model, "--out", "out", *options, expected_status=0)

    return run_command


def test_coco_box_is_normalized_and_marks_only_its_image():
    actual = read_corrections(write_coco({"train-red.png": [("Red", [32, 16, 64, 32])]}))
    assert actual == {"train-red": (("red",), [("red", NORMALIZED_BOX, None)])}


@pytest.mark.parametrize(
    ("name", "content"),
    [("yolo/labels/red/both.txt", "0 0.5 0.5 0.5 0.5"), ("voc/red/both.xml", None)],
    ids=["yolo", "voc"],
)
def test_only_edited_files_of_localize_are_corrections(localize_training_images, name, content):
    localize_training_images("--format", "yolo,voc")
    path, directory = Path("out", name), Path("out", name.partition("/")[0])
    with pytest.raises(InputError, match="none of them was edited"):
        read_corrections(directory)
    path.write_text(content or path.read_text().replace("Unspecified", "Left"))
    assert read_corrections(directory) == {"both": (("red",), [("red", NORMALIZED_BOX, None)])}


def test_copied_label_file_is_a_correction():
    write_lines("fixes/train-green.txt", "0 0.5 0.5 0.5 0.5")
    write_lines("fixes/classes.txt", "object")
    assert read_corrections("fixes") == {"train-green": (("green",), [("green", NORMALIZED_BOX, None)])}


def test_label_studio_round_trip_takes_only_submitted_tasks(localize_training_images):
    localize_training_images("--format", "label-studio", "--save", "masks")
    shutil.copy("out/label-studio/tasks.json", "export.json")
    with pytest.raises(InputError, match="has only predictions"):
        read_corrections("export.json")
    tasks = json.loads(Path("export.json").read_text())
    task = next(task for task in tasks if task["data"]["input_path"] == "train/red/both.png")
    task["annotations"] = [{"result": task["predictions"][0]["result"]}]
    ((labels, (item,)),) = read_corrections(write_lines("export.json", json.dumps(tasks))).values()
    assert (labels, item.box) == (("red",), pytest.approx(NORMALIZED_BOX, abs=0.01))
    assert item.mask.mean() == pytest.approx(0.25, abs=0.02)


def test_mask_file_is_a_correction():
    mask = np.zeros((64, 128), np.uint8)
    mask[16:48, 32:40] = mask[40:48, 32:96] = 255
    save_image(Image.fromarray(mask), "fixes/train-red.png")
    ((_, (item,)),) = read_corrections("fixes").values()
    assert item.box == NORMALIZED_BOX
    assert np.array_equal(item.mask, mask > 0)


@pytest.mark.parametrize(
    ("name", "box_labels", "expected"),
    [
        ("train-red", [], ("ok",)),
        ("train-red", ["ok"], ("ok",)),
        ("train-red", ["green"], ("green",)),
        ("train-red", ["green", "red"], ("red",)),
        ("train-red", ["defect"], ("red",)),
        ("train-ok", ["green"], ("green",)),
    ],
)
def test_correction_decides_image_label(name, box_labels, expected):
    path = write_coco({f"{name}.png": [(label, [0, 0, 9, 9]) for label in box_labels]})
    assert read_corrections(path)[name][0] == expected


def test_correction_sets_all_labels_of_multi_label_image():
    shutil.rmtree("data/test")
    write_lines("data/labels.csv", "path,labels", "train/red/train-red.png,a;b", "train/ok/train-ok.png,c")
    path = write_coco({"train-red.png": [("a", [0, 0, 9, 9]), ("c", [0, 0, 20, 20])]})
    assert read_corrections(path, None)["train-red"][0] == ("c", "a")


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ({"train-red.png": [], "test-red.png": []}, "1 test images, which must not inform training: .*test-red.png"),
        ({"train-red.png": [], "other.png": []}, "not in `data`: 'other.png'"),
        ({"other.png": []}, "annotates other images"),
        ({"red/both.png": []}, "matches test/red/both.png and train/red/both.png"),
        ({"train-ok.png": [("defect", [0, 0, 9, 9])]}, "whose class is unknown"),
        ({"train-red.png": [("red", [200, 0, 9, 9])]}, "no area within the image"),
        ({}, "no box or mask"),
    ],
)
def test_invalid_corrections_are_refused(annotations, message):
    with pytest.raises(InputError, match=message):
        read_corrections(write_coco(annotations))


def test_file_named_after_split_resolves_equal_names():
    assert list(read_corrections(write_coco({"red/both.png": []}, "train.json"))) == ["both"]
    with pytest.raises(InputError, match="1 test images"):
        read_corrections(write_coco({"red/both.png": []}, "test.json"))


def test_copy_of_test_image_is_reported(caplog):
    shutil.copy("data/test/red/test-red.png", "data/train/red/copy.png")
    read_corrections(write_coco({"copy.png": []}))
    assert "copies of test images" in caplog.text


def test_limit_per_class_keeps_corrected_image():
    path = write_coco({"train-red.png": [("red", [0, 0, 9, 9])]})
    samples = load_corrections(path, load_training_dataset("data"), "ok")[0].load_split(["train"]).samples
    for seed in range(8):
        assert any(sample.is_corrected for sample in limit_samples_per_class(samples, 1, seed))


def test_train_command_refuses_test_images_before_any_write(run_cli):
    result = run_cli(
        "train", "data", "--out", "run", "--corrections", write_coco({"test-red.png": []}), expected_status=2
    )
    assert "--corrections has 1 test images" in result.err
    assert not Path("run").exists()


@pytest.mark.slow
def test_train_imports_no_annotation_reader_without_corrections():
    script = """
import sys, wsoldeploy
try:
    wsoldeploy.train("data", "run", corrections=sys.argv[1] or None, trials=0)
except wsoldeploy.InputError as error:
    print(error.parameter, any(".ground_truth" in name for name in sys.modules))
"""
    assert run_python("-c", script, "").stdout == "trials False\n"
    assert run_python("-c", script, write_coco({"train-red.png": []})).stdout == "trials True\n"
