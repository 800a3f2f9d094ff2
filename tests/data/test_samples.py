"""Verifying and sampling images, and resolving the task from them."""

from pathlib import Path

import pytest

from tests.support.files import save_image, write_lines
from tests.support.images import create_color_image
from wsoldeploy import InputError, Progress
from wsoldeploy.data.samples import Sample, VerifiedSample, sample_class_balanced_indices
from wsoldeploy.data.task_options import TaskOptions
from wsoldeploy.data.verification import map_samples, verify_samples
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.utils.progress import report_progress_to
from wsoldeploy.utils.sampling import subsample_evenly


def create_samples(*labels, size=(512, 512)):
    return [
        VerifiedSample(str(index), Path(str(index)), (label,), size=size, sha256=str(index))
        for index, label in enumerate(labels)
    ]


def resolve_background(*classes, background=None):
    return TaskOptions("histology", background).resolve_task(create_samples(*classes)).background_class


def test_verify_samples_separates_unreadable_images(caplog):
    valid = Sample("1", save_image(create_color_image(), "1.png"), ("red",), "patient")
    invalid = Sample("2", write_lines("2.png", "text"))
    verified_samples, failures = verify_samples([invalid, valid])
    assert verified_samples == [VerifiedSample(**vars(valid), size=(128, 64), sha256=compute_sha256(valid.path))]
    assert failures == {invalid: "not an image, or its header is corrupt"}
    assert caplog.messages == ["Skipped '2.png': not an image, or its header is corrupt"]


def test_verify_samples_raises_if_all_images_fail():
    with pytest.raises(InputError, match=r"All 2 images failed\. The first is '0': No such file"):
        verify_samples(create_samples("a", "b"))


def test_map_samples_continues_after_memory_error():
    def fail_for_large_sample(sample):
        if sample.label == "large":
            raise MemoryError
        return sample.id

    samples, outputs = create_samples("small", "large", "small"), []
    failures = map_samples(samples, fail_for_large_sample, outputs.append, "Testing")
    assert outputs == ["0", "2"]
    assert list(failures) == [samples[1]]


def test_map_samples_reports_progress_per_sample():
    events = []
    with report_progress_to(events.append):
        map_samples(create_samples("a", "b"), str, len, "Testing")
    assert events == [*(Progress("Testing", count, 2) for count in range(3)), Progress("Testing", 2, 2, finished=True)]


@pytest.mark.parametrize(("max_count", "expected"), [(3, [0, 3, 6]), (20, list(range(10))), (0, [])])
def test_subsample_evenly_spaces_indices(max_count, expected):
    assert subsample_evenly(range(10), max_count) == expected


def test_class_balanced_indices_repeat_rare_class():
    assert sample_class_balanced_indices(create_samples("b", "b", "a", "b", "b"), 4) == [2, 2, 0, 3]


@pytest.mark.parametrize("name", ["normal", "0_Normal", "non-tumour", "Negative", "no tumor"])
def test_resolve_task_detects_background_name(name):
    assert resolve_background(name, "tumor") == name


@pytest.mark.parametrize(
    ("classes", "background", "expected"),
    [(["benign", "malignant"], None, None), (["0", "1"], "0", "0"), (["normal", "tumor"], "none", None)],
)
def test_resolve_task_applies_background_option(classes, background, expected):
    assert resolve_background(*classes, background=background) == expected


@pytest.mark.parametrize(("background", "message"), [(None, "Set `background`"), ("stroma", "not 'stroma'")])
def test_resolve_task_rejects_ambiguous_or_unknown_background(background, message):
    with pytest.raises(InputError, match=message):
        resolve_background("normal", "background", "tumor", background=background)


@pytest.mark.parametrize(
    ("size", "window", "expected"),
    [((200, 128), None, 128), ((32, 32), None, 64), ((512, 512), None, 350), ((512, 512), 400, 400)],
)
def test_resolve_task_derives_window_size_from_tiles(size, window, expected):
    task = TaskOptions("histology", window=window).resolve_task(create_samples("a", "b", size=size))
    assert task.tiling.window_size == expected


def test_task_options_reject_window_for_photos():
    with pytest.raises(InputError, match="`window` applies only to the presets anomaly and histology"):
        TaskOptions(window=128)
