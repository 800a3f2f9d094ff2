"""Training from one label per slide, on drawn slides with a tiny random encoder."""

import json
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from PIL import Image

import wsoldeploy
from tests.support.files import write_lines
from tests.support.histology import GLASS_COLOR, create_nuclei_image, write_slide
from tests.support.training import create_sample
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.slides import bags, tiles
from wsoldeploy.training.slides.instance_scores import check_slide_labels
from wsoldeploy.vision.boxes import compute_iou_matrix

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("reduce_extractor_setup")]

SIZE, TUMOR_BOX, SLIDE_COUNT = (384, 256), (64, 64, 192, 192), 8


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Each patient has a normal and a tumor slide. A further slide is corrupt, and another is blank."""
    root, rng, rows = tmp_path_factory.mktemp("slides"), np.random.default_rng(0), []
    for index in range(SLIDE_COUNT):
        write_slide(root / f"{index}.svs", create_nuclei_image(rng, SIZE, TUMOR_BOX if index % 2 else None), 0.5)
        rows.append(f"{index}.svs,{'tumor' if index % 2 else 'normal'},p{index // 2}")
    (root / "corrupt.svs").write_bytes(b"not a slide")
    write_slide(root / "blank.svs", Image.new("RGB", SIZE, GLASS_COLOR), 0.5)
    write_lines(root / "labels.csv", "path,label,patient", *rows, "corrupt.svs,tumor,p8", "blank.svs,normal,p9")
    return root


@pytest.fixture(scope="module")
def options(get_tiny_backbone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wsoldeploy.pseudo_labels.patch._MIN_WINDOW_COUNT", 0)
        patch.setattr("wsoldeploy.pseudo_labels.patch._WINDOWS_PER_IMAGE", 2)
        yield {"backbone": get_tiny_backbone("sat").removeprefix("local-dir:"), "window": 64, "device": "cpu"}


@pytest.fixture(scope="module")
def train_result(dataset, options, tmp_path_factory):
    return wsoldeploy.train(dataset, tmp_path_factory.mktemp("run"), **options)


def test_dry_run_reads_slides_as_histology(dataset, run_cli):
    summary = json.loads(run_cli("train", dataset, "--dry-run", "--json", expected_status=0).out)
    assert (summary["preset"], summary["splits"]["all"]["image_count"]) == ("histology", SLIDE_COUNT + 2)


def test_positive_tiles_are_the_windows_on_the_tumor(train_result):
    paths = (train_result.model_path.parent / "pseudo/tiles/1.svs").iterdir()
    positions, tumor_positions = {path.stem for path in paths}, {"64_64", "128_64", "64_128", "128_128"}
    assert positions >= tumor_positions
    assert len(positions - tumor_positions) <= 2  # the cutoff passes 3% of the 20 normal windows on average


def test_model_outlines_tumor_on_new_slide_at_other_scale(train_result):
    localizer, rng = wsoldeploy.Localizer(train_result.model_path), np.random.default_rng(1)
    tumor, normal = (
        localizer(write_slide(f"{index}.svs", create_nuclei_image(rng, SIZE, box).resize((768, 512)), 0.25))
        for index, box in enumerate([(200, 40, 340, 200), None])
    )
    assert (tumor.label, normal.label, normal.boxes) == ("tumor", "normal", [])
    assert compute_iou_matrix(tumor.boxes[0].xyxy, (400, 80, 680, 400)).item() > 0.7


def test_unreadable_and_blank_slides_are_reported_and_skipped(train_result):
    assert sorted(path.name for path in train_result.skipped_paths) == ["blank.svs", "corrupt.svs"]
    assert "1 of 5 images of the class 'tumor' could not be read" in " ".join(train_result.critical_warnings)


def test_slides_of_one_patient_share_fold(train_result):
    samples = Checkpoint.load(train_result.model_path.with_name("checkpoint.pt")).validation_samples
    assert len({(int(sample.id[0]) // 2, sample.fold) for sample, _ in samples}) == SLIDE_COUNT // 2
    assert len({sample.fold for sample, _ in samples}) > 1


def test_second_run_reads_embeddings_from_cache(train_result, dataset, options, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(bags, "create_feature_extractor", lambda *arguments: pytest.fail("a slide was encoded again"))
    monkeypatch.setattr(tiles, "select_windows", interrupt)
    with pytest.raises(KeyboardInterrupt):
        wsoldeploy.train(dataset, "run", **options)


def test_train_rejects_single_slide_of_class(dataset, options):
    write_lines("labels.csv", "path,label", "0.svs,normal", "2.svs,normal", "1.svs,tumor")
    with pytest.raises(wsoldeploy.InputError, match="Too few images in 'tumor'"):
        wsoldeploy.train("labels.csv", "run", images=dataset, **options)
    assert not Path("run").exists()


@pytest.mark.parametrize(("signal", "expected_count"), [(8, 0), (0, 1)])
def test_check_slide_labels_fails_if_windows_are_unrelated_to_labels(signal, expected_count):
    rng, slide_bags = np.random.default_rng(0), []
    for index in range(100):
        embeddings = rng.normal(size=(20, 32))
        embeddings[:2, 0] += signal * (index % 2)
        records = MagicMock(load_batch=lambda indices, values=embeddings: [values[list(indices)]])
        records.__len__.return_value = len(embeddings)
        slide_bags.append(bags.Bag(create_sample(index, "ab"[index % 2], str(index)), records))
    assert len(check_slide_labels(slide_bags, "ab", "a")[1]) == expected_count
