"""Parsing of the labels in table cells and directory names, which may spell a class differently or hold several."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import NamedTuple

from wsoldeploy.utils.errors import format_truncated_list

# How R, pandas and Excel write a missing value
MISSING_VALUES = frozenset(
    [
        *("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null"),
        *("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"),
    ]
)

_INVISIBLE_PATTERN = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_FLOAT_INTEGER_PATTERN = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[eE]\+0\d")  # as pandas and NumPy write integers
_LIST_PATTERN = re.compile(r"\[(.*)\]|\{(.*)\}|\((['\"].*|[\d, ]*)\)|set\(\)")
_QUOTED_PATTERN = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_AMBIGUOUS_SEPARATORS = ",+&/ "
_MIN_NAMES_PER_CASE = 10


class ParsedLabels(NamedTuple):
    labels_by_cell: dict[str, tuple[str, ...]]
    notes: list[str]


def clean_label(text: str) -> str:
    """Normalize Unicode, whitespace and integers such as `1.0`."""
    text = " ".join(_INVISIBLE_PATTERN.sub("", unicodedata.normalize("NFC", text)).split())
    return (
        str(int(number))
        if _FLOAT_INTEGER_PATTERN.fullmatch(text) and (number := Decimal(text)) == int(number)
        else text
    )


def get_label_key(text: str) -> str:
    """Return a key that is equal for equivalent spellings, such as `Red_Fox` and `red fox`, or `07` and `7.0`."""
    text = unicodedata.normalize("NFKC", clean_label(text)).casefold()
    return (text.lstrip("0") or "0") if text.isdecimal() else re.sub(r"(?<=\w)[_-](?=\w)", " ", text)


def parse_labels(
    cell_counts: Mapping[str, int], *, is_plural: bool = False, single_labels: Collection[str] = ()
) -> ParsedLabels:
    """Split each cell into labels, and give each class its most frequent spelling.

    Args:
        cell_counts: The number of images with each cell.
        is_plural: Whether the cells are declared to be lists, as by the header `labels`.
        single_labels: Cells that are never split.
    """
    parts_by_cell, notes = _split_cells([cell for cell in cell_counts if cell not in single_labels], is_plural)
    parts_by_cell |= {cell: [clean_label(cell)] for cell in cell_counts if cell in single_labels}
    spelling_counts = Counter[str]()
    for cell, parts in parts_by_cell.items():
        spelling_counts.update(dict.fromkeys(parts, cell_counts[cell]))
    names = _select_spellings(spelling_counts)
    if respellings := [f"{text} -> {name}" for text, name in sorted(names.items()) if text != name]:
        notes.append(f"Equivalent spellings of a label were merged: {format_truncated_list(respellings)}.")
    labels = {cell: tuple(sorted({names[part] for part in parts})) for cell, parts in parts_by_cell.items()}
    return ParsedLabels(labels, notes)


def _select_spellings(spelling_counts: Mapping[str, int]) -> dict[str, str]:
    """Return the class name for each spelling."""
    keys = {text: get_label_key(text) for text in spelling_counts}
    # In a vocabulary with many names of each case, the case has a meaning: ImageNet has Cardigan and cardigan.
    key_counts = Counter(keys.values())
    case_counts = Counter(text[0].isupper() for text, key in keys.items() if key_counts[key] == 1 and text[0].isalpha())
    if min(case_counts[True], case_counts[False]) >= _MIN_NAMES_PER_CASE:
        keys = {text: text[0] + key if text[0].isalpha() else key for text, key in keys.items()}
    # Of equally frequent spellings, the last in this order is in lowercase.
    names_by_key = {keys[text]: text for text in sorted(keys, key=lambda text: (spelling_counts[text], text))}
    return {text: names_by_key[key] for text, key in keys.items()}


def _split_cells(cells: Collection[str], is_plural: bool) -> tuple[dict[str, list[str]], list[str]]:
    """Return the parts of each cell, and notes. A file has one separator, so the others are part of its class names."""
    parts_by_cell, notes = {cell: _split_explicit_list(cell) for cell in cells}, list[str]()
    if any(len(parts) > 1 for parts in parts_by_cell.values()):
        return parts_by_cell, notes
    for separator in _AMBIGUOUS_SEPARATORS:
        candidates = {cell: _split_text(parts[0], separator) if parts else [] for cell, parts in parts_by_cell.items()}
        if example := min((cell for cell, parts in candidates.items() if len(parts) > 1), default=None):
            if _is_separator(separator, candidates, is_plural):
                return candidates, [f"{separator!r} separates labels, as in {example!r}."]
            if separator == ",":
                notes.append(f"{example!r} is one class. Separate several labels with ';'.")
    return parts_by_cell, notes


def _is_separator(separator: str, parts_by_cell: Mapping[str, list[str]], is_plural: bool) -> bool:
    """Return whether a character separates labels, as in `crack,dent`, or is part of a name, as in `fox, red`."""
    combinations = {frozenset(map(get_label_key, parts)) for parts in parts_by_cell.values() if parts}
    single_keys = {key for keys in combinations if len(keys) == 1 for key in keys}
    compound_keys = {key for keys in combinations if len(keys) > 1 for key in keys}
    has_reused_parts = len(combinations) > len(single_keys | compound_keys)
    if separator == ",":
        is_padded = any(", " in cell for cell in parts_by_cell)
        return is_plural or has_reused_parts + bool(compound_keys & single_keys) + (not is_padded) >= 2
    if separator == " ":
        return (is_plural and has_reused_parts) or all(map(str.isdecimal, single_keys | compound_keys))
    return bool(compound_keys) and compound_keys <= single_keys


def _split_explicit_list(cell: str) -> list[str]:
    """Split at `;` and `|`, or parse a list as Python, NumPy and JSON write it."""
    text = clean_label(cell)
    if match := _LIST_PATTERN.fullmatch(text):
        content = "".join(filter(None, match.groups()))
        parts = ["".join(groups) for groups in _QUOTED_PATTERN.findall(content)]
        parts = parts or re.split(r"[,\s]" if re.fullmatch(r"[\d.,\s]*", content) else ",", content)
    else:
        parts = re.split(r"[;|]", text)
    return [label for label in map(clean_label, parts) if label]


def _split_text(text: str, separator: str) -> list[str]:
    """A separator at the end is part of the name, as in `A+`, unless it is a comma."""
    parts = [label for label in map(clean_label, text.split(separator)) if label]
    return parts if len(parts) > 1 or separator == "," else [text]
