"""Detection of a dataset's layout, and access to its splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wsoldeploy.data import directories
from wsoldeploy.data.benchmark import find_benchmark_layout
from wsoldeploy.data.histology import GLAS_TABLE_NAME, find_fold_layout, read_glas_layout
from wsoldeploy.data.inventory import Inventory
from wsoldeploy.data.label_tables.discovery import PRIMARY_TABLE_NAMES, find_table_layout, read_table_layout
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.split_lists import YAML_SUFFIXES, apply_split_lists, read_ultralytics_layout
from wsoldeploy.data.splits import UNSPLIT, Layout, Split, SplitLoaders, normalize_split_name
from wsoldeploy.data.tables import JSON_LINES_SUFFIX, TABLE_SUFFIXES
from wsoldeploy.utils.arguments import reject_arguments, to_optional_path
from wsoldeploy.utils.constants import StrPath
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.files import format_path
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.slides import SLIDE_SUFFIXES, is_slide

# The splits that each operation accepts, in order of preference.
TRAINING_SPLITS = ("train", UNSPLIT)
CALIBRATION_SPLITS = ("val", "train", UNSPLIT)
EVALUATION_SPLITS = ("test", "val", UNSPLIT)

_GENERIC_FILE_NAMES = (GLAS_TABLE_NAME, *PRIMARY_TABLE_NAMES, "metadata.csv", "data.yaml")
_PROBED_SAMPLE_COUNT = 15


@dataclass(frozen=True)
class Dataset:
    path: Path
    layout: Layout
    inventories: list[Inventory]  # of the directories that the user passed
    has_explicit_groups: bool = False
    _splits: dict[str, Split] = field(default_factory=dict)

    @property
    def split_loaders(self) -> SplitLoaders:
        return self.layout.split_loaders

    @property
    def is_histology(self) -> bool:
        return self.layout.is_histology

    @property
    def name(self) -> str:
        """`birds` for `birds/`, `birds.csv`, `birds/train` or `birds/labels.csv`."""
        path = self.path.resolve()
        name = path.name if path.is_dir() else path.stem
        is_generic = normalize_split_name(name) or path.name.lower() in _GENERIC_FILE_NAMES
        return format_path((path.parent.name if is_generic else name) or "images")

    def load_split(self, preferred_names: Sequence[str], requested_name: str | None = None) -> Split:
        """Return the split `requested_name`, or else the first of `preferred_names` that exists, sorted by ID."""
        candidates = [normalize_split_name(requested_name) or requested_name] if requested_name else preferred_names
        names = (name for candidate in candidates for name in self.split_loaders if name.lower() == candidate.lower())
        if (name := next(names, None)) is None:
            available = (
                "it is not split" if UNSPLIT in self.split_loaders else f"it has {' and '.join(self.split_loaders)}"
            )
            advice = "" if requested_name or preferred_names != EVALUATION_SPLITS else " Pass `split` to select one."
            raise InputError(f"{self.path} has no '{candidates[0]}' split: {available}.{advice}")
        if name not in self._splits:
            split = self.split_loaders[name]()
            self._splits[name] = replace(split, samples=sorted(split.samples, key=lambda sample: sample.id))
        return self._splits[name]

    def replace_samples(self, samples_by_path: Mapping[Path, Sample]) -> Dataset:
        splits = {name: self.load_split([name]) for name in self.split_loaders}
        for name, split in splits.items():
            splits[name] = replace(split, samples=[samples_by_path.get(item.path, item) for item in split.samples])
        return replace(self, _splits=splits)


def reject_multi_label(split: Split, operation: str) -> None:
    """Raise `InputError` if an image has several labels. `operation` is the subject of the message."""
    if sample := next((sample for sample in split.samples if len(sample.labels or ()) > 1), None):
        raise InputError(
            f"{operation} needs one label per image, but `data` is multi-label: {sample.id} has "
            f"{format_truncated_list(sample.labels or ())}."
        )


def load_dataset(
    data: StrPath, images: StrPath | None = None, group: str | None = None, *, include_slides: bool = False
) -> Dataset:
    """Detect the layout of a dataset.

    Args:
        data: A directory, a table, or Ultralytics' YAML file.
        images: The directory to which the paths in a table or in metadata are relative.
        group: The header of a table's group column.
        include_slides: Whether whole slides are samples.
    """
    path, image_directory = Path(data), to_optional_path(images)
    for required_path in filter(None, (path, image_directory)):
        if not required_path.exists():
            raise InputError(f"{required_path} does not exist.")
    inventory = Inventory(path, include_slides=include_slides) if path.is_dir() else None
    image_inventory = Inventory(image_directory, include_slides=include_slides) if image_directory else None
    glas_path = _find_glas_table(path)
    if layout := read_glas_layout(glas_path, image_directory) if glas_path else find_fold_layout(path, image_directory):
        reject_arguments(f"names a table's column, but {path} is already split by patient or slide", group=group)
    elif inventory:
        layout = _read_directory(inventory, image_inventory, group)
    elif path.suffix.lower() in (*TABLE_SUFFIXES, JSON_LINES_SUFFIX):
        layout = read_table_layout(path, image_inventory, group)
    elif path.suffix.lower() in YAML_SUFFIXES:
        _reject_table_arguments(path, image_inventory, group)
        if not (layout := read_ultralytics_layout(path, include_slides=include_slides)):
            raise InputError(f"{path} needs the key train, val or test, with the path of existing images.")
    else:
        raise InputError(f"{path} is neither a directory nor a table ({', '.join(TABLE_SUFFIXES)}).")
    return Dataset(path, layout, list(filter(None, (inventory, image_inventory))), has_explicit_groups=bool(group))


def load_training_dataset(data: StrPath, images: StrPath | None = None, group: str | None = None) -> Dataset:
    """Whole slides are the samples if most training files are slides. Beside tiles or photos, they are ignored."""
    dataset = load_dataset(data, images, group, include_slides=True)
    samples = dataset.load_split(TRAINING_SPLITS).samples
    probed_samples = subsample_evenly(samples, _PROBED_SAMPLE_COUNT)
    slide_suffixes = tuple(SLIDE_SUFFIXES)
    if 2 * sum(is_slide(sample.path) for sample in probed_samples) > len(probed_samples):
        dataset.layout.is_histology = True
    elif any(path.lower().endswith(slide_suffixes) for item in dataset.inventories for path in item.listing.paths):
        return load_dataset(data, images, group)
    return dataset


def _find_glas_table(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.name.lower() == GLAS_TABLE_NAME else None
    if table_path := next(path.glob(GLAS_TABLE_NAME, case_sensitive=False), None):
        return table_path
    subdirectories = directories.list_subdirectories(path)  # the GlaS archive extracts into one subdirectory
    return next(subdirectories[0].glob("Grade.csv"), None) if len(subdirectories) == 1 else None


def _read_directory(inventory: Inventory, images: Inventory | None, group: str | None) -> Layout:
    root, ignored_paths = inventory.root, dict[Path, str]()
    has_primary_table = any((root / name).is_file() for name in PRIMARY_TABLE_NAMES)
    if not has_primary_table and (layout := find_benchmark_layout(root, images.root if images else None)):
        _reject_table_arguments(root, None, group)
        _add_class_directory_splits(layout, inventory)
        return layout
    layout = (
        find_table_layout(inventory, images, group, ignored_paths)
        or _find_ultralytics_layout(inventory, images, group)
        or _read_structure(inventory, images, group)
    )
    layout.ignored_paths = ignored_paths | layout.ignored_paths
    apply_split_lists(layout, root)
    return layout


def _find_ultralytics_layout(inventory: Inventory, images: Inventory | None, group: str | None) -> Layout | None:
    paths = inventory.list_own_files(*YAML_SUFFIXES)
    has_label_files = any(path.endswith(".txt") and "/" in path for path in inventory.listing.other_paths)
    preferred_paths = [path for path in paths if path.stem in ("data", "dataset") or len(paths) == 1]
    # Ultralytics' classification datasets are class directories.
    if not preferred_paths or (not has_label_files and directories.has_class_directories(inventory)):
        return None
    if layout := read_ultralytics_layout(preferred_paths[0], include_slides=inventory.include_slides):
        _reject_table_arguments(inventory.root, images, group)
    return layout


def _read_structure(inventory: Inventory, images: Inventory | None, group: str | None) -> Layout:
    root, listing = inventory.root, inventory.listing
    if listing.errors:
        raise InputError(f"Cannot read these subdirectories of {root}: {format_truncated_list([*listing.errors])}.")
    inner = directories.find_inner_directory(inventory, is_root=True)
    annotations_path = directories.find_detection_annotations(inventory, inner) if inner else None
    if inner and not annotations_path:
        layout = _read_directory(inner, images, group)
        layout.notes.insert(0, f"The dataset is in {inner.root.name}/, which is not a class.")
        return layout
    _reject_table_arguments(root, images, group)
    if not inventory.image_paths:
        details = f"; {len(listing.other_paths)} files of other types were skipped" if listing.other_paths else ""
        details += f"; {len(inventory.mask_paths)} files are masks" if inventory.mask_paths else ""
        raise InputError(f"There are no images in {root}{details}.")
    return directories.read_directory_layout(inner or inventory, annotations_path)


def _add_class_directory_splits(layout: Layout, inventory: Inventory) -> None:
    """Metadata may cover only some of the splits that have directories beside it."""
    for path in directories.list_subdirectories(inventory.root) if UNSPLIT not in layout.split_loaders else ():
        name = normalize_split_name(path.name)
        if name and name not in layout.split_loaders and directories.list_subdirectories(path):
            split_inventory = Inventory(path, include_slides=inventory.include_slides)
            directories.read_split_directories(layout, inventory, {name: [split_inventory]})


def _reject_table_arguments(path: Path, images: Inventory | None, group: str | None) -> None:
    reject_arguments(f"names a table's column, but {path} is not a table", group=group)
    reject_arguments(f"applies to a table or a metadata directory, and {path} is neither", images=images)
