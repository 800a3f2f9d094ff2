"""The conventions by which datasets store masks among their images, and the image to which each mask belongs."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from posixpath import basename, dirname, splitext

import numpy as np
from PIL import Image

from wsoldeploy.data.files import is_mask_file, list_files, list_input_entries
from wsoldeploy.data.preset_selection import find_background_class
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import (
    CONTAINER_WORDS,
    find_split_word,
    is_container_name,
    normalize_split_name,
    split_words,
)
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.sampling import subsample_evenly

_MASK_WORD = r"masks?|gt|ground[_ -]?truths?|seg|segmentations?|labels?|anno|annotations?|trimaps?"
_MASK_WORD_PATTERN = re.compile(_MASK_WORD)
_MASK_DIRECTORY_PATTERN = re.compile(rf"\b({_MASK_WORD})\b")
# `1_mask`, `1_mask_2` or `mask_1`
_MASK_AFFIX_PATTERN = re.compile(rf"[_. -](?:{_MASK_WORD})(?:[_ -]?\d+| \(\w+\))?$|^(?:{_MASK_WORD})(?:[_ -]|(?=\d))")
_IMAGE_AFFIX_PATTERN = re.compile(r"[_. -](?:image|img)$|^(?:image|img)(?:[_ -]|(?=\d))")
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_PROBE_COUNT, _PROBE_SIZE = 3, 512
_JPEG_NOISE = 16  # gray levels
_MIN_FLAT_FRACTION = 0.9


def select_mask_files(root: Path, paths: Sequence[str]) -> set[str]:
    """Return the masks among the image files `paths`, which are relative to `root`.

    A name only makes a file a candidate, since `with_mask/` and `face_mask.jpg` can be photos. A few files of each
    set of candidates are decoded to decide.
    """
    paths_by_directory = defaultdict(list)
    for path in paths:
        paths_by_directory[path.rpartition("/")[0]].append(path)
    adjacent_candidates, directory_candidates = defaultdict(list), defaultdict[str, list[str]](list)
    for directory_paths in paths_by_directory.values():
        for convention, path in _list_adjacent_candidates(directory_paths):
            adjacent_candidates[convention].append(path)
    mask_paths = _confirm_masks(root, adjacent_candidates.values())
    for directory, directory_paths in paths_by_directory.items():
        if mask_directory := _find_mask_directory(directory):
            directory_candidates[mask_directory] += [path for path in directory_paths if path not in mask_paths]
    # A directory with all the images holds the dataset, as `Dataset_BUSI_with_GT/` does.
    candidate_sets = [group for group in directory_candidates.values() if len(group) + len(mask_paths) < len(paths)]
    glas_paths = (path for group in adjacent_candidates.values() for path in group if is_mask_file(Path(path)))
    return mask_paths.union(_confirm_masks(root, candidate_sets), glas_paths)


def find_mask_paths(root: Path, samples: Sequence[Sample]) -> dict[str, list[Path]]:
    """Return the mask files by sample ID. Samples without one are omitted.

    `root` is searched recursively. If it is a split or an image directory, so are the mask directories beside it.
    """
    root, prefixes = root.absolute(), [""]
    if normalize_split_name(root.name) or is_container_name(root.name):
        siblings = (name for name in list_input_entries(root.parent) if _find_mask_directory(name))
        root, prefixes = root.parent, [f"{name}/" for name in dict.fromkeys([root.name, *siblings])]
    paths = [prefix + path for prefix in prefixes for path in list_files(root / prefix).paths]
    mask_paths = select_mask_files(root, paths)
    sample_ids = {sample.path.absolute(): sample.id for sample in samples}
    masks_by_id = defaultdict(list)
    for mask_path, image_paths in _match_masks(sorted(mask_paths), [path for path in paths if path not in mask_paths]):
        if matched_ids := [sample_ids[root / path] for path in image_paths if root / path in sample_ids]:
            if len({splitext(path)[0] for path in image_paths}) > 1:
                raise InputError(
                    f"The mask {root / mask_path} matches both {image_paths[0]} and {image_paths[1]}: store the masks "
                    "in subdirectories that are named as those of the images."
                )
            for sample_id in matched_ids:
                masks_by_id[sample_id].append(root / mask_path)
    return dict(masks_by_id)


def _find_mask_directory(directory: str) -> str | None:
    """Return the longest leading part of `directory` that ends in a name such as `masks` or `ground_truth`."""
    while directory and not _MASK_DIRECTORY_PATTERN.search(" ".join(split_words(basename(directory)))):
        directory = dirname(directory)
    return directory or None


def _list_adjacent_candidates(paths: Sequence[str]) -> Iterator[tuple[Hashable, str]]:
    """Yield the files of one directory that are named like masks, each with a key for its naming convention."""
    named_paths = {
        path: match[0].strip("0123456789")
        for path in paths
        # The first test is much faster than the second, and rejects nearly all images.
        if _MASK_WORD_PATTERN.search(path.lower()) and (match := _MASK_AFFIX_PATTERN.search(_get_stem(path)))
    }
    image_keys = {get_image_key(path) for path in paths if path not in named_paths} if named_paths else set()
    for path, affix in named_paths.items():
        yield (affix, splitext(path)[1], get_mask_key(path) in image_keys), path
    png_paths = [path for path in paths if path.endswith(".png")]
    if 0 < len(png_paths) < len(paths):  # the Magnetic Tile dataset stores `1.png` beside `1.jpg`
        jpeg_stems = {_get_stem(path) for path in paths if path.lower().endswith(_JPEG_SUFFIXES)}
        yield from ((".png", path) for path in png_paths if _get_stem(path) in jpeg_stems)


def _confirm_masks(root: Path, candidate_sets: Iterable[Sequence[str]]) -> set[str]:
    """Return the union of the sets in which most of the probed files are masks."""
    mask_paths: set[str] = set()
    for paths in candidate_sets:
        probed_paths = subsample_evenly(paths, _PROBE_COUNT)
        if 2 * sum(_is_mask_image(root / path) for path in probed_paths) > len(probed_paths):
            mask_paths.update(paths)
    return mask_paths


def _is_mask_image(path: Path) -> bool:
    """A mask is piecewise constant or two-valued, and has black pixels unless it is all white."""
    try:
        with Image.open(path) as image:
            if image.mode in ("1", "P") and path.suffix.lower() != ".gif":
                return True
            image.thumbnail((_PROBE_SIZE, _PROBE_SIZE), Image.Resampling.NEAREST, reducing_gap=None)
            pixels = np.atleast_3d(np.asarray(image))[..., :3]
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return path.suffix.lower() in (".png", ".bmp", ".gif", ".tif", ".tiff")
    is_black, is_white = pixels <= _JPEG_NOISE, abs(pixels - 255.0) <= _JPEG_NOISE
    flat_fraction = max((pixels == np.roll(pixels, 1, axis=1)).mean(), (is_black | is_white).mean())
    return bool(flat_fraction >= _MIN_FLAT_FRACTION and (is_black.all(axis=2).any() or is_white.all()))


def _match_masks(mask_paths: Sequence[str], image_paths: Sequence[str]) -> Iterable[tuple[str, list[str]]]:
    """Yield each mask with the images to which it can belong."""
    images_by_key, images_by_location = defaultdict(list), defaultdict(list)
    for path in image_paths:
        images_by_key[get_image_key(path)].append(path)
        images_by_location[dirname(path), get_image_key(path)].append(path)
    words_by_directory = {directory: _get_directory_words(directory) for directory, _ in images_by_location}
    image_words = set[str]().union(*words_by_directory.values())
    directory_names = {basename(directory) for directory in words_by_directory}
    for mask_path in mask_paths:
        directory, key = dirname(mask_path), get_mask_key(mask_path)
        if directory in words_by_directory:
            yield mask_path, images_by_location.get((directory, key), [])
            continue
        if (name := basename(directory)) not in directory_names and get_image_key(f"{name}.") in images_by_key:
            directory, key = dirname(directory), get_image_key(f"{name}.")  # a directory of masks per image
        elif key not in images_by_key:
            key = re.sub(r"[_-]\d+$", "", key)  # numbered instances
        words = _get_directory_words(directory) & image_words
        candidates = [path for path in images_by_key.get(key, []) if words <= words_by_directory[dirname(path)]]
        exact_matches = [path for path in candidates if words == words_by_directory[dirname(path)]]
        yield mask_path, exact_matches or _select_annotated_images(candidates, directory)


def _select_annotated_images(paths: list[str], mask_directory: str) -> list[str]:
    """Of images with the same name, exclude the negatives. MVTec's `ground_truth` covers only the test split."""
    if len(paths) > 1:
        paths = [
            p for p in paths if not find_background_class([basename(dirname(p))], None, is_histology=False)
        ] or paths
    if "ground_truth" in mask_directory.split("/"):
        paths = [path for path in paths if "test" in _get_directory_words(dirname(path))] or paths
    return paths


def _get_directory_words(directory: str) -> set[str]:
    words = (word for word in split_words(directory) if word not in CONTAINER_WORDS)
    return {find_split_word(word) or word for word in words}


def _get_stem(path: str) -> str:
    return basename(path).rpartition(".")[0].lower()


def get_image_key(path: str) -> str:
    """Return the part of an image's name that its masks share."""
    return _IMAGE_AFFIX_PATTERN.sub("", _get_stem(path))


def get_mask_key(path: str) -> str:
    """Return the `get_image_key` of a mask's image."""
    return _IMAGE_AFFIX_PATTERN.sub("", _MASK_AFFIX_PATTERN.sub("", _get_stem(path), count=1))
