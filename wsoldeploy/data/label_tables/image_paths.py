"""Finding the image file that a table's cell or a list's line names."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from unicodedata import normalize

from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.data.splits import find_split_word
from wsoldeploy.utils.errors import InputError


class ImageFinder:
    """Finds images by names that may lack their suffix or leading directories, or have those of another machine."""

    def __init__(self, root: Path, list_paths: Callable[[], Sequence[str]]) -> None:
        """`list_paths` returns the images relative to `root`. It is called only when a name has to be searched."""
        self.root, self._list_paths = root, list_paths
        self._root_prefix = os.path.join(root, "")
        self._indices: dict[int, dict[str, str | list[str]]] = {}

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self._root_prefix + path) or (os.path.isabs(path) and os.path.isfile(path))

    def find_images(self, name: str) -> list[str]:
        """Return the images whose paths end with `name`, after any leading directories that exist nowhere."""
        *directories, file_name = name.split("/")
        depth = 0
        while depth < len(directories) and _fold_name(directories[-1 - depth]) in self._directory_names:
            depth += 1
        matches = self._get_index(depth).get(_get_key(name, depth), [])
        if isinstance(matches, str):
            return [matches]
        exact_matches = (path for path in matches if file_name in (base := path.rpartition("/")[2], _get_stem(base)))
        return list(exact_matches) or matches

    def find_image(self, name: str, split_name: str | None, location: Callable[[], str]) -> str | None:
        """Of several matches, return the one in the directory of `split_name`. Validation images may be in `train/`."""
        paths = self.find_images(name)
        if len(paths) == 1:
            return paths[0]
        for preferred_name in (split_name, "train"):
            if preferred_paths := [path for path in paths if find_path_split(path) == preferred_name]:
                paths = preferred_paths
                break
        if len(paths) > 1:
            raise InputError(
                f"{location()} names '{name}', which matches both {paths[0]} and {paths[1]}: write its whole path, or "
                "pass its directory as `images`."
            )
        return paths[0] if paths else None

    @cached_property
    def _directory_names(self) -> set[str]:
        directories = {path.rpartition("/")[0] for path in self._list_paths()}
        return {_fold_name(name) for directory in directories for name in directory.split("/") if name}

    def _get_index(self, depth: int) -> dict[str, str | list[str]]:
        """A single match is stored without a list, which saves 90 MB for a million images."""
        if depth not in self._indices:
            index = self._indices[depth] = {}
            for path in self._list_paths():
                match = index.setdefault(key := _get_key(path, depth), path)
                if isinstance(match, list):
                    match.append(path)
                elif match is not path:
                    index[key] = [match, path]
        return self._indices[depth]


def find_path_split(path: str) -> str | None:
    """Return the split that the first directory with a split's name denotes."""
    return _find_directory_split(path.rpartition("/")[0])


@lru_cache(4096)
def _find_directory_split(directory: str) -> str | None:
    return next(filter(None, map(find_split_word, directory.split("/"))), None)


def _get_key(path: str, depth: int) -> str:
    """Return the stem with `depth` directories. A spreadsheet turns the ID 007 into 7, and pandas into 7.0."""
    directory, _, file_name = path.rpartition("/")
    stem = _get_stem(file_name)
    if (number := stem.removesuffix(".0")).isdecimal():
        stem = number.lstrip("0")
    return _fold_name("/".join([*directory.split("/")[-depth:], stem]) if depth else stem)


def _get_stem(file_name: str) -> str:
    return file_name.rpartition(".")[0] if has_image_suffix(file_name) else file_name


def _fold_name(name: str) -> str:
    return normalize("NFC", name).lower()
