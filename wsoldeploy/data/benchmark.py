"""The metadata directories of the WSOL benchmark (Choe et al., CVPR 2020), as for CUB, ILSVRC and OpenImages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from wsoldeploy.data.directories import list_subdirectories
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import UNSPLIT, Layout, Split, SplitLoaders, normalize_split_name
from wsoldeploy.data.text_files import NUMBER_PATTERN, normalize_image_id, read_headerless_rows, read_yaml
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.tables import render_csv_rows
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.vision.results import ResultRecord

METADATA_FILES = ("image_ids.txt", "class_labels.txt", "image_sizes.txt", "localization.txt")
IDS_FILE, LABELS_FILE, SIZES_FILE, LOCALIZATION_FILE = METADATA_FILES

_ENCODING_FILE = "encoding.yaml"
_WORDNET_ID_PATTERN = re.compile(r"n\d{8}")
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # 1.000 is one thousand in many locales
_PROBED_ID_COUNT = 20


def find_benchmark_layout(root: Path, image_directory: Path | None) -> Layout | None:
    """Find metadata in `root`, in `root/metadata`, or in one directory per split below either."""
    for parent in filter(Path.is_dir, (root, root / "metadata")):
        directories = _find_split_metadata(parent) or ({UNSPLIT: parent} if _is_metadata_directory(parent) else {})
        if directories:
            loaders: SplitLoaders = {
                name: partial(_read_split, directory, image_directory) for name, directory in directories.items()
            }
            is_fold = any(path.name == "valcl" or _find_encoding_file(path) for path in directories.values())
            return Layout(
                "a histology fold in benchmark metadata" if is_fold else "benchmark metadata",
                loaders,
                source_paths=[directory / name for directory in directories.values() for name in METADATA_FILES],
                is_histology=is_fold,
            )
    return None


def read_numeric_rows(path: Path, row_format: str, *, integers: bool = False) -> list[tuple[str, list[float]]]:
    """Return the image ID and the numbers of each row. `row_format`, such as "id,class", names the columns."""
    rows, column_count = [], row_format.count(",") + 1
    for line_number, (image_id, *cells) in read_headerless_rows(path, [column_count]):
        if len(cells) + 1 != column_count or not all(map(NUMBER_PATTERN.fullmatch, cells)):
            raise InputError(f"{path}, line {line_number}, is not of the form {row_format}.")
        for cell in cells if integers else ():
            if not float(cell).is_integer() or _THOUSANDS_PATTERN.fullmatch(cell):
                raise InputError(f"{path}, line {line_number}, has '{cell}': write an integer without separators.")
        rows.append((normalize_image_id(image_id), [float(cell) for cell in cells]))
    return rows


def read_labels(directory: Path) -> dict[str, str]:
    """Return each image's class name. The files store indices, so names are inferred from the images' directories."""
    class_indices = _read_class_indices(directory)
    names = _read_encoded_class_names(directory) or _infer_class_names(
        _read_training_indices(directory) or class_indices
    )
    return {image_id: names.get(index, str(index)) for image_id, index in class_indices.items()}


def render_metadata(records: Sequence[ResultRecord], labels: list[str]) -> Iterator[OutputFile]:
    """Yield the metadata files. As in the benchmark's pseudo boxes, 0,0,0,0 means that an image has no box."""
    class_indices: dict[str | None, int] = {label: index for index, label in enumerate(labels)}
    rows_by_file: dict[str, Iterable[Sequence[object]]] = {
        IDS_FILE: ([record.path] for record in records),
        LABELS_FILE: ([record.path, class_indices[record.label]] for record in records),
        SIZES_FILE: ([record.path, record.width, record.height] for record in records),
        LOCALIZATION_FILE: ([record.path, *(record.boxes[0].xyxy if record.boxes else [0] * 4)] for record in records),
    }
    return (OutputFile(name, render_csv_rows(rows, "\n")) for name, rows in rows_by_file.items())


def find_image_directory(metadata_directory: Path, image_ids: list[str]) -> Path | None:
    """Search for `image_ids` beside the metadata and its ancestors, and in the benchmark's `dataset/<name>`."""
    directory = metadata_directory.absolute()
    ancestors = [directory, *directory.parents[:3]]
    candidates = [ancestor / name for ancestor in ancestors for name in (directory.name, "images", "")]
    candidates += [ancestor / "dataset" / directory.parent.name for ancestor in ancestors]
    probed_ids = image_ids[:_PROBED_ID_COUNT]
    return next((path for path in candidates if any((path / image_id).is_file() for image_id in probed_ids)), None)


def require_image_directory(metadata_directory: Path, image_ids: list[str]) -> Path:
    if not (image_directory := find_image_directory(metadata_directory, image_ids)):
        raise InputError(
            f"The images of {metadata_directory}, such as {image_ids[0]}, were not found: pass their directory as "
            "`images`."
        )
    return image_directory


def _is_metadata_directory(directory: Path) -> bool:
    return (directory / IDS_FILE).is_file() or (directory / LABELS_FILE).is_file()


def _find_split_metadata(parent: Path) -> dict[str, Path]:
    directories = filter(_is_metadata_directory, list_subdirectories(parent))
    return {name: directory for directory in directories if (name := normalize_split_name(directory.name))}


def _read_split(directory: Path, image_directory: Path | None) -> Split:
    labels = read_labels(directory)
    image_ids = list(labels)
    if (directory / IDS_FILE).is_file():
        id_rows = read_headerless_rows(directory / IDS_FILE, [1])
        image_ids = list(dict.fromkeys(normalize_image_id(row.cells[0]) for row in id_rows))
    if not image_ids:
        raise InputError(f"{directory} lists no images.")
    if unlabeled_ids := [image_id for image_id in image_ids if image_id not in labels]:
        raise InputError(f"{directory / LABELS_FILE} has no class for {format_truncated_list(unlabeled_ids)}.")
    image_directory = image_directory or require_image_directory(directory, image_ids)
    samples = [Sample(image_id, image_directory / image_id, (labels[image_id],)) for image_id in image_ids]
    return Split(samples, annotations_path=directory, directory=image_directory)


def _read_class_indices(directory: Path) -> dict[str, int]:
    class_indices: dict[str, int] = {}
    for image_id, (class_index,) in read_numeric_rows(directory / LABELS_FILE, "id,class", integers=True):
        if class_indices.setdefault(image_id, int(class_index)) != class_index:
            raise InputError(f"{directory / LABELS_FILE} assigns two classes to {image_id}.")
    return class_indices


def _read_training_indices(directory: Path) -> dict[str, int]:
    """Return the training split's class indices if `directory` is a validation or test split beside it."""
    directory = directory.absolute()
    if normalize_split_name(directory.name) not in ("val", "test"):
        return {}
    training_directory = _find_split_metadata(directory.parent).get("train")
    has_labels = training_directory and (training_directory / LABELS_FILE).is_file()
    return _read_class_indices(training_directory) if training_directory and has_labels else {}


def _find_encoding_file(directory: Path) -> Path | None:
    """The histology folds of Rony et al. store their class names above the fold directories."""
    return next(filter(Path.is_file, (parent / _ENCODING_FILE for parent in directory.absolute().parents[:2])), None)


def _read_encoded_class_names(directory: Path) -> dict[int, str]:
    if (path := _find_encoding_file(directory)) is None:
        return {}
    encoding = read_yaml(path)
    if not isinstance(encoding, dict) or not all(str(index).isdecimal() for index in encoding.values()):
        raise InputError(f"{path} must map each class name to its index, as in {{normal: 0, tumor: 1}}.")
    return {int(index): name for name, index in encoding.items()}


def _infer_class_names(class_indices: dict[str, int]) -> dict[int, str]:
    """Return the directory name of each class index if the mapping is one-to-one, and otherwise {}."""
    directory_names = defaultdict(set)
    for image_id, class_index in class_indices.items():
        directory_names[class_index].add(PurePosixPath(image_id).parent.name)
    names = {index: min(candidates) for index, candidates in directory_names.items() if len(candidates) == 1}
    is_one_to_one = len(set(names.values())) == len(directory_names) > 1
    # ImageNet classifiers share the class indices, but not WordNet IDs.
    is_descriptive = all(name and not _WORDNET_ID_PATTERN.fullmatch(name) for name in names.values())
    return names if is_one_to_one and is_descriptive else {}
