"""Synthetic tissue images, slides and tile datasets."""

import json

import numpy as np
import shapely
import tifffile
from PIL import Image, ImageDraw

from tests.support.files import save_image, write_lines

GLASS_COLOR, STROMA_COLOR, TUMOR_COLOR = (244, 244, 244), (235, 200, 220), (110, 55, 150)


def create_tissue_image(*tumor_boxes, size=(300, 200), holes=(), tissue_box=None):
    """Return stroma in `tissue_box` or everywhere, with tumor in `tumor_boxes`, except in `holes`."""
    image = Image.new("RGB", size, GLASS_COLOR)
    for color, boxes in (
        (STROMA_COLOR, [tissue_box or (0, 0, *size)]),
        (TUMOR_COLOR, tumor_boxes),
        (STROMA_COLOR, holes),
    ):
        for box in boxes:
            image.paste(color, box)
    return image


def write_slide(path, image, mpp, level_count=3):
    with tifffile.TiffWriter(path) as slide:
        for level in range(level_count):
            resolution = {"resolution": (1e4 / mpp / 2**level,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            pixels = np.asarray(image.reduce(2**level))
            slide.write(pixels, tile=(128, 128), compression="zlib", subfiletype=int(level > 0), **resolution)
    return path


def read_geojson_polygons(path):
    return [shapely.geometry.shape(feature["geometry"]) for feature in json.loads(path.read_text())["features"]]


def create_nuclei_image(rng, size, tumor_box=None):
    """Return small dark nuclei on pink, with large pale nuclei in `tumor_box`."""

    def draw_nuclei(background_color, color, radius, density):
        layer = Image.new("RGB", size, background_color)
        for x, y in rng.uniform(0, size, (density * size[0] * size[1] // 10_000, 2)):
            ImageDraw.Draw(layer).ellipse((x - radius, y - radius, x + radius, y + radius), color, (60, 20, 90))
        return layer

    image = draw_nuclei(STROMA_COLOR, (60, 20, 90), 2, 60)
    if tumor_box:
        image.paste(draw_nuclei((200, 140, 200), (160, 110, 190), 7, 40).crop(tumor_box), tumor_box)
    return image


def write_tile_dataset(root, slide_count=4):
    """Write a table of normal and tumor tiles, with ground-truth masks. The last slide is the test split."""
    rng, lines = np.random.default_rng(0), ["path,label,mask,slide,split"]
    for slide_index in range(slide_count):
        for index in range(4):
            name, (x, y) = f"{slide_index}-{index}.png", rng.integers(0, 56, 2).tolist()
            box = (x, y, x + 72, y + 72) if index % 2 else None
            save_image(create_nuclei_image(rng, (128, 128), box), root / "tiles" / name)
            if box:
                mask = Image.new("L", (128, 128))
                mask.paste(1, box)
                save_image(mask, root / "masks" / name)
            label, mask_name = ("tumor", f"masks/{name}") if box else ("Normal", "")
            split = "test" if slide_index == slide_count - 1 else "train"
            lines.append(f"tiles/{name},{label},{mask_name},s{slide_index},{split}")
    write_lines(root / "tiles.csv", *lines)
    return root
