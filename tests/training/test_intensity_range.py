"""The intensity range of deep training images, from the dataset to the deployed model."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import wsoldeploy
from tests.support.histology import write_tile_dataset
from wsoldeploy.data.dataset import load_dataset
from wsoldeploy.data.samples import Sample, get_fingerprints
from wsoldeploy.data.verification import check_intensity_range, set_intensity_range, verify_samples
from wsoldeploy.training.data_splits import load_labeled_splits
from wsoldeploy.vision import images
from wsoldeploy.vision.bit_depth import IntensityRange


def write_ramps(root, *peaks, dtype=np.uint16):
    """Write one image per peak, with values up to that peak, into alternating class directories."""
    samples = []
    for index, peak in enumerate(peaks):
        path = Path(root, "ab"[index % 2], f"{index}.tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, np.linspace(0, peak, 8 * (8 + index)).astype(dtype).reshape(8, -1))
        samples.append(Sample(path.as_posix(), path))
    return samples


@pytest.mark.parametrize(
    ("peaks", "dtype", "expected"),
    [((900, 4000), np.uint16, (0, 4095)), ((*[4000] * 20, 60000), np.uint16, (0, 4095)), ((90, 200), np.uint8, None)],
)
def test_verify_samples_estimates_one_intensity_range(peaks, dtype, expected):
    samples, _ = verify_samples(write_ramps("data", *peaks, dtype=dtype))
    assert {sample.intensity_range for sample in samples} == {expected}


def test_load_splits_scales_validation_split_like_training_split():
    write_ramps("data/train", *[4000] * 6)
    write_ramps("data/val", 900, 900)
    splits = load_labeled_splits(load_dataset("data"), 0.2, None, 0)
    assert [sample.intensity_range for sample in splits.validation] == [(0, 4095)] * 2


def test_check_intensity_range_names_image_on_another_scale():
    samples, _ = verify_samples([*write_ramps("a", 4000, 900), *write_ramps("b", 1, dtype=np.float32)])
    (warning,) = check_intensity_range(samples)
    assert warning.startswith("1 images are on another intensity scale")
    assert "'b/a/0.tif'" in warning


@pytest.mark.parametrize(("dtype", "expected_count"), [(np.uint16, 3), (np.uint8, 1)])
def test_fingerprint_depends_on_intensity_range_only_for_deep_image(dtype, expected_count):
    samples, _ = verify_samples(write_ramps("data", 200, dtype=dtype))
    keys = {get_fingerprints(set_intensity_range(samples, IntensityRange(0, high)))[0][0] for high in (255, 4095)}
    assert len(keys | {samples[0].sha256}) == expected_count


@pytest.mark.slow
def test_train_uses_and_stores_intensity_range(get_tiny_backbone, monkeypatch):
    import torch

    from wsoldeploy.pseudo_labels import patch
    from wsoldeploy.training.checkpoint import Checkpoint
    from wsoldeploy.training.datasets import windows

    for module in (patch, windows):
        monkeypatch.setattr(module, "_MIN_WINDOW_COUNT", 0)
    monkeypatch.setattr("wsoldeploy.training.methods.patch.PatchMethod.windows_per_image", 4)
    for path in write_tile_dataset(Path("data")).glob("tiles/*.png"):
        tifffile.imwrite(path, np.asarray(Image.open(path), np.uint16) * 16)
    decoded_ranges, convert_raster = [], images._convert_raster
    monkeypatch.setattr(
        images, "_convert_raster", lambda *arguments: decoded_ranges.append(arguments[1]) or convert_raster(*arguments)
    )
    backbone = get_tiny_backbone("cam").removeprefix("local-dir:")
    result = wsoldeploy.train("data", "run", method="tissue", backbone=backbone, epochs=1, device="cpu")

    assert decoded_ranges[:12] == [None] * 12  # verification
    assert set(decoded_ranges[12:]) == {(0, 4095)}
    contents = torch.load("run/checkpoint.pt")
    assert (contents["wsoldeploy_checkpoint"], contents["intensity_range"]) == (2, (0, 4095))
    assert Checkpoint.load(Path("run/checkpoint.pt")).network.spec.intensity_range == (0, 4095)
    assert (result.manifest.format_version, result.manifest.input.intensity_range) == (2, (0, 4095))
