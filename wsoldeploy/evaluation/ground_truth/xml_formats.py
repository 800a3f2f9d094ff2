"""Readers of XML annotations: PASCAL VOC, CVAT for images, and ASAP."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from wsoldeploy.data.text_files import normalize_image_id
from wsoldeploy.evaluation.ground_truth import shapes
from wsoldeploy.evaluation.ground_truth.outlines import Outline, merge_outlines
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, convert_parse_errors

_ASAP_AREA_TYPES = ("Polygon", "Rectangle", "Spline")
_ASAP_UNNAMED_GROUPS = ("None", "_0", "_1")  # ASAP's default, and the tumor groups of CAMELYON16


def read_xml_file(path: Path) -> GroundTruth | dict[str, GroundTruth]:
    """Return the annotation of one image, or for CVAT the annotations by image name."""
    with convert_parse_errors(f"{path} is not a VOC, CVAT or ASAP annotation"):
        try:
            root = ElementTree.parse(path).getroot()
        except LookupError as error:  # the declaration names an unknown encoding
            raise ValueError(error) from error
        match root.tag.rpartition("}")[2]:
            case "annotation":
                return _parse_voc(root)
            case "annotations":
                return _parse_cvat(root)
            case "ASAP_Annotations":
                return merge_outlines(map(_parse_asap_annotation, root.iterfind("Annotations/Annotation")), path)
            case tag:
                raise ValueError(f"its root element is <{tag}>")


def _parse_voc(root: Element) -> GroundTruth:
    """Difficult and truncated objects are included, as in LOST's evaluation."""
    size = [float(root.findtext(f"{{*}}size/{{*}}{tag}", "").strip() or 0) for tag in ("width", "height")]
    entry = GroundTruth(image_size=size)
    for node in root.findall("{*}object"):
        tags = ("xmin", "ymin", "xmax", "ymax")
        x0, y0, x1, y1 = (float(node.findtext(f"{{*}}bndbox/{{*}}{tag}", f"no {tag}")) for tag in tags)
        label, score = node.findtext("{*}name"), float(node.findtext("{*}score") or 1)
        xyxy = (x0 - 1, y0 - 1, x1, y1)  # VOC coordinates are 1-based
        if degrees := float(node.findtext("attributes/attribute[name='rotation']/value") or 0):  # from CVAT
            entry.add_shape(shapes.create_rectangle(xyxy, degrees), label, score)
        elif vertices := [float(vertex.text or "") for vertex in node.iterfind("polygon/*") if _is_coordinate(vertex)]:
            entry.add_box(GroundTruthBox(xyxy, label, score, [shapes.create_polygon(vertices)]))  # from Roboflow
        else:
            entry.add_box(GroundTruthBox(xyxy, label, score))
    return entry


def _is_coordinate(node: Element) -> bool:
    return bool(re.fullmatch(r"[xy]\d+", node.tag))


def _parse_cvat(root: Element) -> dict[str, GroundTruth]:
    if root.find("track") is not None:
        raise ValueError("it has video tracks: export it as CVAT for images")
    entries: dict[str, GroundTruth] = {}
    for image in root.iterfind("image"):
        entry = GroundTruth(image_size=_read_numbers(image, "width", "height"))
        entry = entries.setdefault(normalize_image_id(image.get("name", "")), entry)
        for node in image:
            degrees = float(node.get("rotation", 0))
            if node.tag == "box" and not degrees:
                entry.add_box(GroundTruthBox(_read_numbers(node, "xtl", "ytl", "xbr", "ybr"), node.get("label")))
            elif node.tag != "tag":  # a tag is an image-level label
                entry.add_shape(_parse_cvat_shape(node, degrees), node.get("label"))
    return entries


def _parse_cvat_shape(node: Element, degrees: float) -> shapes.Shape:
    match node.tag:
        case "box":
            return shapes.create_rectangle(_read_numbers(node, "xtl", "ytl", "xbr", "ybr"), degrees)
        case "ellipse":
            return shapes.create_ellipse(_read_numbers(node, "cx", "cy"), _read_numbers(node, "rx", "ry"), degrees)
        case "polygon":
            return shapes.create_polygon(list(map(float, re.split("[,;]", node.get("points", "")))))
        case "mask":
            left, top, width, height = map(int, _read_numbers(node, "left", "top", "width", "height"))
            run_lengths = list(map(int, node.get("rle", "").split(",")))
            return shapes.create_run_length_shape(run_lengths, (left, top, width, height), "C")
    raise ValueError(f"<{node.tag}> has no area: use boxes, polygons, ellipses or masks")


def _parse_asap_annotation(node: Element) -> Outline:
    group = node.get("PartOfGroup", "None")
    label = None if group in _ASAP_UNNAMED_GROUPS else group
    if node.get("Type", "Polygon") not in _ASAP_AREA_TYPES:
        return Outline([], label)
    coordinates = sorted(node.iterfind("Coordinates/Coordinate"), key=lambda point: int(point.get("Order", 0)))
    # ASAP writes numbers with the decimal separator of the user's locale.
    points = [[float(point.get(axis, f"no {axis}").replace(",", ".")) for axis in "XY"] for point in coordinates]
    return Outline([shapes.create_polygon(points)] if points else [], label)


def _read_numbers(node: Element, *attributes: str) -> list[float]:
    return [float(node.get(attribute, f"no {attribute}")) for attribute in attributes]
