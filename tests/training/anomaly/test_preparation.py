from pathlib import Path

import pytest

from tests.support.defects import write_surface_dataset
from tests.support.files import write_lines
from wsoldeploy.data.dataset import load_dataset
from wsoldeploy.pseudo_labels.anomaly.salience import Salience
from wsoldeploy.training.config import MethodConfig, TrainConfig
from wsoldeploy.training.preparation import prepare_training
from wsoldeploy.utils.errors import InputError

pytestmark = pytest.mark.slow


def prepare(data="data", **arguments):
    dataset = load_dataset(data)
    return prepare_training(dataset, TrainConfig.resolve(dataset, **arguments))


@pytest.mark.parametrize(
    ("counts", "arguments", "message"),
    [
        (
            {"ok": 9, "spot": 10},
            {},
            "needs 10 distinct, readable images of the background class 'ok', and `data` has 9",
        ),
        ({"ok": 10, "spot": 7}, {}, "needs 10 distinct, readable images with a defect, and `data` has 7. Add 3"),
        ({"a": 1, "b": 1}, {"preset": "anomaly"}, "needs images without a defect"),
        ({"ok": 10}, {"preset": "anomaly", "pseudo": "auto"}, "needs two or more classes"),
        ({"ok": 1}, {"preset": "anomaly", "method": "cam"}, "trains the method anomaly or frozen-vit, not cam"),
        ({"ok": 1}, {"preset": "photos", "method": "anomaly"}, "needs `preset` anomaly, not photos"),
        ({"ok": 1}, {"mpp": 0.5}, "`mpp` applies only to histology"),
        ({"ok": 1, "spot": 1, "scratch": 1, "scratch,spot": 1}, {"method": "anomaly"}, "needs one label per image"),
    ],
)
def test_prepare_training_rejects_input(counts, arguments, message):
    write_surface_dataset("data", **counts)
    with pytest.raises(InputError, match=message):
        prepare(**arguments)


@pytest.mark.parametrize(
    ("salience", "arguments", "method", "source", "has_folds"),
    [
        ((0.74, 1), {}, "anomaly", "anomaly", True),
        ((0.75, 1), {}, "frozen-vit", "auto", False),
        ((1, 0.9), {}, "anomaly", "anomaly", True),
        ((1, 1), {"pseudo": "anomaly"}, "anomaly", "anomaly", True),
        ((0, 0), {"preset": "anomaly", "pseudo": "auto"}, "frozen-vit", "auto", False),
    ],
)
def test_prepare_training_selects_source_by_salience(monkeypatch, salience, arguments, method, source, has_folds):
    monkeypatch.setattr("wsoldeploy.training.preparation.measure_salience", lambda *_: Salience(*salience))
    write_surface_dataset("data", none=10, spot=10)
    config, splits = prepare(epochs=2, **arguments)
    assert [(entry.name, entry.schedule.epochs) for entry in config.methods] == [(method, 2)]
    assert config.source.name == source
    assert (splits.validation[0].fold is not None) == has_folds
    assert config.task_options.resolve_task(splits.training, config.source.target_type).background_class == "none"


def test_prepare_training_rejects_validation_split_without_negatives():
    write_surface_dataset("data/train", ok=10, spot=10)
    write_surface_dataset("data/val", (100, 100), spot=3)
    with pytest.raises(InputError, match="The validation split has no image of the background class 'ok'"):
        prepare()


def test_prepare_training_gives_empty_cells_background_class():
    write_surface_dataset("data", a=10, spot=10)
    rows = [f"{name}/{index}.png,{label}" for name, label in (("a", ""), ("spot", "spot")) for index in range(10)]
    config, splits = prepare(write_lines(Path("data/labels.csv"), "image,labels", *rows), pseudo="anomaly")
    assert splits.classes == ["background", "spot"]
    assert config.task_options.resolve_task(splits.training).background_class == "background"


def test_resolve_trains_background_name_as_object_with_background_none():
    config = TrainConfig.resolve(load_dataset(write_surface_dataset("data", ok=1, spot=1)), background="none")
    assert (config.task_options.preset, config.methods[0].name) == ("photos", "frozen-vit")


@pytest.mark.network
def test_frozen_vit_with_background_class_maps_foreground_class_and_calibrates_score():
    import torch

    anomaly = {"background_class": "none", "target": "box"}
    network = MethodConfig.from_defaults("frozen-vit").build_method(["bird", "none"], {"anomaly": anomaly}).eval()
    network.head.classifier.bias.data = torch.tensor([0.0, 3.0])
    with torch.no_grad():
        features = torch.randn(1, 1 + network.backbone.grid_size**2, network.backbone.channel_count)
        batch = network.predict(features, torch.tensor(-1))
        network.get_presence_offset().fill_(-20)
        shifted_batch = network.predict(features, torch.tensor(-1))
    assert batch.class_indices[0, 0] == 0
    assert batch.scores[0, 1] > 0.99
    assert shifted_batch.scores[0, 0] > 0.99
