"""The text that describes each class to CLIP."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wsoldeploy.data.tables import LABEL_HEADERS, read_table
from wsoldeploy.utils.class_names import find_class_index, normalize_class_name
from wsoldeploy.utils.errors import InputError, format_truncated_list

_WILDCARD_LABEL, _NAME_PLACEHOLDER = "*", "{}"
_DEFAULT_PROMPT = "a photo of a {}."


def read_prompts(classes: Sequence[str], table_path: Path | None) -> dict[str, list[str]]:
    """Return each class's prompts. In the table, the label `*` matches all other classes, and `{}` is the name."""
    templates = _read_templates(classes, table_path)
    if numeric_names := [name for name in classes if name not in templates and name.lstrip("n").isdecimal()]:
        raise InputError(
            f"Pass `prompts`: CLIP needs words, but these classes are numbers: {format_truncated_list(numeric_names)}."
        )
    return _fill_templates(classes, templates, [_DEFAULT_PROMPT])


def read_prompts_of_words(
    classes: Sequence[str], table_path: Path | None, default_templates: Sequence[str]
) -> dict[str, list[str]]:
    """Like `read_prompts`, but omit each class that has no row and whose name is a code, such as c07 or class_3."""
    templates = _read_templates(classes, table_path)
    words = {name: set(re.findall(r"\b[^\W\d]{2,}\b", normalize_class_name(name).casefold())) for name in classes}
    shared_words = set.intersection(*words.values()) if len(words) > 1 else set()
    is_code = {name: not words[name] - shared_words and (not words[name] or re.search(r"\d", name)) for name in classes}
    return _fill_templates(
        [name for name in classes if name in templates or not is_code[name]], templates, default_templates
    )


def _read_templates(classes: Sequence[str], table_path: Path | None) -> dict[str, list[str]]:
    templates = defaultdict(list)
    rows = read_table(table_path, {"label": LABEL_HEADERS, "prompt": ["prompt", "text"]}) if table_path else []
    for line_number, cells in rows:
        class_index = find_class_index(cells["label"], classes)
        if class_index is None and cells["label"] != _WILDCARD_LABEL:
            raise InputError(
                f"{table_path}, line {line_number}, has the label '{cells['label']}', "
                f"but the classes are {format_truncated_list(classes)}."
            )
        templates[_WILDCARD_LABEL if class_index is None else classes[class_index]].append(cells["prompt"])
    return templates


def _fill_templates(
    classes: Sequence[str], templates: dict[str, list[str]], default_templates: Sequence[str]
) -> dict[str, list[str]]:
    default_templates = templates.get(_WILDCARD_LABEL, default_templates)
    return {
        name: [
            text.replace(_NAME_PLACEHOLDER, normalize_class_name(name))
            for text in templates.get(name, default_templates)
        ]
        for name in classes
    }
