"""Exception types, and the validation of arguments."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from wsoldeploy import ImageError, InputError, ModelError, RuntimeEnvironmentError, UsageError
from wsoldeploy.utils import extras
from wsoldeploy.utils.arguments import parse_names, reject_arguments, validate_ranges
from wsoldeploy.utils.errors import convert_memory_errors, format_exception, format_truncated_list


@pytest.mark.parametrize("error_type", [InputError, ModelError, RuntimeEnvironmentError])
def test_usage_error_is_base_class(error_type):
    assert error_type.__bases__ == (UsageError,)


@pytest.mark.parametrize("error_type", [UsageError, ImageError])
def test_value_error_is_base_class(error_type):
    assert error_type.__bases__ == (ValueError,)


@pytest.mark.parametrize(
    ("message", "expected"), [("`val_share` conflicts with `group`.", "val_share"), ("a.csv has no rows.", None)]
)
def test_parameter_is_first_name_in_message(message, expected):
    assert InputError(message).parameter == expected


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.empty(2**60, np.uint8), lambda: cv2.repeat(np.zeros((1, 1), np.uint8), 2**30, 2**30)],
    ids=["numpy", "opencv"],
)
def test_convert_memory_errors_raises_image_error(allocate):
    with pytest.raises(ImageError, match="out of memory"), convert_memory_errors():
        allocate()


def test_convert_memory_errors_propagates_other_errors():
    with pytest.raises(KeyError), convert_memory_errors():
        raise KeyError


@pytest.mark.parametrize(("error", "expected"), [(OSError("two\n  lines"), "two lines"), (KeyError(), "KeyError")])
def test_format_exception_returns_one_line(error, expected):
    assert format_exception(error) == expected


@pytest.mark.parametrize(("items", "expected"), [("ab", "'a', 'b'"), ("abcde", "'a', 'b' and 3 more")])
def test_format_truncated_list_counts_remainder(items, expected):
    assert format_truncated_list(list(items), 2) == expected


@pytest.mark.parametrize(
    ("name", "valid_value", "invalid_value", "expected"),
    [
        ("threshold", 1, 1.01, "`threshold` must be a number from 0 to 1, not 1.01."),
        ("threshold", 0, float("nan"), "`threshold` must be a number from 0 to 1, not nan."),
        ("epochs", np.int64(2), 2.5, "`epochs` must be an integer from 1 to 1000, not 2.5."),
        ("seed", None, "1", "`seed` must be an integer from 0 to 4294967295, not '1'."),
        ("window", 64, 63, "`window` must be an integer of at least 64, not 63."),
    ],
)
def test_validate_ranges_rejects_only_invalid_value(name, valid_value, invalid_value, expected):
    validate_ranges(**{name: valid_value})
    with pytest.raises(InputError) as error_info:
        validate_ranges(**{name: invalid_value})
    assert str(error_info.value) == expected
    assert error_info.value.parameter == name


def test_reject_arguments_names_first_value_that_is_not_none():
    with pytest.raises(InputError, match=r"^`threshold` requires a model\.$"):
        reject_arguments("requires a model", mpp=None, threshold=0)


@pytest.mark.parametrize(
    ("value", "expected"), [(None, []), ("a, b,,a", ["a", "b"]), (["a,b", Path("c")], ["a", "b", "c"])]
)
def test_parse_names_splits_at_commas(value, expected):
    assert parse_names(value) == expected


def test_parse_names_keeps_existing_path():
    Path("a,b.toml").touch()
    assert parse_names("a,b.toml") == ["a,b.toml"]


def test_require_extra_names_missing_module(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "timm")
    with pytest.raises(RuntimeEnvironmentError, match=r"timm is not installed.*--extra train"):
        extras.require_extra("train")
