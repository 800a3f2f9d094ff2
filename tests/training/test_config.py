from pathlib import Path

import pytest

from tests.support.files import ROOT, write_lines
from tests.support.training import get_parameter_defaults, write_distinct_images, write_method_recipe
from wsoldeploy import InputError, train
from wsoldeploy.data.dataset import load_dataset
from wsoldeploy.data.task_options import TaskOptions
from wsoldeploy.training.config import TrainConfig, load_method_configs
from wsoldeploy.training.methods.registry import DEFAULT_METHOD, STUDY_METHOD_NAMES

pytestmark = pytest.mark.slow

LABELED, UNLABELED = ["a/1", "b/2"], ["1", "2"]


def resolve_config(image_names=LABELED, **arguments):
    return TrainConfig.resolve(load_dataset(write_distinct_images("data", image_names)), **arguments)


@pytest.mark.parametrize(
    ("image_names", "arguments", "expected_method", "expected_source"),
    [
        (LABELED, {}, "frozen-vit", "auto"),
        (UNLABELED, {}, "detector", "tokencut"),
        (UNLABELED, {"pseudo": "lost"}, "detector", "lost"),
        (LABELED, {"method": "cam"}, "cam", "auto"),
        (LABELED, {"method": "Detector"}, "detector", "tokencut"),
        (LABELED, {"preset": "histology"}, "tissue", "tissue"),
        (LABELED, {"pseudo": "tissue"}, "tissue", "tissue"),
        (LABELED, {"preset": "histology", "background": "a"}, "tumor", "tumor"),
        (LABELED, {"pseudo": "tissue", "background": "a"}, "tissue", "tissue"),
        (LABELED, {"pseudo": "multi-label"}, "multi-label", "multi-label"),
        (LABELED, {"method": "multi-label", "pseudo": "auto"}, "multi-label", "multi-label"),
        (LABELED, {"method": "tissue"}, "tissue", "tissue"),
        (LABELED, {"method": "Tissue"}, "tissue", "tissue"),
    ],
)
def test_resolve_selects_method_and_source(image_names, arguments, expected_method, expected_source):
    config = resolve_config(image_names, **arguments)
    assert [method.name for method in config.methods] == [expected_method]
    assert config.source.name == expected_source


@pytest.mark.parametrize(("method", "expected_source"), [("detector", "tokencut"), ("tissue", "tissue")])
def test_resolve_selects_source_for_method_of_recipe(method, expected_source):
    assert resolve_config(method=write_method_recipe("custom.toml", method)).source.name == expected_source


@pytest.mark.parametrize(
    ("cells", "arguments", "expected"),
    [
        (["a;b", ""], {}, ("multi-label", None)),
        (["a;b", "ok"], {}, ("multi-label", "ok")),
        (["a", ""], {"preset": "photos"}, ("multi-label", None)),
        (["a", ""], {}, ("anomaly", "background")),
    ],
)
def test_resolve_selects_multi_label_method_from_labels(cells, arguments, expected):
    write_lines("data/labels.csv", "path,labels", *(f"{index}.png,{cell}" for index, cell in enumerate(cells, start=1)))
    config = resolve_config(UNLABELED, **arguments)
    assert (config.methods[0].name, config.background_class) == expected


def test_resolve_selects_histology_for_glas():
    write_distinct_images("data", ["train_1"])
    Path("data/train_1.png").rename("data/train_1.bmp")
    write_lines("data/Grade.csv", "name,patient ID, grade (GlaS)", "train_1,1, benign")
    assert resolve_config([]).source.name == "tissue"


def test_resolve_passes_histology_arguments_to_source_and_task():
    config = resolve_config(preset="histology", backbone="resnet18", background="a", window=128, mpp=0.5)
    assert config.source.backbone == "resnet18"
    assert config.task_options == TaskOptions("histology", "a", 128, 0.5)


def test_resolve_has_defaults_of_train():
    defaults, train_defaults = get_parameter_defaults(TrainConfig.resolve), get_parameter_defaults(train)
    del defaults["dataset"]
    assert defaults == {name: train_defaults[name] for name in defaults}


def test_resolve_overrides_recipe_with_arguments():
    text = 'format_version = 1\nmethod = "has"\n[settings]\nepochs = 50\ndrop_rate = 0.9\n'
    Path("Custom.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (method,) = resolve_config(method=Path("Custom.TOML"), epochs=2).methods
    assert method.schedule.epochs == 2
    assert method.options.drop_rate == 0.9
    assert method.options.backbone == "resnet50.tv_in1k"


@pytest.mark.parametrize(
    ("arguments", "parameter", "message"),
    [
        ({"window": 128}, "window", "applies only to the presets anomaly and histology"),
        ({"mpp": 1}, "mpp", "applies only to histology tiles"),
        ({"preset": "photos", "background": "a"}, "background", "applies only to the presets anomaly and histology"),
        ({"preset": "histology", "pseudo": "lost"}, "method", "require each other"),
        ({"preset": "photos", "pseudo": "tissue"}, "method", "require each other"),
        ({"preset": "magic"}, "preset", "must be one of photos, histology"),
        ({"method": "cam,detector"}, "method", "cannot combine detector"),
        ({"method": ["cam", "CAM"]}, "method", "the same name"),
        ({"method": "magic"}, "method", "not 'magic'"),
        ({"method": "objects"}, "method", "not 'objects'"),
        ({"pseudo": "magic"}, "pseudo", "not 'magic'"),
        ({"clusters": 2}, "clusters", "applies to images without labels"),
        ({"method": "detector", "per_class": 5}, "per_class", "does not apply to detector"),
        ({"prompts": "prompts.csv"}, "prompts", "applies only to the source clip"),
        ({"pseudo": "rpn", "rpn_weights": "missing.pth"}, "rpn_weights", "does not exist"),
        ({"backbone": "resnet18"}, "backbone", "does not apply to frozen-vit"),
        ({"epochs": 0}, "epochs", "not 0"),
        ({"val_share": 1}, "val_share", "not 1"),
        ({"device": "tpu"}, "device", "not 'tpu'"),
    ],
)
def test_resolve_rejects_invalid_argument(arguments, parameter, message):
    with pytest.raises(InputError, match=message) as error_info:
        resolve_config(**arguments)
    assert error_info.value.parameter == parameter


@pytest.mark.parametrize(
    ("line", "message"),
    [("drop_rat = 0.5", "no setting 'drop_rat'"), ("drop_rate = 2", "drop_rate: "), ("epochs = ", "not valid TOML")],
)
def test_load_method_configs_rejects_invalid_recipe(line, message):
    with pytest.raises(InputError, match=message):
        load_method_configs([str(write_method_recipe("custom.toml", "has", line))])


def test_load_method_configs_rejects_missing_recipe():
    with pytest.raises(InputError, match=r"missing\.toml does not exist"):
        load_method_configs(["missing.toml"])


@pytest.mark.parametrize("method", [name for name in STUDY_METHOD_NAMES if name != DEFAULT_METHOD])
def test_paper_recipe_has_full_settings(method):
    (config,) = load_method_configs([str(ROOT / f"export/papers/{method}.toml")])
    assert config.method_class.method_name == method
    assert config.get_settings().get("frozen", 0) == 0
    assert config.schedule.batch_size >= 32
