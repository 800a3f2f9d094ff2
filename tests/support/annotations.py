"""Writing small annotation files, and reading them for an image of 128 x 64 pixels."""

import json
from pathlib import Path

import numpy as np

from tests.support.files import write_lines
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.masks import rasterize_ground_truth

IMAGE_SIZE = (128, 64)
SAMPLES = [Sample(image_id, Path("photos", image_id)) for image_id in ("a/1.png", "b/1.png")]


def load_entry(path):
    return load_ground_truth(Path(path), SAMPLES)["a/1.png"]


def load_boxes(path, image_size=IMAGE_SIZE):
    return [(np.round(box.xyxy, 6).tolist(), box.label) for box in load_entry(path).scale_boxes(image_size)]


def load_mask(path):
    return rasterize_ground_truth(load_entry(path), IMAGE_SIZE).grid.foreground


def create_mask(*boxes, holes=()):
    mask = np.zeros(IMAGE_SIZE[::-1], bool)
    for value, group in ((True, boxes), (False, holes)):
        for x0, y0, x1, y1 in group:
            mask[y0:y1, x0:x1] = value
    return mask


def create_ring(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]


def write_asap(path, *groups_and_boxes):
    """Write each pair of a group and a box as a polygon."""
    lines = []
    for group, box in groups_and_boxes:
        points = (f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(create_ring(*box)[:-1]))
        lines += [
            f'<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>',
            *points,
            "</Coordinates></Annotation>",
        ]
    return write_lines(path, "<ASAP_Annotations><Annotations>", *lines, "</Annotations></ASAP_Annotations>")


def write_geojson(path, *classes_and_boxes):
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [create_ring(*box)]},
            "properties": {"classification": name},
        }
        for name, box in classes_and_boxes
    ]
    return write_json(path, {"type": "FeatureCollection", "features": features})


def write_json(path, document):
    return write_lines(path, json.dumps(document))


def write_coco_boxes(path, boxes_by_name):
    """`boxes_by_name` maps a file name to pairs of a class and a box."""
    classes = sorted({label for boxes in boxes_by_name.values() for label, _ in boxes})
    annotations = [
        {"image_id": name, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for name, boxes in boxes_by_name.items()
        for label, (x0, y0, x1, y1) in boxes
    ]
    images = [{"id": name, "file_name": name} for name in boxes_by_name]
    categories = [{"id": label, "name": label} for label in classes]
    return write_json(path, {"images": images, "annotations": annotations, "categories": categories})
