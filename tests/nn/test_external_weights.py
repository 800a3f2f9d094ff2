"""Checkpoints as training frameworks write them."""

import argparse
import sys
from collections import OrderedDict, defaultdict
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from wsoldeploy import InputError
from wsoldeploy.nn.external_weights import read_checkpoint_tensors, select_state_dict

pytestmark = pytest.mark.slow

PATH = Path("weights.ckpt")


def create_state(seed):
    torch.manual_seed(seed)
    features = nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2))
    return nn.Sequential(OrderedDict(features=features, fc=nn.Linear(2, 2))).state_dict()


def rename_keys(state, old, new):
    return {key.replace(old, new, 1): tensor for key, tensor in state.items()}


def add_prefix(prefix, state):
    return rename_keys(state, "", prefix)


def load_state(contents=None, **save_options):
    if contents is not None:
        torch.save(contents, PATH, **save_options)
    return select_state_dict(read_checkpoint_tensors(PATH), STATE, "fc")


def assert_expected_state(actual):
    torch.testing.assert_close(actual, dict(STATE), atol=0, rtol=0)


class FileCreator:
    def __reduce__(self):
        return open, ("created.txt", "w")


STATE, OTHER_STATE = create_state(0), create_state(1)
METADATA = {"args": argparse.Namespace(lr=0.1), "accuracy": np.float64(0.9), "losses": np.ones(3, np.float32)}
CHECKPOINTS = {
    "plain": STATE,
    "data parallel": add_prefix("module.", STATE),
    "compiled DDP": {"model": add_prefix("_orig_mod.module.", STATE)},
    "inner wrapper": rename_keys(STATE, "features.", "features.module."),
    "lightning": {"epoch": 3, "state_dict": {**add_prefix("model.net.", STATE), "loss.weight": torch.ones(2)}},
    "script": {"model_state_dict": STATE, "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}}},
    "tuple": (STATE, 3),
    "timm EMA": {"state_dict": OTHER_STATE, "state_dict_ema": STATE},
    "lightning EMA": {"state_dict": add_prefix("model.", OTHER_STATE) | add_prefix("ema.module.", STATE)},
    "averaged model": {"n_averaged": torch.tensor(5), **add_prefix("module.", STATE)},
    "EMA without buffers": {"model": STATE, "ema": {"features.0.weight": torch.ones(2, 3, 1, 1)}},
    "identical copies": {"best": STATE, "last": create_state(0)},
    "dropout in head": rename_keys(STATE, "fc.", "fc.1."),
    "metadata": {"net": STATE, "path": Path("a"), "history": defaultdict(list, loss=[1]), **METADATA},
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_select_state_dict_unwraps_checkpoint(name, caplog):
    assert_expected_state(load_state(CHECKPOINTS[name]))
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_read_checkpoint_tensors_recognizes_safetensors_by_content():
    save_file(add_prefix("model.", STATE), PATH)
    assert_expected_state(load_state())


def test_read_checkpoint_tensors_needs_no_framework(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lightning", module := ModuleType("lightning"))
        module.AttributeDict = type("AttributeDict", (dict,), {"__module__": "lightning"})
        torch.save({"state_dict": STATE, "hyper_parameters": module.AttributeDict(lr=0.1)}, PATH)
    assert_expected_state(load_state())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"model": STATE, "hook": FileCreator()}, r"could execute code: '_?io\.open'"),
        (nn.Linear(1, 1), r"'torch.nn.modules.linear.Linear'\. Save only the weights"),
        (STATE | add_prefix("module.", OTHER_STATE), "two different tensors for 'features.0.weight'"),
    ],
)
def test_read_checkpoint_tensors_rejects_code_and_conflicts(contents, message):
    with pytest.raises(InputError, match=message):
        load_state(contents)
    assert not Path("created.txt").exists()


def test_read_checkpoint_tensors_rejects_legacy_format():
    with pytest.raises(InputError, match="is a plain pickle"):
        load_state({"model": STATE, "hook": FileCreator()}, _use_new_zipfile_serialization=False)
    assert not Path("created.txt").exists()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"student": STATE, "teacher": OTHER_STATE}, "several such networks, under 'student', 'teacher'"),
        (
            rename_keys(STATE, "fc.", "head."),
            "lacks 'fc.weight', 'fc.bias', and has 'head.weight', 'head.bias' instead",
        ),
        (rename_keys(STATE, "fc.", "fc.0.") | {"fc.2.weight": torch.ones(2, 2)}, "lacks 'fc.weight'"),
        ({"epoch": 1}, "lacks 'features.0.weight', 'features.0.bias' and 6 more$"),
    ],
)
def test_select_state_dict_names_mismatch(contents, message):
    with pytest.raises(ValueError, match=message):
        load_state(contents)


def test_select_state_dict_keeps_extra_layer_of_known_module():
    assert load_state(STATE | {"features.2.weight": torch.ones(1)}).keys() - STATE.keys() == {"features.2.weight"}


def test_select_state_dict_warns_of_unknown_module(caplog):
    assert_expected_state(load_state(STATE | {"fc2.weight": torch.ones(2, 2)}))
    assert caplog.messages == ["These weights are not part of the architecture, and are ignored: 'fc2.weight'"]
