"""Validation of the arguments of public functions."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path

from wsoldeploy.utils.constants import PARAMETER_RANGES, StrPath
from wsoldeploy.utils.errors import InputError

_REAL_PARAMETERS = ("mpp", "threshold", "val_share")


def validate_ranges(**arguments: float | None) -> None:
    """Raise `InputError` unless each argument is None or within its entry in `PARAMETER_RANGES`."""
    for name, value in arguments.items():
        minimum, maximum = PARAMETER_RANGES[name]
        number_type, type_name = (Real, "a number") if name in _REAL_PARAMETERS else (Integral, "an integer")
        if value is not None and not (isinstance(value, number_type) and minimum <= value <= (maximum or value)):
            bounds = f"from {minimum} to {maximum}" if maximum else f"of at least {minimum}"
            raise InputError(f"`{name}` must be {type_name} {bounds}, not {value!r}.")


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}.")


def reject_arguments(reason: str, /, **arguments: object) -> None:
    """Raise `InputError` for the first argument that is not None. `reason` follows its name in the message."""
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"`{name}` {reason}.")


def parse_names(value: StrPath | Iterable[StrPath] | None) -> list[str]:
    """Return the distinct names in one or more comma-separated strings. The path of an existing file is not split."""
    texts = map(str, value if isinstance(value, Iterable) and not isinstance(value, str) else filter(None, [value]))
    names = (name for text in texts for name in ([text] if Path(text).is_file() else text.split(",")))
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def to_optional_path(value: StrPath | None) -> Path | None:
    return None if value is None else Path(value)
