import json
from pathlib import Path

import pytest

import wsoldeploy
from tests.support.training import ProgressRecorder, write_method_recipe
from wsoldeploy.training.config import MethodConfig
from wsoldeploy.training.search import Trial, select_best_trial, suggest_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def config():
    return MethodConfig.from_defaults("adl").apply_overrides({"epochs": 50})


@pytest.fixture(scope="module")
def trials(config):
    """A search whose objective peaks at a `drop_rate` of 0.2."""
    trials = []
    for _ in range(30):
        settings = suggest_config(config, trials, 0).get_settings()
        trials.append(Trial(method="adl", settings=settings, mean_iou=100 - 100 * abs(settings["drop_rate"] - 0.2)))
    return trials


def test_suggest_config_starts_with_defaults(config, trials):
    assert trials[0].settings == config.get_settings()


@pytest.mark.parametrize("key", ["learning_rate", "weight_decay", "decay_factor"])
def test_suggest_config_samples_log_uniform_range(trials, key):
    values = [trial.settings[key] for trial in trials[1:]]
    assert 1e-5 <= min(values) < 1e-3 < max(values) <= 1


def test_suggest_config_uses_sgd_with_step_decay(trials):
    assert {trial.settings["optimizer"] for trial in trials[1:]} == {"sgd"}
    assert {trial.settings["decay_every"] for trial in trials[1:]} <= set(range(5, 46))


def test_suggest_config_converges_to_optimum(trials):
    assert sum(abs(trial.settings["drop_rate"] - 0.2) < 0.15 for trial in trials[-10:]) >= 6


@pytest.mark.parametrize(("seed", "is_equal"), [(0, True), (1, False)])
def test_suggest_config_depends_only_on_seed_and_previous_trials(config, trials, seed, is_equal):
    assert (suggest_config(config, trials[:9], seed).get_settings() == trials[9].settings) == is_equal


@pytest.mark.parametrize(("mean_ious", "expected_index"), [([10, 30, 30, 20], 1), ([None, 0], 1), ([None, None], 0)])
def test_select_best_trial_returns_earliest_maximum(mean_ious, expected_index):
    trials = [Trial(method="cam", settings={}, mean_iou=mean_iou) for mean_iou in mean_ious]
    assert select_best_trial(trials) is trials[expected_index]


@pytest.mark.network
def test_search_resumes_and_exports_best_trial_of_all_methods(shape_dataset, get_tiny_backbone):
    options = {
        "method": "cam,has",
        "trials": 2,
        "epochs": 2,
        "pseudo": "tokencut",
        "backbone": get_tiny_backbone("cam"),
    }
    with pytest.raises(KeyboardInterrupt):
        wsoldeploy.train(shape_dataset, "run", on_progress=ProgressRecorder(interrupt_at=6), **options)
    finished_trials = json.loads(Path("run/trials.json").read_text())
    result = wsoldeploy.train(shape_dataset, "run", on_progress=(recorder := ProgressRecorder()), **options)
    assert recorder.list_epochs() == ["Epoch 2/2", "Epoch 1/2", "Epoch 2/2"]
    trials = json.loads(Path("run/trials.json").read_text())
    assert [trial["method"] for trial in trials] == ["cam", "cam", "has", "has"]
    assert trials[:2] == finished_trials
    best_trial, report = max(trials, key=lambda trial: trial["mean_iou"] or 0), result.report_path.read_text("utf-8")
    assert result.manifest.method == best_trial["method"]
    assert result.manifest.threshold.mean_iou == pytest.approx(best_trial["mean_iou"], abs=0.01)
    assert report.count("learning_rate") == 4
    assert f"{best_trial['method']}, exported" in report


@pytest.mark.network
def test_train_writes_no_model_if_all_trials_diverge(run_cli, shape_dataset, get_tiny_backbone):
    write_method_recipe("cam.toml", "cam", "learning_rate = 1e30", "batch_size = 2")
    options = ("--method", "cam.toml", "--pseudo", "tokencut", "--backbone", get_tiny_backbone("cam"))
    assert "lower the learning rate" in run_cli("train", shape_dataset, "--out", "run", *options, expected_status=2).err
    assert not Path("run/model.onnx").exists()
