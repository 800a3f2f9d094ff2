from pathlib import Path

import numpy as np
import pytest

from tests.support.training import create_sample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput
from wsoldeploy.pseudo_labels.cache import PseudoLabel, check_pseudo_labels, generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig

pytestmark = pytest.mark.slow

SAMPLES = [create_sample(index, "a") for index in range(4)]
OUTPUT = SourceOutput([0.25, 0, 0.5, 0.5], confidence=0.5)
FULL_BOX, SMALL_BOX = (1, 1, 99, 49), (10, 10, 60, 40)


class StubSource(PseudoLabelSource):
    def __init__(self, output=OUTPUT, cache_key=None, interrupted_id=None):
        super().__init__(SourceConfig("stub"), SAMPLES, TaskConfig(), "cpu")
        self._output, self._cache_key, self._interrupted_id = output, cache_key, interrupted_id
        self.is_prepared, self.annotated_ids = False, []

    def get_cache_key(self):
        return self._cache_key

    def prepare(self, work_directory):
        self.is_prepared = True

    def annotate_sample(self, sample):
        if sample.id == self._interrupted_id:
            raise KeyboardInterrupt
        self.annotated_ids.append(sample.id)
        return self._output


@pytest.fixture(autouse=True)
def use_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("normalized_box", "expected"), [([0.25, 0, 0.5, 0.5], (25, 0, 50, 25)), ([0.5, 0, 0.501, 1], None), (None, None)]
)
def test_generate_pseudo_labels_converts_box_to_pixels(normalized_box, expected):
    (label,) = generate_pseudo_labels(StubSource(SourceOutput(normalized_box, confidence=0.5)), SAMPLES[:1])
    assert label.box == expected
    assert label.confidence == 0.5


def test_generate_pseudo_labels_resumes_after_interruption():
    with pytest.raises(KeyboardInterrupt):
        generate_pseudo_labels(StubSource(interrupted_id="3"), SAMPLES)
    labels = generate_pseudo_labels(source := StubSource(), SAMPLES)
    assert source.annotated_ids == ["3"]
    assert [label.box for label in labels] == [(25, 0, 50, 25)] * 4


@pytest.mark.parametrize(
    ("cache_key", "sample", "is_cached"),
    [
        pytest.param(None, create_sample(9, "a", sha256=SAMPLES[0].sha256), True, id="renamed"),
        pytest.param(None, create_sample(0, "b"), False, id="other-label"),
        pytest.param(None, create_sample(0, "a", sha256="edited"), False, id="other-content"),
        pytest.param("other", SAMPLES[0], False, id="other-settings"),
    ],
)
def test_generate_pseudo_labels_prepares_source_unless_cached(cache_key, sample, is_cached):
    generate_pseudo_labels(StubSource(), SAMPLES[:1])
    generate_pseudo_labels(source := StubSource(cache_key=cache_key), [sample])
    assert source.is_prepared != is_cached


def test_load_mask_returns_soft_mask():
    mask = np.array([[0, 0.2], [0.6, 1]], np.float32)
    (label,) = generate_pseudo_labels(StubSource(OUTPUT._replace(mask=mask)), SAMPLES[:1])
    np.testing.assert_allclose(label.load_mask(), mask)


def test_load_mask_fills_box_of_source_without_masks():
    expected = np.zeros((256, 256))
    expected[:128, 64:128] = 1
    np.testing.assert_array_equal(generate_pseudo_labels(StubSource(), SAMPLES[:1])[0].load_mask(), expected)


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([FULL_BOX, SMALL_BOX, None, None], []),
        ([FULL_BOX, FULL_BOX, SMALL_BOX], ["2 of 3 pseudo boxes fill the frame"]),
        ([SMALL_BOX, None, None], ["2 of 3 images have no pseudo box: try another source"]),
    ],
)
def test_check_pseudo_labels_warns_about_majority(boxes, expected):
    warnings = check_pseudo_labels([PseudoLabel(SAMPLES[0], box, 1, Path()) for box in boxes], StubSource())
    assert [warning.split(".")[0] for warning in warnings] == expected
