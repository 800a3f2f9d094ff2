"""The splits of a dataset, and their names."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from wsoldeploy.data.samples import Sample

UNSPLIT = "all"  # the name of the only split of a dataset that defines no splits
SPLIT_NAMES = ("train", "val", "test")
IMAGE_WORDS = frozenset(["image", "images", "img", "imgs", "jpegimages", "jpg", "jpeg", "png", "photos", "input"])
CONTAINER_WORDS = IMAGE_WORDS | {"data", "dataset", "dir", "files", "set"}  # say nothing about a directory's content

_SPLITS_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valcl", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "testset"), "test"),
}
_QUALIFIER_WORDS = CONTAINER_WORDS | {"split", "list", "labels", "public", "private", "a", "b", "v"}
_WORD_PATTERN = re.compile(r"\d+|[A-Z]+(?=[A-Z][a-z]{2})|[A-Z]*[^\W\d_A-Z]+|[A-Z]+")


@dataclass(frozen=True)
class Split:
    samples: list[Sample]
    empty_classes: list[str] = field(default_factory=list)
    annotations_path: Path | None = None  # where `evaluate` reads the ground truth
    directory: Path | None = None  # to which the sample IDs are relative


SplitLoaders = dict[str, Callable[[], Split]]


@dataclass
class Layout:
    """How a dataset was read."""

    description: str
    split_loaders: SplitLoaders = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # each inference, as a sentence
    source_paths: list[Path] = field(default_factory=list)  # the tables, lists and metadata that define the samples
    ignored_paths: dict[Path, str] = field(default_factory=dict)  # the reason for a file or a whole directory
    is_histology: bool = False
    allows_shared_groups: bool = False  # between splits


@lru_cache(4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lowercase words and numbers: `PublicTest_2017` gives public, test and 2017."""
    return tuple(word.casefold() for word in _WORD_PATTERN.findall(name))


def is_container_name(name: str) -> bool:
    """Return whether a directory's name, such as `images_001` or `Data`, is neither a class nor a split."""
    words = {word for word in split_words(name) if not word.isdigit() and word != "part"}
    return bool(words) and words <= CONTAINER_WORDS


def find_split_word(name: str) -> str | None:
    """Return the split that any word of `name` denotes, as in `ISIC_2019_Training_Input`. `train_val` is "train"."""
    split_names = {_SPLITS_BY_WORD[word] for word in split_words(name) if word in _SPLITS_BY_WORD}
    if split_names == {"train", "val"}:
        return "train"
    return split_names.pop() if len(split_names) == 1 else None


def list_non_split_words(name: str) -> list[str]:
    """Return the words that are neither a split's name nor a qualifier of one, such as `images` or a year."""
    return [
        word
        for word in split_words(name)
        if not (word in _SPLITS_BY_WORD or word in _QUALIFIER_WORDS or word.isdigit())
    ]


@lru_cache(4096)
def normalize_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for names such as `Validation` and `train_images`, but None for `test_tube`."""
    return None if list_non_split_words(name) else find_split_word(name)
