"""Writers of polygon annotations for slide viewers: GeoJSON for QuPath, and ASAP's XML."""

import json
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement

from PIL import ImageColor

from wsoldeploy.outputs.xml_encoding import serialize_xml
from wsoldeploy.vision.results import Result

_HOLE_COLOR = "#999999"


def render_geojson(result: Result) -> Iterator[tuple[str, bytes]]:
    features = []
    for box, (shell, holes) in zip(result.boxes, result.outlines, strict=True):
        # QuPath's origin is the corner of the scanned area, if the slide defines one.
        rings = [(ring - result.decoded_image.origin).round(3).tolist() for ring in (shell, *holes)]
        properties = {
            "objectType": "annotation",
            "classification": {"name": box.label, "color": ImageColor.getrgb(result.get_label_color(box.label))},
            "measurements": {"score": box.score},
        }
        geometry = {"type": "Polygon", "coordinates": rings}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    yield ".geojson", (json.dumps({"type": "FeatureCollection", "features": features}) + "\n").encode()


def render_asap(result: Result) -> Iterator[tuple[str, bytes]]:
    """Write one group per class. ASAP has no holes, so they are polygons in a separate group."""
    root, colors_by_group = Element("ASAP_Annotations"), {}
    annotations, groups = SubElement(root, "Annotations"), SubElement(root, "AnnotationGroups")
    for rank, (box, (shell, holes)) in enumerate(zip(result.boxes, result.outlines, strict=True), start=1):
        rings = [(f"Region {rank}", box.label, result.get_label_color(box.label), shell)]
        for hole_rank, hole in enumerate(holes, start=1):
            rings.append((f"Region {rank}, hole {hole_rank}", f"{box.label} holes", _HOLE_COLOR, hole))
        for name, group, color, ring in rings:
            colors_by_group[group] = color
            annotation = SubElement(
                annotations, "Annotation", Name=name, Type="Polygon", PartOfGroup=group, Color=color
            )
            coordinates = SubElement(annotation, "Coordinates")
            for index, (x, y) in enumerate(ring[:-1].round(3).tolist()):
                SubElement(coordinates, "Coordinate", Order=str(index), X=str(x), Y=str(y))
    for group, color in colors_by_group.items():
        SubElement(SubElement(groups, "Group", Name=group, PartOfGroup="None", Color=color), "Attributes")
    yield ".xml", serialize_xml(root)
