"""What the sources of pseudo boxes and of pseudo masks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from wsoldeploy.serving.demo.errors import create_load_error
from wsoldeploy.utils.errors import InputError, RuntimeEnvironmentError


class Style(NamedTuple):
    """The colors are Okabe and Ito's. Each has its own dash pattern, so that color is not the only cue."""

    name: str
    color: str
    dash_pattern: str
    caption: str


GROUND_TRUTH_STYLE = Style("Ground truth", "#999999", "none", "Yours. It is not used for selection.")


@contextmanager
def convert_load_errors() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError("It needs the train extra, or a Space without --lite.") from error
    except RuntimeEnvironmentError as error:
        raise create_load_error("This source", error) from error
