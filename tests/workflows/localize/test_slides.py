"""`localize` with a histology model, on tiles and slides."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openslide
import pytest
from PIL import Image

from tests.support.files import DEVELOPMENT_DATA, read_results, requires_development_data, save_image
from tests.support.histology import GLASS_COLOR, TUMOR_COLOR, create_tissue_image, read_geojson_polygons, write_slide
from tests.support.models import write_stain_model
from tests.support.output_directories import OUTPUT, read_visible_files
from wsoldeploy import Localizer

TUMOR_BOX = (610, 420, 1130, 790)


@pytest.fixture
def run_localize(run_cli, stain_model):
    def run_command(*arguments, expected_status=0):
        return run_cli("localize", "--model", stain_model, "--out", OUTPUT, *arguments, expected_status=expected_status)

    return run_command


@pytest.fixture
def tile_records(run_localize):
    save_image(create_tissue_image((40, 40, 200, 160), (250, 20, 270, 40), holes=[(80, 80, 120, 120)]), "in/a.png")
    save_image(create_tissue_image(), "in/b.png")
    run_localize("in", "--format", "geojson,asap,csv", "--save", "masks,overlays,maps,crops")
    return read_results(OUTPUT)


def write_tumor_slide(path="slide.tif", mpp=1.0):
    return write_slide(path, create_tissue_image(TUMOR_BOX, size=(2001, 1503), tissue_box=(400, 300, 1400, 1000)), mpp)


def write_small_slide(path):
    Path(path).parent.mkdir(exist_ok=True)
    return write_slide(path, create_tissue_image((40, 40, 200, 160)), 1.0)


def test_tile_records_have_label_and_foreground(tile_records):
    tumor, normal = tile_records
    assert [tumor["label"], normal["label"]] == ["tumor", "normal"]
    assert min(tumor["score"], normal["score"]) > 0.5
    assert normal["boxes"] == []
    assert [tumor["foreground"], normal["foreground"]] == [pytest.approx(0.3, abs=0.01), 0]
    assert np.mean(Image.open(OUTPUT / "masks/a.png.png")) / 255 == pytest.approx(0.3, abs=0.01)
    with (OUTPUT / "results.csv").open() as table:
        assert [float(row["foreground"]) for row in csv.DictReader(table)] == [tumor["foreground"]] * 2 + [0]


def test_tile_geojson_has_polygons_with_holes(tile_records):
    large, small = sorted(read_geojson_polygons(OUTPUT / "geojson/a.png.geojson"), key=lambda polygon: -polygon.area)
    assert large.bounds == pytest.approx((40, 40, 200, 160), abs=1.5)
    assert [hole.bounds for hole in large.interiors] == [pytest.approx((80, 80, 120, 120), abs=1.5)]
    assert small.is_valid
    assert read_geojson_polygons(OUTPUT / "geojson/b.png.geojson") == []
    properties = json.loads((OUTPUT / "geojson/a.png.geojson").read_text())["features"][0]["properties"]
    assert properties["classification"] == {"name": "tumor", "color": [255, 213, 0]}


def test_tile_asap_groups_holes_separately(tile_records):
    tree = ElementTree.parse(OUTPUT / "asap/a.png.xml")
    assert sorted(element.get("PartOfGroup") for element in tree.iter("Annotation")) == ["tumor"] * 2 + ["tumor holes"]
    assert {group.get("Name") for group in tree.iter("Group")} == {"tumor", "tumor holes"}
    for points in tree.iter("Coordinates"):
        assert [int(point.get("Order")) for point in points] == list(range(len(points)))


def test_tile_overlay_draws_polygon_in_class_color(tile_records):
    tumor_row, normal_row = (np.asarray(Image.open(OUTPUT / f"overlays/{name}.png.jpg"))[160, 120] for name in "ab")
    assert int(tumor_row[0]) - int(tumor_row[2]) > 100  # yellow, on the polygon's lower edge
    assert int(normal_row[0]) - int(normal_row[2]) < 20


def test_new_tile_gets_earlier_geojson_output(run_localize, tile_records):
    save_image(create_tissue_image((40, 40, 200, 160)), "in/c.png")
    run_localize("in")
    assert len(read_geojson_polygons(OUTPUT / "geojson/c.png.geojson")) == 1


def test_tile_gets_no_automatic_slide_outputs(run_localize):
    write_small_slide("in/a.tif")
    run_localize("in")
    save_image(create_tissue_image(), "in/b.png")
    run_localize("in")
    assert {name for name in read_visible_files() if "/" in name} == {"geojson/a.tif.geojson", "overlays/a.tif.jpg"}


@pytest.mark.parametrize("name", ["geojson/a.tif.geojson", "overlays/a.tif.jpg", "geojson"])
def test_rerun_restores_automatic_slide_output(run_localize, name):
    run_localize(write_small_slide("in/a.tif"))
    expected, path = read_visible_files(), OUTPUT / name
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    run_localize("in/a.tif")
    assert read_visible_files() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mpp", "expected_level"), [(2, 0), (1, 0), (0.7, 0), (0.53, 1), (0.5, 1), (0.25, 2), (0.15, 2)]
)
def test_slide_region_spans_windows_at_each_level(run_localize, monkeypatch, mpp, expected_level):
    read_region, levels = openslide.OpenSlide.read_region, []
    monkeypatch.setattr(openslide.OpenSlide, "read_region", lambda *call: levels.append(call[2]) or read_region(*call))
    run_localize(write_tumor_slide(mpp=mpp))
    assert levels[-1] == expected_level
    (record,), (polygon,) = read_results(OUTPUT), read_geojson_polygons(OUTPUT / "geojson/slide.tif.geojson")
    assert [record["width"], record["height"]] == [2001, 1503]
    assert record["label"] == "tumor"
    assert [box["xyxy"] for box in record["boxes"]] == [pytest.approx(TUMOR_BOX, abs=2 / mpp)]
    assert polygon.bounds == pytest.approx(TUMOR_BOX, abs=2 / mpp)
    assert not polygon.interiors
    assert Image.open(OUTPUT / "overlays/slide.tif.jpg").size == (2001, 1503)


def test_slide_crop_shows_its_region(run_localize):
    run_localize(write_small_slide("in/a.tif"), "--save", "crops")
    crop = np.asarray(Image.open(OUTPUT / "crops/a.tif.1.jpg"))
    assert crop.shape == (120, 160, 3)
    assert crop.mean(axis=(0, 1)) == pytest.approx(TUMOR_COLOR, abs=3)


def test_slide_windows_on_glass_are_skipped(stain_model):
    fractions = []
    Localizer(stain_model).predict_raw(write_tumor_slide(), on_progress=fractions.append)
    assert 0.2 < len(fractions) / (42 * 31) < 0.3
    assert Localizer(stain_model)(write_slide("glass.tif", Image.new("RGB", (900, 900), GLASS_COLOR), 1)).boxes == []


def test_slide_bounds_offset_geojson_but_not_asap(run_localize, monkeypatch):
    properties = {"openslide.mpp-x": "1", "openslide.bounds-x": "400", "openslide.bounds-y": "300"}
    monkeypatch.setattr(openslide.OpenSlide, "properties", properties)
    run_localize(write_tumor_slide(), "--format", "asap")
    (polygon,) = read_geojson_polygons(OUTPUT / "geojson/slide.tif.geojson")
    assert polygon.bounds[:2] == pytest.approx((210, 120), abs=2)
    points = ElementTree.parse(OUTPUT / "asap/slide.tif.xml").iter("Coordinate")
    assert min(float(point.get("X")) for point in points) == pytest.approx(610, abs=2)


@pytest.mark.parametrize(("mpp", "cause"), [(None, "no pixel size"), (25400 / 72, "352.8 microns is implausible")])
def test_slide_without_plausible_pixel_size_requires_mpp(run_cli, stain_model, mpp, cause):
    command = ("localize", write_slide("a.tif", create_tissue_image(), mpp), "--model", stain_model)
    assert f"{cause}: set its microns per pixel with --mpp" in run_cli(*command, expected_status=1).out
    assert f"{cause}, so --mpp 0.5 is used" in run_cli(*command, "--mpp", 0.5, expected_status=0).out


def test_mpp_overrides_slide_pixel_size(run_localize):
    output = run_localize(write_tumor_slide(mpp=0.5), "--mpp", 2).out
    assert "--mpp 2 overrides its own pixel size of 0.5 microns" in output


def test_large_plain_image_is_tiled_at_given_scale(stain_model):
    image = create_tissue_image((1500, 100, 1512, 112), size=(3000, 200))
    result = Localizer(stain_model)(image)
    assert [box.xyxy for box in result.boxes] == [(1500, 100, 1512, 112)]
    assert "1 is assumed" in result.remark
    assert Localizer(stain_model, mpp=0.1)(image).boxes == []  # too small for a region at this scale


def test_corrupt_slide_fails_alone(run_localize):
    write_small_slide("in/b.tif")
    Path("in/a.svs").write_text("not a slide")
    run_localize("in", expected_status=1)
    assert [bool(record["error"]) for record in read_results(OUTPUT)] == [True, False]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("stain", ("--class", "normal"), "background class"),
        ("stain", ("--mpp", 353), "from 0.05 to 10"),
        ("color", ("--mpp", 1), "--mpp applies only to histology models"),
        ("unscaled", ("--mpp", 1), "Train it with --mpp"),
    ],
)
def test_invalid_histology_option_is_rejected(run_cli, stain_model, color_model, model, options, message):
    models = {"stain": stain_model, "color": color_model, "unscaled": write_stain_model("unscaled.onnx", None)}
    tile = save_image(create_tissue_image(), "a.png")
    assert message in run_cli("localize", tile, "--model", models[model], *options, expected_status=2).err


@pytest.mark.slow
@pytest.mark.network
@requires_development_data
def test_scanner_slides_are_read(run_cli):
    slides = [DEVELOPMENT_DATA / "slides" / name for name in ("CMU-1-Small-Region.svs", "boxes.tiff")]
    run_cli("localize", *slides, "--model", "glas", "--out", OUTPUT, expected_status=1)
    aperio, generic = read_results(OUTPUT)
    assert aperio["error"] is None
    assert aperio["width"] == 2220
    assert "implausible" in generic["error"]
