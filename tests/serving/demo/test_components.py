"""The parts of the demo that need no server."""

import threading

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.support.browser import wait_until
from tests.support.files import EXAMPLES, save_image, write_lines
from tests.support.histology import create_nuclei_image, create_tissue_image
from tests.support.images import create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model
from wsoldeploy import ImageError, InputError, Localizer
from wsoldeploy.evaluation.ground_truth.masks import MaskPair
from wsoldeploy.serving.demo import analysis
from wsoldeploy.serving.demo.analysis import AnalysisKey, Analyzer
from wsoldeploy.serving.demo.comparison import box_sources, jobs
from wsoldeploy.serving.demo.comparison.boxes import parse_box
from wsoldeploy.serving.demo.comparison.masks import measure_overlap
from wsoldeploy.serving.demo.errors import format_error
from wsoldeploy.serving.demo.localize_view import explain_empty_result
from wsoldeploy.serving.demo.uploads import start_upload_cleanup, validate_image_file
from wsoldeploy.serving.model_pool import ModelPool
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.drawing import draw_boxes
from wsoldeploy.vision.images import decode_image

GATED_GRAPH = COLOR_GRAPH.replace("GreaterOrEqual(maps, threshold)", "GreaterOrEqual(maps, white)")


def test_upload_cleanup_deletes_only_new_files(tmp_path):
    static_path = write_lines(tmp_path / "static/a.png")
    start_upload_cleanup(tmp_path, 0.5)
    upload_path = write_lines(tmp_path / "upload/a.png")
    wait_until(lambda: not upload_path.exists())
    assert static_path.exists()


def test_validate_image_file_rejects_slide_that_names_other_files():
    with pytest.raises(ImageError, match="only slides in a TIFF format"):
        validate_image_file(write_lines("a.svs", "[Virtual Microscope Specimen]", "ImageFile=b.jpg"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("(0, 1.6, 100, 50)", (0, 2, 100, 50)), ("0 0 1 1", (0, 0, 100, 50)), ("[1e-1, .2, 0.5, 1.]", (10, 10, 50, 50))],
)
def test_parse_box_reads_pixels_and_fractions(text, expected):
    assert parse_box(text, (100, 50)) == expected


@pytest.mark.parametrize(
    "text", ["1, 2, 3", "0, 0, 100, 51", "5, 0, 5, 10", "-1, 0, 5, 10", "0 0 .001 1", "0 0 1e999 5"]
)
def test_parse_box_rejects_invalid_box(text):
    with pytest.raises(InputError, match="within 100 x 50"):
        parse_box(text, (100, 50))


def test_measure_overlap_excludes_ignored_pixels():
    first, second = (MaskPair(*np.array(rows, bool)) for rows in ([[1, 1, 1], [0, 0, 0]], [[1, 0, 0], [0, 0, 1]]))
    assert measure_overlap(first, second) == pytest.approx((50, 200 / 3))


def test_format_error_keeps_own_diagnosis_and_hides_other_text():
    with pytest.raises(ImageError) as error:
        decode_image(b"")
    assert format_error(error.value) == "This image cannot be used: the file is empty."
    assert "/secret" not in format_error(OSError("cannot open /secret"))


def test_explain_empty_result_names_cause_other_than_threshold(stain_model):
    cases = [
        (write_color_model("gated.onnx", GATED_GRAPH), create_color_image(), "does not find red"),
        (stain_model, create_tissue_image((100, 100, 103, 103)), "too small"),
        (stain_model, Image.new("RGB", (100, 100), "white"), "The map is empty"),
    ]
    for model_path, image, expected in cases:
        localizer = Localizer(model_path)
        prediction = localizer.predict_raw(image)
        assert prediction.apply_threshold(0.5).boxes == []
        assert expected in explain_empty_result(prediction, localizer.model.manifest, 0.5)


def test_draw_boxes_keeps_captions_apart():
    boxes = [Box((50, 50, 150, 150), "first", 0.9), Box((50, 50, 140, 140), "second", 0.5)]
    first, both = (np.asarray(draw_boxes(Image.new("RGB", (200, 200)), boxes[:n], (200, 200))) for n in (1, 2))
    np.testing.assert_array_equal(both[:50], first[:50])
    assert both[55, 53:70].any()


def test_draw_boxes_puts_caption_below_small_box_at_top_edge():
    pixels = np.asarray(draw_boxes(Image.new("RGB", (200, 200)), [Box((50, 0, 90, 30), "a", 0.9)], (200, 200)))
    assert not pixels[3:27, 53:87].any()
    assert pixels[31:40, 53:87].any()


def test_analyzer_caches_prediction_and_rejects_excess_requests(color_model, monkeypatch):
    monkeypatch.setattr(analysis, "MAX_QUEUE_SIZE", 1)
    analyzer = Analyzer(ModelPool([color_model]))
    key = AnalysisKey(save_image(create_color_image(), "a.png"), "colors")
    expected = analyzer.analyze_image(key)
    with analyzer.reserve_core():
        assert analyzer.analyze_image(key) is expected
        with pytest.raises(InputError, match="busy"):
            analyzer.analyze_image(key._replace(class_name="blue"))


def test_job_queue_skips_abandoned_job_and_retries_failed_one(monkeypatch):
    clock, started, release, calls = [0], threading.Event(), threading.Event(), []
    monkeypatch.setattr(jobs, "monotonic", lambda: clock[0])
    queue = jobs.JobQueue()
    queue.poll_job("failing", lambda: (started.set(), release.wait(), 1 / 0))
    queue.poll_job("abandoned", lambda: calls.append("abandoned"))
    started.wait()
    clock[0] += 10
    queue.poll_job("polled", lambda: "result")
    release.set()
    wait_until(lambda: queue.get_outcome("polled").value)
    assert calls == []
    assert queue.poll_job("failing", lambda: "result").error
    clock[0] += 10
    wait_until(lambda: queue.poll_job("failing", lambda: "result").value)


@pytest.mark.slow
@pytest.mark.network
def test_stored_pseudo_boxes_equal_computed_ones():
    analyzer, path = Analyzer(ModelPool([], "cpu")), EXAMPLES / "coffee.jpg"
    key = AnalysisKey(path, "imagenet")
    stored = box_sources.BoxSources(analyzer).collect_outcomes(analyzer.analyze_image(key), "", may_start=False)
    assert box_sources.classify_image(analyzer, key).class_name == stored.classification.value.class_name
    for name, outcome in stored.pseudo_boxes.items():
        actual = box_sources.find_pseudo_box(analyzer, key, name)
        first, second = shapely.box(*actual.box), shapely.box(*outcome.value.box)
        if actual.proposal_count:  # the selection among them depends on the CPU's int8 arithmetic
            assert actual.proposal_count == pytest.approx(outcome.value.proposal_count, rel=0.1), name
        else:
            assert (first & second).area / (first | second).area > 0.9, name


@pytest.mark.slow
@pytest.mark.network
def test_seeded_probe_corrects_oversized_seed_and_keeps_empty_one():
    from wsoldeploy.pseudo_labels.seeded.probe import fit_seeded_probe

    image = decode_image(create_nuclei_image(np.random.default_rng(0), (320, 320), (96, 96, 224, 224)))
    expected, seed_mask = np.zeros((2, 320, 320), bool)
    assert not fit_seeded_probe(image, seed_mask).any()
    with pytest.raises(InputError, match="no patch of background"):
        fit_seeded_probe(image, ~seed_mask)
    expected[96:224, 96:224] = seed_mask[60:260, 60:260] = True
    actual = np.asarray(Image.fromarray(fit_seeded_probe(image, seed_mask)).resize((320, 320)))
    assert (actual & expected).sum() / (actual | expected).sum() > 0.7  # that of the seed is 0.41
