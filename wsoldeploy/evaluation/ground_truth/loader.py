"""Detection of an annotation file's or directory's format."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from wsoldeploy.data.benchmark import LOCALIZATION_FILE
from wsoldeploy.data.directories import DETECTION_LAYOUTS
from wsoldeploy.data.files import list_input_entries
from wsoldeploy.data.mask_files import find_mask_paths, get_image_key, get_mask_key
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.split_lists import YAML_SUFFIXES
from wsoldeploy.data.tables import JSON_LINES_SUFFIX, TABLE_SUFFIXES
from wsoldeploy.evaluation.ground_truth import yolo
from wsoldeploy.evaluation.ground_truth.benchmark import read_benchmark_ground_truth
from wsoldeploy.evaluation.ground_truth.json_formats import read_json_file
from wsoldeploy.evaluation.ground_truth.matching import match_annotations_to_samples
from wsoldeploy.evaluation.ground_truth.tables import read_annotation_table
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.ground_truth.xml_formats import read_xml_file
from wsoldeploy.outputs.datasets.label_studio import TASKS_FILE
from wsoldeploy.outputs.markers import RESULTS_FILE
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.decoding.file_types import IMAGE_SUFFIXES

MISSING_GROUND_TRUTH = (
    "contains no ground-truth boxes or masks: pass masks, a table, metadata, or COCO, VOC, YOLO, CVAT, Label Studio, "
    "LabelMe, ASAP or GeoJSON files as `truth`."
)
OUTLINE_SUFFIXES = (".xml", ".geojson")  # of slide viewers, whose files may be mixed in one directory
PER_IMAGE_SUFFIXES = (*OUTLINE_SUFFIXES, ".json", ".txt")  # in order of preference

_Files = Mapping[str, Path]  # by relative path without the suffix


def load_ground_truth(
    path: Path, samples: Sequence[Sample], image_directory: Path | None = None
) -> dict[str, GroundTruth]:
    """Return the ground truth by sample ID. Samples without an annotation are omitted."""
    has_splits = path.is_dir() and not (path / LOCALIZATION_FILE).is_file()
    if has_splits and (split_files := sorted(path.glob(f"*/{LOCALIZATION_FILE}"))):
        raise InputError(f"{path} contains several splits: pass one, such as {split_files[0].parent}.")
    if not (ground_truth := read_annotations(path, samples, image_directory)):
        raise InputError(f"{path} {MISSING_GROUND_TRUTH}")
    return ground_truth


def read_annotations(
    path: Path,
    samples: Sequence[Sample],
    image_directory: Path | None = None,
    config: yolo.YoloConfig | None = None,
    unmatched_names: list[str] | None = None,
) -> dict[str, GroundTruth]:
    """Like `load_ground_truth`, but return {} if `path` holds no annotations. `config` names YOLO's classes.

    `unmatched_names` receives the names of the annotated images that are not among `samples`.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.name == LOCALIZATION_FILE or (path / LOCALIZATION_FILE).is_file():
        annotations = read_benchmark_ground_truth(path if path.is_dir() else path.parent, image_directory)
    elif path.is_dir():
        return _read_directory(path, samples, config, unmatched_names)
    elif path.suffix.lower() in YAML_SUFFIXES:
        config = yolo.read_yolo_config(path)
        root = path.parent / config.root if config and (path.parent / config.root).is_dir() else path.parent
        return _read_directory(root, samples, config, unmatched_names)
    elif path.suffix.lower() in (*TABLE_SUFFIXES, JSON_LINES_SUFFIX):
        annotations = read_annotation_table(path, image_directory)
    else:
        content = _read_structured_file(path)
        annotations = {path.stem: content} if isinstance(content, GroundTruth) else content
    if not (ground_truth := match_annotations_to_samples(annotations, samples, path, unmatched_names)) and annotations:
        raise _create_mismatch_error(path, next(iter(annotations)), samples)
    return ground_truth


def index_files(directory: Path) -> dict[str, dict[str, Path]]:
    """Return the files at any depth by their suffix, and then by their relative path without it."""
    files_by_suffix: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in _iterate_files(directory, frozenset()):
        files_by_suffix[path.suffix.lower()][path.relative_to(directory).with_suffix("").as_posix()] = path
    return files_by_suffix


def _contains_samples(directory: Path, samples: Sequence[Sample]) -> bool:
    return Path(os.path.abspath(samples[0].path)).is_relative_to(os.path.abspath(directory))


def _read_directory(
    root: Path, samples: Sequence[Sample], config: yolo.YoloConfig | None, unmatched_names: list[str] | None
) -> dict[str, GroundTruth]:
    """Only the files that are named after a sample are parsed, so a README or another split does no harm."""
    if (root / RESULTS_FILE).is_file() and not _contains_samples(root, samples):
        return read_annotations(root / RESULTS_FILE, samples)
    if (root / TASKS_FILE).is_file() and not _contains_samples(root, samples):  # its images are not masks
        return read_annotations(root / TASKS_FILE, samples, unmatched_names=unmatched_names)
    directory = next(filter(Path.is_dir, (root / name for name in DETECTION_LAYOUTS.values())), root)
    files = index_files(directory)
    files[".txt"] = {
        re.sub(r"(^|/)labels/(?!.*labels/)", r"\1images/", key): path  # as Ultralytics pairs them
        for key, path in files[".txt"].items()
        if path.name != yolo.CLASSES_FILE
    }
    for suffix in (".txt",) if config else PER_IMAGE_SUFFIXES:
        if paths := match_annotations_to_samples(files[suffix], samples, directory, unmatched_names):
            if suffix == ".txt":
                return yolo.read_yolo_files(paths, directory, config)
            if suffix == ".xml":
                paths = match_annotations_to_samples(files[".geojson"], samples, directory) | paths
            return {sample_id: read_image_file(path) for sample_id, path in paths.items()}
    if _contains_samples(directory, samples):
        mask_paths = find_mask_paths(directory, samples)
    else:
        mask_paths = match_annotations_to_samples(
            _group_mask_files(files, samples), samples, directory, unmatched_names
        )
    if mask_paths:
        return {sample_id: GroundTruth(mask_paths=paths) for sample_id, paths in mask_paths.items()}
    documents = [path for suffix in (".xml", ".json") for path in files[suffix].values()]
    if len(documents) == 1:
        return read_annotations(documents[0], samples, unmatched_names=unmatched_names)
    keys = (key for suffix in (*PER_IMAGE_SUFFIXES, *sorted(IMAGE_SUFFIXES)) for key in files[suffix])
    if not _contains_samples(directory, samples) and (key := next(keys, None)):
        raise _create_mismatch_error(directory, key, samples)
    return {}


def _iterate_files(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (resolved_directory := directory.resolve()) not in ancestors:  # a symbolic link may form a cycle
        for path in (directory / name for name in list_input_entries(directory)):
            yield from _iterate_files(path, ancestors | {resolved_directory}) if path.is_dir() else [path]


def _group_mask_files(files: Mapping[str, _Files], samples: Sequence[Sample]) -> dict[str, list[Path]]:
    """Return the masks by image name. `a` may have `a.png`, `a.jpg.png`, `a_mask.png`, `a_2.png` or `a/1.png`."""
    exact_names = {name for sample in samples for name in (sample.path.name, sample.path.stem)}
    stems = {get_image_key(sample.path.name): sample.path.stem for sample in samples}
    parent_names, groups = {sample.path.parent.name for sample in samples}, defaultdict(list)
    for key, path in (item for suffix in sorted(IMAGE_SUFFIXES) for item in files[suffix].items()):
        name, mask_key = PurePosixPath(key), get_mask_key(path.name)
        if name.parent.name in exact_names and name.parent.name not in parent_names:
            name = name.parent
        elif name.name not in exact_names:
            name = name.parent / (stems.get(mask_key) or stems.get(re.sub(r"[_-]\d{1,2}$", "", mask_key)) or name.name)
        groups[str(name)].append(path)
    return groups


def _read_structured_file(path: Path) -> GroundTruth | dict[str, GroundTruth]:
    return read_xml_file(path) if path.suffix.lower() == ".xml" else read_json_file(path)


def read_image_file(path: Path) -> GroundTruth:
    """Read an XML or JSON file that annotates one image."""
    content = _read_structured_file(path)
    if isinstance(content, GroundTruth):
        return content
    if len(content) != 1:
        raise InputError(f"{path} is named after one image, but annotates {len(content)}: pass the file itself.")
    return next(iter(content.values()))


def _create_mismatch_error(path: Path, key: str, samples: Sequence[Sample]) -> InputError:
    return InputError(f"{path} annotates other images: it has '{key}', and `data` has '{samples[0].id}'.")
