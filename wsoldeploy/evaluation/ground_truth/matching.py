"""Matching the image names in annotations to samples."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from posixpath import splitext
from urllib.parse import unquote

from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import normalize_split_name
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.decoding.file_types import IMAGE_SUFFIXES
from wsoldeploy.vision.slides import SLIDE_SUFFIXES

logger = logging.getLogger(__name__)

_Components = tuple[str, ...]  # the stem, then its directories from the innermost to the outermost

_UPLOAD_PREFIX_PATTERN = re.compile(r"(?!(19|20)\d{6})[0-9a-f]{8}(-|__)")  # Label Studio's hash, which is not a date


class AmbiguousNameError(InputError):
    """An annotation's image name matches several samples."""


def match_annotations_to_samples[Annotation](
    annotations: Mapping[str, Annotation],
    samples: Sequence[Sample],
    source_path: Path,
    unmatched_keys: list[str] | None = None,
) -> dict[str, Annotation]:
    """Return the annotations by sample ID. If there are any, `unmatched_keys` receives the other keys.

    A sample takes the key that equals its ID, or else the longest key that ends its path, with or without the file
    suffix. The remaining keys may be paths on another machine, and are matched by their last components.
    """
    sample_ids_by_key = defaultdict(list)
    for sample in samples:
        components = sample.path.absolute().as_posix().split("/")
        paths = [sample.id, *("/".join(components[start:]) for start in range(len(components)))]
        if key := next((key for path in paths for key in (path, splitext(path)[0]) if key in annotations), None):
            sample_ids_by_key[key].append(sample.id)
    keys_by_id = {
        key if key in sample_ids else _get_only_sample_id(key, sample_ids, source_path): key
        for key, sample_ids in sample_ids_by_key.items()
    }
    if len(keys_by_id) < min(len(samples), len(annotations)):
        remaining_keys = [key for key in annotations if key not in sample_ids_by_key]
        keys_by_id |= _match_foreign_keys(remaining_keys, samples, keys_by_id, source_path)
    if keys_by_id and unmatched_keys is not None:
        unmatched_keys += sorted(annotations.keys() - set(keys_by_id.values()))
    return {sample_id: annotations[key] for sample_id, key in keys_by_id.items()}


def _match_foreign_keys(
    keys: Sequence[str], samples: Sequence[Sample], matched_ids: Collection[str], source_path: Path
) -> dict[str, str]:
    """Return the key by sample ID. Pairs with more path components in common are matched first."""
    directory_names = {name for sample in samples for name in _split_path(sample.id)[1:]}
    sample_paths = {
        sample.id: _split_path(sample.path.absolute().as_posix()) for sample in samples if sample.id not in matched_ids
    }
    stems = {components[0] for components in sample_paths.values()}
    key_paths = {key: components for key in keys if (components := _split_key(key, stems))}
    keys_by_id: dict[str, str] = {}
    for depth in range(max(map(len, key_paths.values()), default=0), 0, -1):
        ids_by_suffix, keys_by_suffix = _group_by_suffix(sample_paths, depth), _group_by_suffix(key_paths, depth)
        for suffix in sorted(keys_by_suffix.keys() & ids_by_suffix.keys()):
            sample_ids = ids_by_suffix[suffix]
            sample_path = sample_paths[sample_ids[0]]
            candidates = [
                key
                for key in keys_by_suffix[suffix]
                if not _is_other_image(key_paths[key], sample_path, directory_names)
            ]
            if not candidates:
                continue
            sample_id = _get_only_sample_id(candidates[0], sample_ids, source_path)
            if len(candidates) > 1:
                raise InputError(
                    f"'{candidates[0]}' and '{candidates[1]}' in {source_path} both match {sample_id}: "
                    "rename one, or keep the images in directories of these names."
                )
            keys_by_id[sample_id] = candidates[0]
            del sample_paths[sample_id], key_paths[candidates[0]]
    if keys_by_id:
        sample_id, key = next(iter(keys_by_id.items()))
        logger.info("%d images were matched by file name, such as %r to %r.", len(keys_by_id), sample_id, key)
    return keys_by_id


def _is_other_image(key_path: _Components, sample_path: _Components, directory_names: set[str]) -> bool:
    """Return whether the key's first differing directory is another class or split, where file names may repeat."""
    for names in zip(key_path, sample_path, strict=False):
        if names[0] != names[1]:
            return names[0] in directory_names or len(set(map(normalize_split_name, names)) - {None}) == 2
    return False


def _split_key(key: str, stems: Collection[str]) -> _Components | None:
    """Return the components of `key`, or None if its file name is not among `stems`."""
    url_path = key.partition("?d=")[2] or key.partition("?")[0]  # Label Studio serves local files as ?d=<path>
    for stem, *parents in map(_split_path, (unquote(url_path).replace("\\", "/"), key)):
        prefix = _UPLOAD_PREFIX_PATTERN.match(stem)
        for candidate in (stem, stem[prefix.end() :] if prefix else stem):
            if candidate in stems:
                return candidate, *parents
    return None


def _split_path(path: str) -> _Components:
    """Ignore case, the Unicode normalization form and the file type, which change when images are copied."""
    *parents, name = unicodedata.normalize("NFC", path).casefold().split("/")
    stem, suffix = splitext(name)
    is_image_suffix = suffix in IMAGE_SUFFIXES or suffix in SLIDE_SUFFIXES
    return (stem if is_image_suffix else name).removesuffix(".ome"), *reversed(parents)


def _group_by_suffix(paths: Mapping[str, _Components], depth: int) -> dict[_Components, list[str]]:
    groups = defaultdict(list)
    for name, components in paths.items():
        if len(components) >= depth:
            groups[components[:depth]].append(name)
    return groups


def _get_only_sample_id(key: str, sample_ids: Sequence[str], source_path: Path) -> str:
    first_id, *other_ids = sorted(sample_ids)
    if other_ids:
        raise AmbiguousNameError(f"'{key}' in {source_path} matches {first_id} and {other_ids[0]}: add its directory.")
    return first_id
