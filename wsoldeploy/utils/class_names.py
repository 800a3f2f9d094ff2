"""Normalizing, sorting and matching class names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def normalize_class_name(name: str) -> str:
    """Remove a numeric prefix and underscores: `004.Groove_billed_Ani` becomes `Groove billed Ani`."""
    without_prefix = re.sub(r"^\d+[._]+(?=[^\W\d])", "", unicodedata.normalize("NFC", name))
    return " ".join(without_prefix.replace("_", " ").split()) or name


def sort_class_names(names: Iterable[str]) -> list[str]:
    """Return the distinct names in class index order: numbers by value, then all other names lexicographically."""
    return sorted(set(names), key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))


def find_class_index(name: str, classes: Sequence[str]) -> int | None:
    """Return the index of the exact match, or else of the only match that ignores case and numeric prefixes."""
    if name in classes:
        return classes.index(name)
    key = _get_match_key(name)
    indices = [index for index, class_name in enumerate(classes) if _get_match_key(class_name) == key]
    return indices[0] if len(indices) == 1 else None


def match_labels_to_classes(labels: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """Return the class index of each known label. A numeric label is an index, unless class names are numeric."""
    has_numeric_names = any(name.isdecimal() for name in classes)
    indices = {
        label: int(label) if label.isdecimal() and not has_numeric_names else find_class_index(label, classes)
        for label in set(labels)
    }
    return {label: index for label, index in indices.items() if index is not None and index < len(classes)}


def _get_match_key(name: str) -> str:
    return normalize_class_name(name).replace("-", " ").casefold()
