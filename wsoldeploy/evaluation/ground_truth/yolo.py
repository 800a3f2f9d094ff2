"""Reader of YOLO label files, and of the class names beside them."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wsoldeploy.data.split_lists import YAML_SUFFIXES
from wsoldeploy.data.text_files import NUMBER_PATTERN, read_lines, read_text
from wsoldeploy.evaluation.ground_truth.shapes import create_polygon
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, convert_parse_errors
from wsoldeploy.utils.errors import InputError, format_exception

logger = logging.getLogger(__name__)

CLASSES_FILE = "classes.txt"

_PREFERRED_CONFIG_STEM = "data"
_MAX_BOX_COORDINATE = 1.01  # allows for rounding
_MAX_VERTEX_COORDINATE = 1.5  # the corner of a rotated box may be outside the image
_LINE_FORMATS = "'class x y width height' or 'class x1 y1 x2 y2 x3 y3 ...'"


class YoloConfig(NamedTuple):
    path: Path
    class_names: dict[int, str]
    has_keypoints: bool = False
    root: str = ""  # of the dataset


def read_yolo_config(path: Path) -> YoloConfig | None:
    """Read a list of classes, or Ultralytics' YAML file. Return None if it names no class."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return YoloConfig(path, dict(enumerate(lines))) if (lines := read_lines(path)) else None
    import yaml  # slow to import, and rarely needed

    try:
        document: Any = yaml.load(read_text(path), yaml.BaseLoader)  # constructs only strings, so `no` stays a name
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML ({format_exception(error)}).") from error
    if not isinstance(document, dict) or not (names := document.get("names")):
        return None
    names = {str(index): name for index, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        key.isdecimal() and name and isinstance(name, str) for key, name in names.items()
    ):
        raise InputError(f"{path} must have 'names' as a list, or as a mapping from class indices to names.")
    class_names = {int(index): name.strip() for index, name in names.items()}
    return YoloConfig(path, class_names, "kpt_shape" in document, str(document.get("path", "")))


def read_yolo_files(paths: Mapping[str, Path], directory: Path, config: YoloConfig | None) -> dict[str, GroundTruth]:
    """Without `config`, the class names are searched for in `directory` and up to two levels above it."""
    if not (config := config or _find_config(directory)):
        logger.warning(
            "No data.yaml or %s names the classes of %s, so they keep their indices.", CLASSES_FILE, directory
        )
    return {key: _read_label_file(path, config) for key, path in paths.items()}


def _find_config(directory: Path) -> YoloConfig | None:
    for parent in (directory, *directory.absolute().parents[:2]):
        yaml_paths = sorted(path for suffix in YAML_SUFFIXES for path in parent.glob(f"[!.]*{suffix}"))
        yaml_paths = [path for path in yaml_paths if path.stem == _PREFERRED_CONFIG_STEM] or [
            path for path in yaml_paths if b"names" in path.read_bytes()
        ]
        paths = [*yaml_paths, *parent.glob(CLASSES_FILE), *sorted(parent.glob("[!.]*.names"))]
        if configs := list(filter(None, map(read_yolo_config, paths))):
            names = [{index: name.split() for index, name in config.class_names.items()} for config in configs]
            if other_config := next((c for c, other in zip(configs, names, strict=True) if other != names[0]), None):
                raise InputError(
                    f"{configs[0].path} and {other_config.path} list different classes: remove one, or pass the YAML "
                    "file as `truth`."
                )
            return configs[0]
    return None


def _read_label_file(path: Path, config: YoloConfig | None) -> GroundTruth:
    entry, parsed_rows = GroundTruth(image_size=(1, 1)), set[tuple[float, ...]]()
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (cells := line.split()):
            continue
        location = f"{path}, line {line_number},"
        if len(cells) < 5 or not all(map(NUMBER_PATTERN.fullmatch, cells)) or not _is_index(float(cells[0])):
            raise InputError(f"{location} is not of the form {_LINE_FORMATS}.")
        class_index, *values = row = tuple(map(float, cells))
        if config and class_index not in config.class_names:
            raise InputError(
                f"{location} has class {class_index:g}, but {config.path.name} lists only {len(config.class_names)}."
            )
        if row not in parsed_rows:  # Ultralytics also drops duplicates
            parsed_rows.add(row)
            label = config.class_names[int(class_index)] if config else str(int(class_index))
            with convert_parse_errors(f"{location} is invalid"):
                _add_object(entry, values[:4] if config and config.has_keypoints else values, label)
    return entry


def _is_index(value: float) -> bool:
    return value >= 0 and value.is_integer()


def _add_object(entry: GroundTruth, values: list[float], label: str) -> None:
    """An odd number of `values` ends with the confidence, as Ultralytics writes predictions."""
    *coordinates, score = values if len(values) % 2 else (*values, 1.0)
    is_box = len(coordinates) == 4
    if max(coordinates) > (_MAX_BOX_COORDINATE if is_box else _MAX_VERTEX_COORDINATE) or score > 1:
        raise ValueError("it has values above 1: YOLO coordinates are fractions of the image")
    if is_box:
        x, y, width, height = coordinates
        entry.add_box(GroundTruthBox((x - width / 2, y - height / 2, x + width / 2, y + height / 2), label, score))
    else:
        entry.add_shape(create_polygon(coordinates), label, score)
