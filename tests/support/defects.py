"""Drawn surfaces with spots and scratches, whose boxes are known."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from tests.support.files import save_image


def create_surface(label, seed, size=(192, 160)):
    """Return a gray image, and the box of its defect. The label `ok` has none."""
    rng, (width, height) = np.random.default_rng([seed, *label.encode()]), size
    shading = cv2.resize(rng.normal(0, 5, (3, 3)), size, interpolation=cv2.INTER_CUBIC)
    pixels = (rng.uniform(120, 150) + shading + rng.normal(0, 3, (height, width))).astype(np.uint8)
    x, y, box = int(rng.integers(10, width - 60)), int(rng.integers(10, height - 60)), None
    if label == "spot":
        box = x, y, x + 29, y + 29
        cv2.circle(pixels, (x + 14, y + 14), 14, 40, -1)
    elif label == "scratch":
        box = x, y, x + 50, y + 50
        cv2.line(pixels, box[:2], box[2:], 240, 2)
    return Image.fromarray(pixels), box


def write_surface_dataset(directory, size=(192, 160), **counts):
    """Write one class directory for each keyword argument."""
    for label, count in counts.items():
        for index in range(count):
            save_image(create_surface(label, index, size)[0], Path(directory, label, f"{index}.png"))
    return Path(directory)
