"""LOST, TokenCut and DINO-seg, and the consensus of their votes."""

import csv

import cv2
import numpy as np
import pytest
import torch

from tests.support.files import DEVELOPMENT_DATA, requires_development_data
from tests.support.images import create_color_image
from wsoldeploy.nn.dino import DINO_PATCH_SIZE, DinoKeyExtractor, PatchKeys
from wsoldeploy.pseudo_labels.consensus import fuse_votes
from wsoldeploy.pseudo_labels.discovery import compute_normalized_cut, run_dino_seg, run_lost, run_tokencut
from wsoldeploy.vision.images import decode_image

pytestmark = pytest.mark.slow

GRID_SHAPE = (12, 20)
METHODS = {"lost": run_lost, "tokencut": run_tokencut}


def create_mask(*slices, shape=GRID_SHAPE):
    mask = np.zeros(shape, bool)
    for index in slices:
        mask[index] = True
    return mask


def create_keys(background_angle, *regions):
    """Return two-dimensional unit keys. Each region is a mask and the angle of its keys, in degrees."""
    angles = torch.full(GRID_SHAPE, float(background_angle))
    for mask, angle in regions:
        angles[torch.from_numpy(mask)] = angle
    angles = angles.deg2rad().flatten()
    return PatchKeys(torch.stack([angles.cos(), angles.sin()], dim=1), GRID_SHAPE, torch.empty(0))


def create_attention(weights):
    """Head 4 has `weights`, and the others are uniform."""
    attention = torch.ones(6, weights.size)
    attention[4] = torch.tensor(weights).flatten()
    return PatchKeys(torch.empty(0), GRID_SHAPE, attention / attention.sum(dim=1, keepdim=True))


@pytest.mark.parametrize("method", METHODS)
def test_discovery_finds_patches_unlike_background(method):
    expected = create_mask(np.s_[3:8, 6:12])
    noise = 0.2 * torch.randn(expected.size, 32, generator=torch.Generator().manual_seed(0))
    keys = torch.where(torch.from_numpy(expected).reshape(-1, 1), 1.0, -1.0) + noise
    np.testing.assert_array_equal(METHODS[method](PatchKeys(keys, GRID_SHAPE, torch.empty(0))), expected)


@pytest.mark.parametrize("method", METHODS)
def test_discovery_excludes_diagonally_adjacent_object(method):
    first, second = create_mask(np.s_[1:4, 1:4]), create_mask(np.s_[4:7, 4:7])
    actual = METHODS[method](create_keys(180, (first | second, 0)))
    assert actual.tolist() in (first.tolist(), second.tolist())


def test_lost_selects_object_with_lowest_similarity_degree():
    large, small = create_mask(np.s_[1:7, 1:7]), create_mask(np.s_[8:11, 12:16])
    np.testing.assert_array_equal(run_lost(create_keys(0, (large, 120), (small, 240))), small)


def test_lost_expands_seed_to_parts_that_are_not_similar_to_it():
    head, neck, body = (create_mask(index) for index in (np.s_[2:4, 2:4], np.s_[4:7, 2:6], np.s_[7:11, 2:8]))
    # The seed is in the head. The body is 100 degrees from it, but only 40 from the neck, which joins the seeds.
    keys = create_keys(225, (head, 0), (neck, 60), (body, 100))
    np.testing.assert_array_equal(run_lost(keys), head | neck | body)


@pytest.mark.parametrize(("cosine", "includes_part"), [(0.25, True), (0.15, False)])
def test_tokencut_joins_patches_above_minimum_cosine(cosine, includes_part):
    core, part = create_mask(np.s_[2:5, 2:6]), create_mask(np.s_[5:9, 2:8])
    # The part is connected to the background only through one patch, and to the core only above the minimum.
    part_angle = np.degrees(np.arccos(cosine))
    keys = create_keys(200, (core, 0), (part, part_angle), (create_mask(np.s_[11, 19]), 140))
    np.testing.assert_array_equal(run_tokencut(keys), core | part if includes_part else core)


def test_normalized_cut_returns_all_patches_on_side_of_seed():
    expected = create_mask(np.s_[1:4, 1:4], np.s_[7:10, 12:18])
    seed_index, partition = compute_normalized_cut(create_keys(180, (expected, 0)))
    assert expected.flat[seed_index]
    np.testing.assert_array_equal(partition.view(GRID_SHAPE), expected)


def test_dino_seg_selects_largest_region_instead_of_strongest():
    speck, expected = create_mask(np.s_[0:2, 0:2]), create_mask(np.s_[7:11, 9:14])
    np.testing.assert_array_equal(run_dino_seg(create_attention(1 + 25 * speck + 10 * expected)), expected)


@pytest.mark.parametrize(("core_weight", "expected_patch_count"), [(61, 1), (59, 2)])
def test_dino_seg_keeps_60_percent_of_attention(core_weight, expected_patch_count):
    weights = np.zeros(GRID_SHAPE)
    weights[5, 5:8] = core_weight, 30, 70 - core_weight
    expected = create_mask(np.s_[5, 5 : 5 + expected_patch_count])
    np.testing.assert_array_equal(run_dino_seg(create_attention(weights)), expected)


def test_fuse_votes_follows_majority():
    image = create_color_image(("red", (32, 32, 96, 96)), size=(128, 128))
    center, corner = (create_mask(index, shape=(16, 16)) for index in (np.s_[4:12, 4:12], np.s_[0:3, 0:3]))
    output = fuse_votes(image, [corner, center, center, center])
    assert output.confidence == 0.75
    assert output.normalized_box == [0.25, 0.25, 0.75, 0.75]
    assert cv2.boundingRect((output.mask > 0.5).astype(np.uint8)) == pytest.approx((42, 42, 84, 84), abs=2)


def test_fuse_votes_ignores_votes_for_background():
    output = fuse_votes(create_color_image(), [~create_mask(np.s_[4:8, 4:12])] * 2)
    assert output.confidence == 0
    assert output.normalized_box is None


@requires_development_data
@pytest.mark.network
def test_discovery_matches_reference_implementations():
    extractor = DinoKeyExtractor()
    extractor.optimize_for_throughput()
    with (DEVELOPMENT_DATA / "expected/voc100_discovery.csv").open() as table:
        rows = list(csv.DictReader(table))[:20]
    match_counts = dict.fromkeys(METHODS, 0)
    for row in rows:
        image = decode_image(DEVELOPMENT_DATA / "voc100/JPEGImages" / row["image"]).image
        keys = extractor.extract_keys(image)
        for name, run_method in METHODS.items():
            left, top, width, height = cv2.boundingRect(run_method(keys).astype(np.uint8))
            box = np.minimum(DINO_PATCH_SIZE * np.array([left, top, left + width, top + height]), image.size * 2)
            match_counts[name] += box.tolist() == [int(row[f"{name}_{edge}"]) for edge in ("x0", "y0", "x1", "y1")]
    assert match_counts["tokencut"] == 20
    assert match_counts["lost"] >= 18  # LOST does not define the order of equal degrees, which can change its seed
