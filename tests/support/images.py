"""Synthetic photos."""

import numpy as np
from PIL import Image, ImageDraw

from tests.support.files import save_image, write_metadata

RED_BOX = (32, 16, 96, 48)


def create_color_image(*colored_boxes, size=(128, 64)):
    """Return a black image with each (color, box) pair filled, or with `RED_BOX` filled red."""
    image = Image.new("RGB", size)
    for color, box in colored_boxes or [("red", RED_BOX)]:
        image.paste(color, box)
    return image


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def create_shape_image(rng, *shape_names):
    """Return an image with these shapes side by side on a random background, and their boxes."""
    image = Image.fromarray(rng.integers(90, 160, (5, 5, 3), np.uint8)).resize((192, 192), Image.Resampling.BICUBIC)
    boxes, column_width = [], 192 // len(shape_names)
    for index, name in enumerate(shape_names):
        side = int(rng.integers(56, 84))
        x, y = index * column_width + int(rng.integers(4, column_width - side - 3)), int(rng.integers(4, 188 - side))
        color = tuple(rng.permutation([250, rng.integers(256), 10]).tolist())
        if name == "disc":
            ImageDraw.Draw(image).ellipse((x, y, x + side, y + side), color)
        else:
            ImageDraw.Draw(image).polygon([(x, y + side), (x + side, y + side), (x + side // 2, y)], color)
        boxes.append((x, y, x + side, y + side))
    return image, boxes


def write_shape_dataset(root, count_per_class):
    """Write class directories of discs and triangles in `train` and `test`, and their boxes in `metadata`."""
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        entries = {}
        for class_index, name in enumerate(("disc", "triangle")):
            for index in range(count_per_class):
                image, (box,) = create_shape_image(rng, name)
                save_image(image, root / split / name / f"{index}.png")
                entries[f"{name}/{index}.png"] = (class_index, box)
        write_metadata(root / "metadata" / split, entries)
    return root
