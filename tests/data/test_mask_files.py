from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.files import save_image
from wsoldeploy import InputError
from wsoldeploy.data.mask_files import find_mask_paths, select_mask_files
from wsoldeploy.data.samples import Sample

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
MASK = Image.fromarray(np.pad(np.full((12, 12), 255, np.uint8), 10))


def write_dataset(masks_by_image):
    """Return a sample for each image."""
    for image_path, mask_paths in masks_by_image.items():
        save_image(PHOTO, Path("d", image_path))
        for mask_path in mask_paths:
            save_image(MASK, Path("d", mask_path))
    return [Sample(path, Path("d", path)) for path in masks_by_image]


@pytest.mark.parametrize(
    "masks_by_image",
    [
        {"a/a (1).png": ["a/a (1)_mask.png", "a/a (1)_mask_1.png"], "a/a (2).png": []},
        {"kos01/Part0.jpg": ["kos01/Part0_label.bmp"], "kos02/Part0.jpg": ["kos02/Part0_label.bmp"]},
        {"train/1.png": ["train/1_GT.png"], "test/1.png": ["test/1_GT.png"]},
        {"MT_Crack/Imgs/1.jpg": ["MT_Crack/Imgs/1.png"]},
        {"image_1.png": ["mask_1.png"]},
        {"images/1.jpg": ["masks/1.jpg"], "images/2.jpg": ["masks/2_0.png", "masks/2_1.png"]},
        {"train/cut/0.png": [], "test/good/0.png": [], "test/cut/0.png": ["ground_truth/cut/0_mask.png"]},
        {"test/cut/5.png": ["ground_truth/cut/5/0.png", "ground_truth/cut/5/1.png"], "test/cut/0.png": []},
        {"Images/Normal/0.JPG": [], "Images/Anomaly/0.JPG": ["Masks/Anomaly/0.png"]},
        {"normal_dir/0.png": [], "abnormal_dir/0.png": ["mask_dir/0.png"]},
        {"train_images/0.png": ["train_masks/0.png"], "val_images/0.png": ["val_masks/0.png"]},
        {"ISIC_Training_Input/ISIC_1.jpg": ["ISIC_Training_GroundTruth/ISIC_1_segmentation.png"]},
        {"mask/1.png": [], "no_mask/1.png": [], "a/face.png": [], "a/face_mask.png": [], "a/face.jpg": []},
    ],
    ids=lambda masks_by_image: next(iter(masks_by_image)),
)
def test_find_mask_paths_follows_convention(masks_by_image):
    samples = write_dataset(masks_by_image)
    root, mask_paths = Path("d").absolute(), [path for paths in masks_by_image.values() for path in paths]
    assert select_mask_files(root, [*masks_by_image, *mask_paths]) == set(mask_paths)
    expected = {image: [root / path for path in paths] for image, paths in masks_by_image.items() if paths}
    assert find_mask_paths(Path("d"), samples) == expected


def test_find_mask_paths_searches_beside_split_directory():
    samples = write_dataset({"test/cut/0.png": ["ground_truth/cut/0_mask.png"]})
    expected = {"test/cut/0.png": [Path("d/ground_truth/cut/0_mask.png").absolute()]}
    assert find_mask_paths(Path("d/test"), samples) == expected


def test_find_mask_paths_rejects_mask_of_two_images():
    samples = write_dataset({"cat/0.png": ["masks/0.png"], "dog/0.png": []})
    with pytest.raises(InputError, match=r"matches both cat/0\.png and dog/0\.png"):
        find_mask_paths(Path("d"), samples)
