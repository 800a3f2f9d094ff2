"""Regions as slide viewers store them: QuPath's GeoJSON, and the exclusion groups that it shares with ASAP."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter

from wsoldeploy.data.preset_selection import find_background_class
from wsoldeploy.evaluation.ground_truth.shapes import PolygonShape, create_polygon
from wsoldeploy.evaluation.ground_truth.types import GroundTruth

logger = logging.getLogger(__name__)

_EXCLUSION_PATTERN = re.compile(r"_2|exclu(sions?|ded?)|holes?|.* holes", re.IGNORECASE)  # _2 is from CAMELYON16
_IGNORED_CLASS, _BOUNDARY_CLASS = "Ignore*", "Region*"  # built into QuPath
_POLYGONS_ADAPTER = TypeAdapter(list[list[list[list[float]]]])


class Outline(NamedTuple):
    polygons: Sequence[PolygonShape]  # empty for a point or a line
    label: str | None
    score: float = 1.0


class _Classification(BaseModel):
    name: str | None = None
    names: list[str] = []  # of a derived class, such as "Tumor: Positive"


class _Properties(BaseModel):
    classification: _Classification | str | None = None
    objectType: str = "annotation"  # noqa: N815
    object_type: str = "annotation"  # before QuPath 0.4
    measurements: Any = None


class _Node(BaseModel):
    """A GeoJSON object of any type."""

    type: str
    features: list[_Node] = []
    geometry: _Node | None = None
    geometries: list[_Node] = []
    coordinates: Any = None
    properties: _Properties | None = None


def parse_geojson(document: Any, path: Path) -> GroundTruth:
    """Detections, such as cells, are read only from a file without annotations."""
    nodes = TypeAdapter(list[_Node]).validate_python(document if isinstance(document, list) else [document])
    features = [
        feature for node in nodes for feature in (node.features if node.type == "FeatureCollection" else [node])
    ]
    pairs = [(feature, feature.properties or _Properties()) for feature in features]
    annotations = [pair for pair in pairs if pair[1].objectType == pair[1].object_type == "annotation"]
    entry = merge_outlines((_parse_feature(*pair) for pair in annotations or pairs), path)
    entry.is_scan_relative = True
    return entry


def merge_outlines(outlines: Iterable[Outline], path: Path) -> GroundTruth:
    """Subtract the exclusions. A polygon within an exclusion is an island, and is kept."""
    import shapely  # slow to import

    entry, regions, exclusions, all_outlines = GroundTruth(is_outline_format=True), [], [], list(outlines)
    for outline in all_outlines:
        if outline.label == _IGNORED_CLASS:
            entry.ignored_shapes += outline.polygons
        elif outline.label != _BOUNDARY_CLASS:
            geometries = [polygon.create_geometry() for polygon in outline.polygons]
            if _is_exclusion(outline.label):
                exclusions += geometries
            else:
                regions += [(geometry, outline) for geometry in geometries]
    tree = shapely.STRtree(exclusions)
    for geometry, outline in regions:
        overlapping = [exclusions[index] for index in tree.query(geometry) if not exclusions[index].covers(geometry)]
        remainder = geometry.difference(shapely.union_all(overlapping)) if overlapping else geometry
        for part in filter(shapely.area, shapely.get_parts(remainder)):
            rings = map(shapely.get_coordinates, shapely.get_rings(part))
            entry.add_shape(create_polygon(*rings), outline.label, outline.score)
    if skipped_count := sum(not outline.polygons for outline in all_outlines):
        if skipped_count == len(all_outlines):
            raise ValueError("it has only points or lines, which have no area")
        logger.warning("%s has %d points or lines, which have no area and are not scored.", path, skipped_count)
    return entry


def _is_exclusion(label: str | None) -> bool:
    return bool(
        label and (_EXCLUSION_PATTERN.fullmatch(label) or find_background_class([label], None, is_histology=True))
    )


def _parse_feature(feature: _Node, properties: _Properties) -> Outline:
    label = properties.classification
    if isinstance(label, _Classification):
        label = label.names[0] if label.names else label.name
    score = properties.measurements.get("score") if isinstance(properties.measurements, dict) else None
    polygons = list(_iterate_polygons(feature.geometry or feature))
    return Outline(polygons, label, score if isinstance(score, int | float) else 1.0)


def _iterate_polygons(node: _Node) -> Iterator[PolygonShape]:
    for geometry in node.geometries:
        yield from _iterate_polygons(geometry)
    if node.type in ("Polygon", "MultiPolygon"):
        polygons = [node.coordinates] if node.type == "Polygon" else node.coordinates
        for rings in filter(None, _POLYGONS_ADAPTER.validate_python(polygons)):
            yield create_polygon(*([position[:2] for position in ring] for ring in rings))
