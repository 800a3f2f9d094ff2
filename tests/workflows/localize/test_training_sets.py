"""The datasets that `localize` writes, read with other libraries."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from tests.support.files import read_results, save_image, write_lines
from tests.support.images import RED_BOX, create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model
from tests.support.output_directories import LEFT_BOX, OUTPUT, RED_LABEL, RIGHT_BOX, write_input, write_inputs

YOLO = OUTPUT / "yolo"
SDK_SCRIPT = """
import json, sys
from label_studio_sdk.label_interface import LabelInterface
interface = LabelInterface(open(sys.argv[1] + "/config.xml").read())
interface.validate()
tasks = json.load(open(sys.argv[1] + "/tasks.json"))
print(json.dumps([interface.validate_prediction(task["predictions"][0]) for task in tasks]))
"""


def read_yolo_dataset():
    """Return each split's label lines by image name, found by Ultralytics' rules."""
    config, dataset = yaml.safe_load((YOLO / "data.yaml").read_text()), {}
    for split in config.keys() - {"names"}:
        dataset[split] = {}
        for line in (YOLO / config[split]).read_text().splitlines():
            image_path = f"{YOLO}/{line.removeprefix('./')}"
            assert cv2.imread(image_path) is not None
            label_path = Path("/labels/".join(image_path.rsplit("/images/", 1))).with_suffix(".txt")
            rows = map(str.split, label_path.read_text().splitlines())
            dataset[split][line.removeprefix("./images/")] = [(config["names"][int(row[0])], *row[1:]) for row in rows]
    return dataset


def read_yolo_classes():
    splits = read_yolo_dataset().values()
    return {name: [row[0] for row in rows] for split in splits for name, rows in split.items()}


def write_two_colors(path):
    """Red is the top-1 class."""
    return save_image(create_color_image(("red", LEFT_BOX), ((0, 200, 0), RIGHT_BOX)), Path("in", path))


def read_tasks():
    return json.loads((OUTPUT / "label-studio/tasks.json").read_text())


@pytest.mark.slow
def test_supervision_loads_yolo_dataset(run_localize):
    import supervision

    write_input("a.png")
    write_input("a.bmp", LEFT_BOX)
    write_input("empty.jpg", (0, 0, 0, 0))
    run_localize("--format", "yolo")
    dataset = supervision.DetectionDataset.from_yolo(*(str(YOLO / name) for name in ("images", "labels", "data.yaml")))
    assert dataset.classes == ["red", "green", "blue"]
    assert {Path(path).name: (image.shape, boxes.xyxy.tolist()) for path, image, boxes in dataset} == {
        "a.png.png": ((64, 128, 3), [list(RED_BOX)]),
        "a.bmp.bmp": ((64, 128, 3), [list(LEFT_BOX)]),
        "empty.jpg": ((64, 128, 3), []),
    }


def test_yolo_split_is_disjoint_and_stable(run_localize):
    write_inputs(40)
    assert " val in out/yolo/data.yaml" in run_localize("--format", "yolo").out
    first = read_yolo_dataset()
    assert sorted([*first["train"], *first["val"]]) == sorted(record["path"] for record in read_results(OUTPUT))
    assert 4 <= len(first["val"]) <= 12
    for index in range(20):
        write_input(f"0/new{index}.png")
    run_localize()
    assert all(read_yolo_dataset()[split].keys() > first[split].keys() for split in first)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_yolo_splits_of_few_images_are_not_empty(run_localize, count):
    write_inputs(count)
    run_localize("--format", "yolo")
    train, val = (set(read_yolo_dataset()[split]) for split in ("train", "val"))
    assert train
    assert val
    assert len(train | val) == count
    assert train.isdisjoint(val) or count == 1


def test_yolo_keeps_input_splits_and_ignores_test_labels(run_localize):
    for split in ("train", "valid", "test"):
        for name in ("red", "green"):
            write_two_colors(f"{split}/{name}/a.png")
    run_localize("--format", "yolo")
    classes = {split: [rows[0][0] for rows in images.values()] for split, images in read_yolo_dataset().items()}
    assert classes == {"train": ["green", "red"], "val": ["green", "red"], "test": ["red", "red"]}


def test_yolo_keeps_groups_together(run_localize):
    rows = [f"{write_input(f'{index}.png').name},red,patient{index % 4}" for index in range(24)]
    write_lines("in/labels.csv", "path,label,patient", *rows)
    run_localize("--format", "yolo")
    train, val = ({int(name[:-4]) % 4 for name in read_yolo_dataset()[split]} for split in ("train", "val"))
    assert train ^ val == {0, 1, 2, 3}
    assert train
    assert val


def test_known_label_chooses_class_but_not_results(run_localize):
    for name in ("red/a.png", "green/a.png", "none/a.png", "blue/a.png"):
        write_two_colors(name)
    out = run_localize("--format", "yolo,label-studio").out
    assert "chose the classes to box in 4 images" in out
    assert "1 in no split" in out
    assert read_yolo_classes() == {"red/a.png": ["red"], "green/a.png": ["green"], "none/a.png": []}
    assert (YOLO / "labels/green/a.txt").read_text() == "1 0.750000 0.500000 0.500000 1.000000\n"
    assert (YOLO / "labels/blue/a.txt").read_text() == ""
    assert {record["label"] for record in read_results(OUTPUT)} == {"red"}
    assert read_tasks()[-1]["data"]["input_path"] == "in/red/a.png"
    assert run_localize().processed_names == []
    for options in (["--no-labels"], []):  # the option persists
        run_localize(*options)
        assert list(read_yolo_classes().values()) == [["red"]] * 4


def test_table_labels_choose_each_class(run_localize):
    write_two_colors("a.png")
    write_two_colors("b.png")
    write_lines("in/labels.csv", "path,labels", "a.png,red;green", "b.png,")
    run_localize("--format", "yolo")
    assert read_yolo_classes() == {"a.png": ["red", "green"], "b.png": []}


def test_directories_that_are_not_classes_are_ignored(run_localize):
    for name in ("1/a.png", "2/a.png", "green/a.png"):
        write_two_colors(name)
    run_localize("--format", "yolo")
    assert list(read_yolo_classes().values()) == [["red"]] * 3


def test_labels_name_boxes_of_class_agnostic_model_on_request(run_localize):
    graph = COLOR_GRAPH.replace("[N, 3] scores", "[N, 1] scores").replace(
        "channels = Transpose<perm = [0, 3, 1, 2]>(scaled)",
        "colors = Transpose<perm = [0, 3, 1, 2]>(scaled)\nchannels = ReduceMax(colors, channel_axis)",
    )
    model = write_color_model("any.onnx", graph, classes=[])
    for name in ("cat/a.png", "yes/a.png", "empty/a.png"):
        write_input(name)
    assert "pass --labels to name the boxes 'cat', 'yes'" in run_localize("--format", "yolo", model=model).out
    assert list(read_yolo_classes().values()) == [["object"]] * 3
    assert run_localize("--format", "yolo", "--labels", model=model).processed_names == []
    assert read_yolo_classes() == {"cat/a.png": ["cat"], "yes/a.png": ["yes"], "empty/a.png": []}


def test_labels_option_requires_labels(run_localize):
    write_input("a.png")
    assert "the input has none" in run_localize("--format", "yolo", "--labels", expected_status=2).err
    assert not OUTPUT.exists()


def test_yolo_labels_are_found_below_directory_named_images(run_localize):
    write_input("train/images/a.png")
    run_localize("--format", "yolo")
    assert read_yolo_classes() == {"train/images/a.png": ["red"]}
    assert (YOLO / "labels/train/images/a.txt").read_text() == RED_LABEL


def test_dataset_links_plain_images_and_converts_others(run_localize):
    image, exif = create_color_image(), Image.Exif()
    write_input("plain.jpg")
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("in/rotated.jpg", exif=exif)
    image.save("in/other.tif")
    cv2.imwrite("in/deep.png", np.asarray(image, np.uint16)[..., ::-1] * 16)
    Path("in/trailer.jpg").write_bytes(Path("in/plain.jpg").read_bytes() + b"motion photo")
    run_localize("--format", "yolo")
    paths = sorted((YOLO / "images").iterdir())
    assert [path.name for path in paths] == ["deep.png", "other.png", "plain.jpg", "rotated.jpg", "trailer.jpg"]
    assert [path.name for path in paths if path.is_symlink()] == ["plain.jpg"]
    assert all(np.abs(np.asarray(Image.open(path), float) - np.asarray(image)).mean() < 4 for path in paths)
    create_color_image(("red", LEFT_BOX)).save("in/other.tif")
    image.transpose(Image.Transpose.ROTATE_90).save("in/plain.jpg", exif=exif)
    input_content = Path("in/plain.jpg").read_bytes()
    assert run_localize().reported_names == []
    assert Image.open(YOLO / "images/other.png").getpixel((0, 20)) == (255, 0, 0)
    assert Image.open(YOLO / "images/plain.jpg").size == image.size
    assert Path("in/plain.jpg").read_bytes() == input_content


def test_dataset_copies_images_without_link_support(run_localize, monkeypatch):
    def deny_link(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", deny_link)
    path = write_input("a.png")
    run_localize("--format", "yolo")
    assert not (YOLO / "images/a.png").is_symlink()
    assert (YOLO / "images/a.png").read_bytes() == path.read_bytes()


def test_dataset_writes_nothing_through_linked_directory(run_localize):
    write_input("a.tif")
    run_localize()
    YOLO.mkdir()
    (YOLO / "images").symlink_to("../../in")
    assert "images is a link" in run_localize("--format", "yolo").err
    assert [path.name for path in Path("in").iterdir()] == ["a.tif"]


def test_coco_polygons_reproduce_masks_with_holes(run_localize):
    save_image(create_color_image(("red", (16, 8, 112, 56)), ("black", (48, 24, 80, 40))), "in/a.png")
    run_localize("--format", "coco")
    assert "segmentation" not in (OUTPUT / "coco.json").read_text()
    run_localize("--save", "masks")
    dataset, expected = COCO(OUTPUT / "coco.json"), np.asarray(Image.open(OUTPUT / "masks/a.png.png")) > 0
    actual = dataset.annToMask(dataset.anns[1]) > 0
    assert not actual[28:36, 52:76].any()
    assert (actual & expected).sum() / (actual | expected).sum() > 0.93
    assert dataset.anns[1]["area"] == pytest.approx(expected.sum(), rel=0.05)


def test_label_studio_lists_least_certain_first(run_localize):
    write_input("a sure #1.png")
    save_image(create_color_image(((160, 0, 0), RED_BOX)), "in/b faint.png")
    save_image(create_color_image(((110, 0, 0), (0, 0, 128, 64)), ("red", RED_BOX)), "in/c diffuse.png")
    run_localize("--format", "label-studio")
    tasks = read_tasks()
    assert [task["data"]["input_path"] for task in tasks] == ["in/b faint.png", "in/c diffuse.png", "in/a sure #1.png"]
    assert tasks[2]["data"]["image"] == "/data/local-files/?d=images/a%20sure%20%231.png"
    assert (OUTPUT / "label-studio/images/a sure #1.png").is_file()
    (region,) = tasks[2]["predictions"][0]["result"]
    assert region["value"] == {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0, "rectanglelabels": ["red"]}


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("options", [(), ("--save", "masks")], ids=["boxes", "polygons"])
def test_label_studio_sdk_accepts_config_and_predictions(run_localize, options):
    """The SDK has its own environment, since it installs another build of OpenCV."""
    model = write_color_model("model.onnx", classes=['<"red" & é>', "green", "blue"])
    write_input("a.png", LEFT_BOX, RIGHT_BOX)
    write_input("b.png", (0, 0, 0, 0))
    run_localize("--format", "label-studio", *options, model=model)
    tasks = read_tasks()
    invalid_task = read_tasks()[1]
    invalid_task["predictions"][0]["result"][0]["from_name"] = "other"
    (OUTPUT / "label-studio/tasks.json").write_text(json.dumps([*tasks, invalid_task]))
    command = [
        "-m",
        "uv",
        "run",
        "--no-project",
        "--isolated",
        "--with",
        "label-studio-sdk",
        "python",
        "-c",
        SDK_SCRIPT,
    ]
    process = subprocess.run([sys.executable, *command, OUTPUT / "label-studio"], capture_output=True, text=True)
    assert process.stdout.strip() == "[true, true, false]", process.stderr
