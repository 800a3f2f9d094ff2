"""Reader of the ground truth in a WSOL benchmark metadata directory: boxes, or masks with an area to ignore."""

from collections import defaultdict
from pathlib import Path

from wsoldeploy.data import benchmark
from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.data.text_files import DELIMITERS, normalize_image_id, read_rows
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, convert_parse_errors
from wsoldeploy.utils.errors import InputError


def read_benchmark_ground_truth(directory: Path, image_directory: Path | None = None) -> dict[str, GroundTruth]:
    path, sizes_path = directory / benchmark.LOCALIZATION_FILE, directory / benchmark.SIZES_FILE
    labels = benchmark.read_labels(directory) if (directory / benchmark.LABELS_FILE).is_file() else {}
    entries: dict[str, GroundTruth] = defaultdict(GroundTruth)
    if mask_rows := _read_mask_rows(path):
        mask_ids = [mask_id for _, mask_id, _ in mask_rows if mask_id]
        root = image_directory or benchmark.find_image_directory(directory, mask_ids) or directory
        for image_id, mask_id, ignore_mask_id in mask_rows:
            entry = entries[image_id]
            entry.mask_paths = [*(entry.mask_paths or []), *([root / mask_id] if mask_id else [])]
            entry.ignore_mask_path = root / ignore_mask_id if ignore_mask_id else entry.ignore_mask_path
    else:
        for image_id, xyxy in benchmark.read_numeric_rows(path, "id,x0,y0,x1,y1"):
            entry = entries[image_id]
            if any(xyxy):
                with convert_parse_errors(f"{path} has an invalid box for {image_id}"):
                    entry.add_box(GroundTruthBox(xyxy, labels.get(image_id)))
    size_rows = (
        benchmark.read_numeric_rows(sizes_path, "id,width,height", integers=True) if sizes_path.is_file() else []
    )
    sizes = dict(size_rows)
    for image_id, entry in entries.items():
        entry.label, entry.image_size = labels.get(image_id), sizes.get(image_id)
        entry.is_unlocated = not entry.boxes and not entry.has_mask
    return dict(entries)


def _read_mask_rows(path: Path) -> list[list[str]]:
    """Return the image, mask and ignore mask of each row, or [] if no row names a mask in its second column."""
    for rows in (read_rows(path, delimiter) for delimiter in DELIMITERS):
        if any(has_image_suffix(cell) for row in rows for cell in row.cells[1:2]):
            for line_number, cells in rows:
                if len(cells) > 3 or not cells[0]:
                    raise InputError(f"{path}, line {line_number}, is not of the form id,mask,ignore_mask.")
            return [[*map(normalize_image_id, row.cells), "", ""][:3] for row in rows]
    return []
