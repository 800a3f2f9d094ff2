from collections import Counter

import numpy as np
import pytest

from tests.support.defects import create_surface
from tests.support.training import create_sample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.anomaly.defects import add_defects
from wsoldeploy.pseudo_labels.anomaly.views import View, limit_samples, plan_views
from wsoldeploy.vision.multiscale import MultiscaleConfig

TASK = TaskConfig(background_class="ok", target_type="mask", multiscale=MultiscaleConfig(672))


def create_samples(size=(100, 50), **counts):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return [create_sample(index, label, size=size) for index, label in enumerate(labels)]


@pytest.mark.parametrize("seed", range(8))
def test_add_defects_changes_masked_pixels_and_keeps_gray(seed):
    pixels, donor = (np.asarray(create_surface("ok", index, (336, 336))[0].convert("RGB")) for index in range(2))
    actual, mask = add_defects(pixels, donor, np.random.default_rng(seed))
    differences = np.abs(actual.astype(int) - pixels)[..., 0]
    assert differences[mask > 0].mean() > 4
    assert differences[mask == 0].mean() < 1
    assert np.ptp(actual, axis=2).max() == 0


def test_limit_samples_reduces_large_classes_first():
    positives, negatives = limit_samples(create_samples(ok=500, crack=900, dent=5), TASK)
    assert Counter(sample.label for sample in positives) == {"crack": 795, "dent": 5}
    assert len(negatives) == 400


def test_limit_samples_counts_windows():
    positives, negatives = limit_samples(create_samples((1024, 1024), ok=500, crack=900), TASK)
    assert (len(positives), len(negatives)) == (160, 80)


def test_plan_views_augments_small_dataset_and_draws_only_on_negatives():
    views = plan_views(create_samples(ok=20, crack=10), TASK)
    counts = Counter((view.sample.label, view.defect_seed is not None) for view in views)
    assert counts == {("crack", False): 200, ("ok", False): 200, ("ok", True): 600}
    assert sum(view.copy_index == 0 for view in views) == 30


def test_view_crops_and_flips_mask():
    mask = np.zeros((8, 8), np.float32)
    mask[:, :2] = 1
    actual = View(create_sample(0), (0, 0, 0.5, 0.5), is_flipped=True).crop_mask(mask, 4)
    assert actual.tolist() == [[0, 0, 1, 1]] * 4
