"""The example images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.utils.files import get_resource_path

DATA_DIRECTORY = Path(__file__).with_name("example_data")

_FIRST_PHOTO = "parthenon.jpg"
_TISSUE_NOTE = "This is skin, and glas was trained on colon: it outlines the epithelium, but cannot grade it."


class Example(NamedTuple):
    """A featured example has a `caption`, and also selects a model and a class."""

    path: Path
    caption: str = ""
    note: str = ""  # shown with each result for the image
    model: str = ""
    class_name: str = ""


def list_photo_paths() -> list[Path]:
    return sorted(get_resource_path("examples").glob("*.jpg"), key=lambda path: (path.name != _FIRST_PHOTO, path.name))


def list_featured_examples() -> list[Example]:
    photo_path = get_resource_path("examples") / "astronaut.jpg"
    return [
        Example(photo_path, "Class: shuttle", model="imagenet"),
        Example(photo_path, "Second class: helmet", model="imagenet", class_name="crash helmet"),
        Example(DATA_DIRECTORY / "skin.jpg", "Tissue", _TISSUE_NOTE, "glas"),
    ]


def index_examples(extra_paths: Sequence[Path]) -> dict[str, Example]:
    """A key includes the file name, so that it cannot select another image after a restart with other examples."""
    examples = [*map(Example, [*extra_paths, *list_photo_paths()]), *list_featured_examples()]
    return {f"example-{index}/{example.path.name}": example for index, example in enumerate(examples)}
