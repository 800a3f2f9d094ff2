from pathlib import Path

import pytest
from PIL import Image

from tests.support.annotations import write_coco_boxes
from tests.support.files import save_image, write_lines
from wsoldeploy import InputError
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import Split
from wsoldeploy.evaluation.ground_truth.discovery import find_ground_truth

VOC_BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>1</xmax><ymax>1</ymax></bndbox>"
CONTENTS = {".xml": f"<annotation><object>{VOC_BOX}</object></annotation>", ".txt": "0 0.5 0.5 1 1"}


def find_entry(data, image_directory):
    path = save_image(Image.new("RGB", (4, 4), "red"), Path(image_directory, "1.jpg"))
    return find_ground_truth(Path(data), Split([Sample("1.jpg", path)]))["1.jpg"]


@pytest.mark.parametrize(
    ("data", "image_directory", "annotation_path"),
    [
        ("d/test", "d/test", "d/metadata/test/localization.txt"),
        ("d/images", "d/images", "d/labels/1.txt"),
        ("d/images/val", "d/images/val", "d/labels/val/1.txt"),
        ("d/JPEGImages", "d/JPEGImages", "d/Annotations/1.xml"),
        ("d", "d/images", "d/annotations/1.xml"),
        ("d", "d", "d/1.xml"),
        ("d", "d/test/crack", "d/test.json"),
        ("d/test", "d/test", "d/test.json"),
        ("d", "d/val2017", "d/annotations/instances_val2017.json"),
        ("d", "d/valid", "d/valid/_annotations.coco.json"),
        ("d/images", "d/images", "d/result.json"),
    ],
)
def test_find_ground_truth_reads_file_near_images(data, image_directory, annotation_path):
    path = Path(annotation_path)
    if path.suffix == ".json":
        write_coco_boxes(path, {"1.jpg": [("cat", (0, 0, 1, 1))]})
    else:
        write_lines(path, "1.jpg,0,0,1,1" if path.stem == "localization" else CONTENTS[path.suffix])
    assert [list(box.xyxy) for box in find_entry(data, image_directory).boxes] == [[0, 0, 1, 1]]


def test_find_ground_truth_combines_boxes_and_masks():
    write_coco_boxes("d/test.json", {"1.jpg": [("cat", (0, 0, 1, 1))]})
    mask_path = save_image(Image.new("1", (4, 4)), "d/masks/1.png")
    entry = find_entry("d", "d/test")
    assert [box.label for box in entry.boxes] == ["cat"]
    assert entry.mask_paths == [mask_path.absolute()]


def test_find_ground_truth_ignores_other_split_and_predictions():
    for name in ("d/train.json", "d/out/coco.json"):
        write_coco_boxes(name, {"1.jpg": [("cat", (0, 0, 1, 1))]})
    with pytest.raises(InputError, match="contains no ground-truth boxes or masks"):
        find_entry("d", "d/test")
