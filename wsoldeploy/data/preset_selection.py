"""Selection of the preset and of the background class from a dataset's class names. No image is read."""

import re
from collections.abc import Sequence
from typing import NamedTuple, get_args

from wsoldeploy.utils.arguments import validate_choice
from wsoldeploy.utils.class_names import find_class_index, normalize_class_name
from wsoldeploy.utils.constants import PresetName
from wsoldeploy.utils.errors import InputError, format_truncated_list

IMPLICIT_BACKGROUND_CLASS = "background"  # the class of negatives that have no label, such as an empty cell

_NO_BACKGROUND = "none"
# "benign" is absent, because benign glands and lesions are foreground.
_HISTOLOGY_PATTERN = (
    r"(normal|healthy)(tissue|patches|tiles)?|neg|negative|background|control|(no|non|not)(tumou?r|cancer)(ous)?"
)
_ANOMALY_PATTERN = (
    rf"({_HISTOLOGY_PATTERN}|ok|okay|good|none|nothing|empty|blank|clean|intact|nominal|pass|passed|bg"
    r"|un(damaged|cracked)|(no|non|not|without)(defect|anomal|finding|crack|damage|fault|lesion|object|disease)[a-z]*"
    r"|(defect|fault|anomaly)free)(s|dir|images?|imgs?|samples?|cases?|parts?|class|front)?"
)


class PresetSelection(NamedTuple):
    preset: PresetName
    background_class: str | None


def select_preset(
    classes: Sequence[str],
    *,
    is_histology: bool = False,
    has_unnamed_negatives: bool = False,
    is_multi_label: bool = False,
    preset: PresetName | None = None,
    background: str | None = None,
) -> PresetSelection:
    """Resolve the arguments `preset` and `background`, of which None means that the value is inferred.

    `has_unnamed_negatives` says that some images have an empty tuple of labels. They make a single-label dataset one
    of defects, but are just scenes without an object in a multi-label one.
    """
    if preset is not None:
        validate_choice("preset", preset, get_args(PresetName))
    if preset == "photos":
        if background is not None and background.casefold() != _NO_BACKGROUND:
            raise InputError(f"`background` {background!r} applies only to the presets anomaly and histology.")
        return PresetSelection("photos", None)
    is_histology = preset == "histology" or (is_histology and preset is None)
    background_class = find_background_class(classes, background, is_histology=is_histology)
    if background_class is None and has_unnamed_negatives and (preset or is_histology or not is_multi_label):
        background_class = IMPLICIT_BACKGROUND_CLASS
    if is_histology:
        return PresetSelection("histology", background_class)
    if background_class is None and preset == "anomaly":
        raise InputError(
            "`preset` anomaly needs images without a defect: name their class ok, good or normal, or pass it as "
            f"`background`. The classes are {format_truncated_list(classes) or 'missing'}."
        )
    return PresetSelection("photos" if background_class is None else "anomaly", background_class)


def find_negative_class(classes: Sequence[str], background: str | None) -> str | None:
    """Return the class whose name says that its images must get no box, for a model that has no background class."""
    names = [name for name in classes if find_background_class([name], None, is_histology=False)]
    return names[0] if names and background is None else None


def find_background_class(classes: Sequence[str], background: str | None, *, is_histology: bool) -> str | None:
    """Return the class that `background` names. If `background` is None, infer it from the class names."""
    if background is None:
        pattern = _HISTOLOGY_PATTERN if is_histology else _ANOMALY_PATTERN
        candidates = [
            name for name in classes if re.fullmatch(pattern, re.sub(r"\W", "", normalize_class_name(name)).casefold())
        ]
        if len(candidates) > 1:
            raise InputError(f"Set `background`: each of {format_truncated_list(candidates)} could be that class.")
        return candidates[0] if candidates else None
    if (class_index := find_class_index(background, classes)) is not None:
        return classes[class_index]
    if background.casefold() != _NO_BACKGROUND:
        raise InputError(
            f"`background` must be {_NO_BACKGROUND} or one of {format_truncated_list(classes)}, not {background!r}."
        )
    return None
