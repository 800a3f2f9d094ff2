"""The pseudo labels of corrected images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.training import create_sample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.pseudo_labels.corrections import CorrectedObject, Correction
from wsoldeploy.training.corrected_labels import apply_corrections

pytestmark = pytest.mark.slow

LEFT, RIGHT = CorrectedObject("a", (0, 0, 0.5, 1), None), CorrectedObject("b", (0.6, 0, 1, 0.5), None)
TOP_HALF = np.repeat(np.arange(100)[:, None] < 50, 100, axis=1)


def correct_label(objects, labels=("a",), pseudo_mask=TOP_HALF, **task_options):
    sample = replace(create_sample(0, size=(100, 100)), labels=labels, is_corrected=True)
    np.savez("label.npz", mask=255 * pseudo_mask.astype(np.uint8))
    pseudo_labels = [PseudoLabel(item, (0, 0, 100, 50), 1, Path("label.npz")) for item in (sample, create_sample(1))]
    actual, other = apply_corrections(pseudo_labels, {sample.path: Correction(objects)}, TaskConfig(**task_options))
    assert other is pseudo_labels[1]
    return actual


def test_box_takes_shape_of_pseudo_mask_that_spans_it():
    label = correct_label([RIGHT._replace(label="a")])
    assert label.box == (60, 0, 100, 50)
    assert label.load_mask().sum() == label.load_mask()[:50, 60:].sum() == 40 * 50


@pytest.mark.parametrize("pseudo_mask", [TOP_HALF, np.zeros(0)], ids=["partial mask", "no mask"])
def test_box_is_ellipse_without_spanning_pseudo_mask(pseudo_mask):
    mask = correct_label([LEFT], pseudo_mask=pseudo_mask).load_mask()
    assert mask.sum() == mask[:, :50].sum() == pytest.approx(np.pi / 4 * 50 * 100, rel=0.01)


def test_mask_replaces_pseudo_mask():
    assert np.array_equal(correct_label([CorrectedObject("a", (0, 0.5, 1, 1), ~TOP_HALF)]).load_mask(), ~TOP_HALF)


def test_image_without_objects_has_no_box_and_empty_mask():
    label = correct_label([])
    assert (label.box, label.load_mask().any()) == (None, False)


def test_other_classes_are_foreground_only_for_mask_model():
    assert len(correct_label([RIGHT, LEFT]).load_masks()) == 1
    assert len(correct_label([RIGHT, LEFT], target_type="mask").load_masks()) == 2


def test_multi_label_masks_follow_label_order():
    label = correct_label([LEFT, RIGHT], ("b", "a"), is_multi_label=True)
    assert label.find_class_boxes() == {"a": [(0, 0, 50, 100)], "b": [(60, 0, 100, 50)]}
    assert label.load_masks()[:, 25, 80].tolist() == [1, 0]
