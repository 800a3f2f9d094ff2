"""The annotations of QuPath and ASAP."""

import numpy as np
import pytest

from tests.support.annotations import create_mask, create_ring, load_boxes, load_entry, load_mask, write_json
from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.evaluation.ground_truth.masks import rasterize_ground_truth

OUTER, HOLE, ISLAND, OTHER = (10, 10, 60, 60), (20, 20, 50, 50), (30, 30, 40, 40), (100, 0, 120, 8)


def create_feature(*boxes, name="Tumor", **properties):
    geometry = {"type": "Polygon", "coordinates": [create_ring(*box) for box in boxes]}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}, **properties}}


def write_geojson(document):
    return write_json("truth/a/1.geojson", document).parents[1]


def write_asap(*grouped_rings, annotation_type="Polygon"):
    annotations = []
    for group, ring in grouped_rings:
        points = [f'<Coordinate Order="{index}" X="{x}" Y="{y}"/>' for index, (x, y) in enumerate(ring)]
        attributes = f'Type="{annotation_type}" PartOfGroup="{group}"'
        text = "".join(points[::2] + points[1::2])
        annotations.append(f"<Annotation {attributes}><Coordinates>{text}</Coordinates></Annotation>")
    text = f"<ASAP_Annotations><Annotations>{''.join(annotations)}</Annotations></ASAP_Annotations>"
    return write_lines("truth/a/1.xml", text).parents[1]


MULTI_POLYGON = {
    "type": "MultiPolygon",
    "coordinates": [[create_ring(*OUTER), create_ring(*HOLE)], [create_ring(*OTHER)]],
}
FEATURES = [create_feature(OUTER, HOLE), create_feature(OTHER)]


@pytest.mark.parametrize(
    "document",
    [
        {"type": "FeatureCollection", "features": FEATURES},
        FEATURES,
        {"type": "Feature", "geometry": MULTI_POLYGON, "properties": None},
        {"type": "GeometryCollection", "geometries": [MULTI_POLYGON]},
        [create_feature(OUTER), create_feature(HOLE, name="Negative"), create_feature(OTHER)],
        [*FEATURES, create_feature(ISLAND, objectType="detection"), create_feature((0, 0, 128, 64), name="Region*")],
        [*FEATURES, {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 1]}}],
    ],
    ids=["collection", "list", "multipolygon", "geometries", "negative class", "other objects", "point"],
)
def test_geojson_reads_polygons_with_holes(document):
    path = write_geojson(document)
    assert np.array_equal(load_mask(path), create_mask(OUTER, OTHER, holes=[HOLE]))
    assert [xyxy for xyxy, _ in load_boxes(path)] == [list(OUTER), list(OTHER)]


@pytest.mark.parametrize("classification", [{"name": "Tumor"}, {"names": ["Tumor", "Positive"]}, "Tumor"])
def test_geojson_reads_class(classification):
    assert load_boxes(write_geojson(create_feature(OTHER, classification=classification))) == [(list(OTHER), "Tumor")]


def test_geojson_starts_at_scanned_area_and_keeps_ignored_regions():
    entry = load_entry(write_geojson([create_feature((0, 0, 4, 4)), create_feature((4, 0, 6, 4), name="Ignore*")]))
    foreground, ignored = rasterize_ground_truth(entry, (128, 64), (10, 20)).grid
    assert np.array_equal(foreground, create_mask((10, 20, 14, 24)))
    assert np.array_equal(ignored, create_mask((14, 20, 16, 24)))


def test_outline_of_slide_is_rasterized_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("wsoldeploy.evaluation.pixel_metrics.MAX_GRID_PIXELS", 128 * 64)
    entry = load_entry(write_geojson(create_feature(np.multiply(OUTER, 1024).tolist())))
    assert np.array_equal(rasterize_ground_truth(entry, (128 * 1024, 64 * 1024)).grid.foreground, create_mask(OUTER))


@pytest.mark.parametrize(
    ("group", "exclusion_group", "expected_label"),
    [
        ("_0", "_2", None),
        ("Tumor", "Exclusion", "Tumor"),
        ("metastases", "normal", "metastases"),
        ("a", "a holes", "a"),
    ],
)
def test_asap_subtracts_exclusion_but_keeps_island(group, exclusion_group, expected_label):
    path = write_asap((exclusion_group, create_ring(*HOLE)), *((group, create_ring(*box)) for box in (OUTER, ISLAND)))
    assert np.array_equal(load_mask(path), create_mask(OUTER, holes=[HOLE]) | create_mask(ISLAND))
    assert load_boxes(path) == [(list(OUTER), expected_label), (list(ISLAND), expected_label)]


def test_asap_reads_decimal_commas():
    assert load_boxes(write_asap(("None", create_ring("1,5", 2, "8,25", 9)))) == [([1.5, 2, 8.25, 9], None)]


def test_asap_keeps_both_loops_of_self_intersecting_polygon():
    path = write_asap(("None", [(0, 0), (20, 20), (20, 0), (0, 20)]))
    assert sorted(xyxy for xyxy, _ in load_boxes(path)) == [[0, 0, 10, 20], [10, 0, 20, 20]]


def test_asap_rejects_file_with_only_points():
    with pytest.raises(InputError, match="only points or lines"):
        load_entry(write_asap(("None", [(1, 1)]), annotation_type="Dot"))
