"""The anomaly preset from directories to results, on a tiny random backbone with a shortened schedule."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wsoldeploy
from tests.support.defects import create_surface, write_surface_dataset
from tests.support.files import write_lines
from tests.support.training import record_call
from wsoldeploy.inference.runtime import create_session
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.images import resize_to_square

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("reduce_extractor_setup")]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    from tests.support.networks import write_backbone

    arguments = {"embed_dim": 32, "depth": 9, "num_heads": 1, "patch_size": 28}
    backbone = write_backbone(tmp_path_factory.mktemp("backbone") / "vit", "vit_tiny_patch16_224", **arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wsoldeploy.pseudo_labels.anomaly.views._SYNTHETIC_VIEW_COUNT", 60)
        patch.setattr("wsoldeploy.pseudo_labels.anomaly.views._MIN_VIEW_COUNT", 40)
        patch.setattr("wsoldeploy.pseudo_labels.anomaly.teacher._STEP_COUNT", 150)
        patch.setattr("wsoldeploy.training.methods.anomaly._STEPS_PER_EPOCH", 100)
        patch.setattr("wsoldeploy.training.preparation._SYNTHETIC_POSITIVE_COUNT", 10)
        yield {"backbone": backbone, "epochs": 2, "val_share": 0.5, "device": "cpu"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_surface_dataset(tmp_path_factory.mktemp("data") / "parts", ok=20, spot=10, scratch=10)


@pytest.fixture(scope="module")
def train_call(dataset, options, tmp_path_factory):
    return record_call(wsoldeploy.train, dataset, tmp_path_factory.mktemp("run"), **options)


@pytest.fixture(scope="module")
def localizer(train_call):
    return wsoldeploy.Localizer(train_call.result.model_path, device="cpu")


def test_train_selects_anomaly_preset_and_format_2(train_call):
    manifest = train_call.result.manifest
    assert manifest.method == "anomaly"
    assert manifest.anomaly.model_dump() == {"background_class": "ok", "target": "mask", "window_size": None}
    assert manifest.format_version == 2


def test_train_reports_passing_evidence(train_call):
    evidence = train_call.result.manifest.evidence
    assert evidence.verdict == "passed"
    assert evidence.image_auroc.value > 95
    assert evidence.negatives_boxed.count == 20
    assert evidence.negatives_boxed.value == 0
    assert train_call.result.critical_warnings == []
    assert "Verdict: passed" in train_call.result.report_path.read_text(encoding="utf-8")


@pytest.mark.parametrize("label", ["spot", "scratch"])
def test_model_boxes_and_names_unseen_defects(localizer, label):
    hit_count = 0
    for seed in range(100, 110):
        image, box = create_surface(label, seed)
        result = localizer(image)
        is_named = result.label == label and result.boxes[0].label == label
        hit_count += bool(is_named and compute_iou_matrix(box, result.boxes[0].xyxy) >= 0.3)
    assert hit_count >= 8


def test_model_gives_negatives_background_label_and_no_box(localizer):
    results = [localizer(create_surface("ok", seed)[0]) for seed in range(100, 110)]
    assert [(result.label, result.boxes) for result in results] == [("ok", [])] * 10


def test_model_finds_defect_in_long_thin_image(localizer):
    tiles = [np.asarray(create_surface("spot" if index == 7 else "ok", 100)[0]) for index in range(10)]
    x0, y0, x1, y1 = create_surface("spot", 100)[1]
    box = localizer(Image.fromarray(np.hstack(tiles))).boxes[0]
    assert compute_iou_matrix((x0 + 7 * 192, y0, x1 + 7 * 192, y1), box.xyxy) >= 0.2


def test_annotate_boxes_defects_and_no_negative(dataset, options):
    boxes = wsoldeploy.annotate(dataset, "out", source="anomaly", backbone=options["backbone"]).boxes
    assert [boxes[f"ok/{index}.png"] for index in range(20)] == [None] * 20
    ious = [compute_iou_matrix(boxes[f"spot/{index}.png"], create_surface("spot", index)[1]) for index in range(10)]
    assert np.mean(ious) > 0.4


def test_graph_suppresses_mask_of_low_scoring_image(train_call, localizer):
    session = create_session(train_call.result.model_path)
    images = np.stack([resize_to_square(create_surface(label, 100)[0].convert("RGB"), 336) for label in ("ok", "spot")])
    scores, maps = session.run(["scores", "maps"], {"images": images})
    threshold = np.array(maps[0, 0].max(), np.float32)
    assert 1 - scores[0, localizer.classes.index("ok")] < threshold
    (masks,) = session.run(["masks"], {"images": images, "threshold": threshold})
    assert masks[:, 0].any(axis=(1, 2)).tolist() == [False, True]


def test_interrupted_training_resumes_to_identical_model(train_call, dataset, options):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wsoldeploy.train(dataset, "run", on_epoch_end=interrupt, **options)
    result = wsoldeploy.train(dataset, "run", **options)
    assert result.model_path.read_bytes() == train_call.result.model_path.read_bytes()


def test_corrections_change_extent_and_are_recorded(train_call, localizer, dataset, options):
    """The corrected boxes have a margin around each spot, which no pseudo mask has."""
    from wsoldeploy.training.checkpoint import Checkpoint

    def add_margin(box):
        return np.add(box, (-10, -10, 10, 10)).tolist()

    def compute_mean_iou(localizer):
        surfaces = [create_surface("spot", seed) for seed in range(100, 110)]
        return np.mean([compute_iou_matrix(add_margin(box), localizer(image).boxes[0].xyxy) for image, box in surfaces])

    rows = (
        ",".join(map(str, [f"spot/{index}.png", *add_margin(create_surface("spot", index)[1])])) for index in range(8)
    )
    path = write_lines("fixes.csv", "path,xmin,ymin,xmax,ymax", *rows)
    with pytest.raises(wsoldeploy.InputError, match="differs in"):
        wsoldeploy.train(dataset, train_call.result.model_path.parent, corrections=path, **options)
    result = wsoldeploy.train(dataset, "run", corrections=path, **options)
    assert compute_mean_iou(wsoldeploy.Localizer(result.model_path)) > compute_mean_iou(localizer) + 0.15
    assert result.manifest.model_dump()["corrections"] == {"images": 8, "boxes": 8, "masks": 0}
    assert Checkpoint.load(Path("run/checkpoint.pt")).metadata.corrections == result.manifest.corrections
    assert "replaced the pseudo labels of 8 images" in result.report_path.read_text(encoding="utf-8")
    assert "corrections" not in train_call.result.manifest.model_dump()


def test_train_command_exits_1_and_keeps_files_with_shuffled_labels(run_cli, dataset, options):
    for index, path in enumerate(sorted(dataset.glob("*/*.png"))):
        target = Path("shuffled", ("ok", "bad")[index % 2], f"{index}.png")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in (options | {"epochs": 1}).items()]
    result = run_cli("train", "shuffled", "--out", "run", *arguments, expected_status=1)
    assert "Verdict    failed" in result.out
    assert "Problem    The model does not predict the labels of held-out images" in result.out
    assert wsoldeploy.Localizer("run/model.onnx").model.manifest.evidence.verdict == "failed"


def test_train_from_tiled_negatives_alone_finds_defect_and_exports_again(options):
    write_surface_dataset("data", (400, 160), ok=10)
    result = wsoldeploy.train("data", "run", window=160, **options)
    assert result.manifest.classes == ["anomaly", "ok"]
    assert result.manifest.anomaly.window_size == 160
    assert "all defects were synthetic" in result.manifest.evidence.format_verdict()
    image, box = create_surface("spot", 100, (400, 160))
    actual = wsoldeploy.Localizer(result.model_path)(image)
    assert actual.label == "anomaly"
    assert compute_iou_matrix(box, actual.boxes[0].xyxy) >= 0.2
    assert wsoldeploy.export("run", "again.onnx").model_path.read_bytes() == result.model_path.read_bytes()
