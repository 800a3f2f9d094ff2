"""Writing pseudo labels as benchmark metadata, a COCO file, masks and a contact sheet."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import cv2
from PIL import Image

from wsoldeploy.data import benchmark
from wsoldeploy.data.text_files import read_rows
from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD
from wsoldeploy.inference.spec import CLASS_AGNOSTIC_LABEL
from wsoldeploy.outputs import html
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.images import encode_png
from wsoldeploy.outputs.markers import CONTACT_SHEET_FILE
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import WRITERS, ResultsReader, render_run_files
from wsoldeploy.pseudo_labels.base import PseudoLabelSource
from wsoldeploy.pseudo_labels.cache import PseudoLabel, check_pseudo_labels
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.files import sanitize_relative_path
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.drawing import overlay_heatmap
from wsoldeploy.vision.images import load_model_input
from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.vision.types import Size, TargetType, Xyxy

_COCO_FILE = WRITERS["coco"].output_name
_MASK_DIRECTORY = "masks"
_THUMBNAIL_SIZE = 200


def list_output_names(target_type: TargetType) -> list[str]:
    return [*benchmark.METADATA_FILES, _COCO_FILE, CONTACT_SHEET_FILE, *([_MASK_DIRECTORY] * (target_type == "mask"))]


def write_pseudo_labels(
    directory: OutputDirectory, prefix: str, labels: Sequence[PseudoLabel], source: PseudoLabelSource, title: str
) -> None:
    """`prefix` is empty, or the name of a subdirectory with a trailing slash."""
    if directory.has_no_records:
        _adopt_unrecorded_files(directory, prefix)
    if source.task.is_multi_label:  # the benchmark's metadata has one label per image
        records = list(map(_create_multi_label_record, labels))
        files = render_run_files("coco", ResultsReader(lambda: records, source.classes))
        files = (file._replace(name=prefix + file.name) for file in files)
    else:
        records = [
            _create_record(label.sample.id, label.sample.size, label.sample.label or CLASS_AGNOSTIC_LABEL, label.box)
            for label in labels
        ]
        files = _render_box_files(records, sort_class_names(record.label or "" for record in records), prefix)
    for file in files:
        directory.write_file(file)
    has_masks = source.task.target_type == "mask"
    for label in labels if has_masks else ():
        content = encode_png(cv2.convertScaleAbs(cv2.resize(label.load_mask(), label.sample.size), alpha=255))
        name = f"{prefix}{_MASK_DIRECTORY}/{sanitize_relative_path(label.sample.id)}.png"
        directory.write_file(OutputFile(name, content, label.sample.id))

    def create_item(index: int) -> html.ContactSheetItem:
        record, image = (
            records[index],
            Image.fromarray(load_model_input(labels[index].sample.image_source, _THUMBNAIL_SIZE)),
        )
        if has_masks:
            mask = labels[index].load_mask()
            record = replace(record, foreground=float((mask >= PSEUDO_MASK_THRESHOLD).mean()))
            image = overlay_heatmap(image, mask)
        return html.ContactSheetItem(record, html.encode_thumbnail(image))

    page = html.render_contact_sheet(
        list(map_in_order(create_item, subsample_evenly(range(len(labels)), html.MAX_CONTACT_SHEET_ITEMS))),
        title=title,
        caption=" ".join([f"Model-labelled {source.description}.", *check_pseudo_labels(labels, source)]).rstrip("."),
        total_count=len(labels),
        legend={},
        is_pseudo=True,
    )
    directory.write_file(OutputFile(prefix + CONTACT_SHEET_FILE, page))


def _create_record(image_id: str, size: Size, label: str, box: Xyxy | None) -> ResultRecord:
    return ResultRecord(image_id, *size, label, 1.0, [Box(box, label, 1.0)] if box else [])


def _create_multi_label_record(label: PseudoLabel) -> ResultRecord:
    boxes = [Box(box, name, 1.0) for name, class_boxes in label.find_class_boxes().items() for box in class_boxes]
    return ResultRecord(label.sample.id, *label.sample.size, label.sample.label_text or "no label", 1.0, boxes)


def _render_box_files(records: Sequence[ResultRecord], classes: list[str], prefix: str) -> Iterator[OutputFile]:
    files = (
        *benchmark.render_metadata(records, classes),
        *render_run_files("coco", ResultsReader(lambda: records, classes)),
    )
    return (file._replace(name=prefix + file.name) for file in files)


def _adopt_unrecorded_files(directory: OutputDirectory, prefix: str) -> None:
    """Adopt the box files of release 0.1.0 if they still agree with each other, which an edit would prevent."""
    path = directory.path / prefix
    with suppress(OSError, ValueError, LookupError, TypeError):
        classes = [category["name"] for category in json.loads((path / _COCO_FILE).read_bytes())["categories"]]
        names = benchmark.LABELS_FILE, benchmark.SIZES_FILE, benchmark.LOCALIZATION_FILE
        records = []
        for label_row, size_row, box_row in zip(*(read_rows(path / name) for name in names), strict=True):
            class_index, width, height, x0, y0, x1, y1 = map(
                int, label_row.cells[1:] + size_row.cells[1:] + box_row.cells[1:]
            )
            box = (x0, y0, x1, y1) if x1 else None
            records.append(_create_record(label_row.cells[0], (width, height), classes[class_index], box))
        if all(map(directory.has_content, _render_box_files(records, classes, prefix))):
            for name in (*benchmark.METADATA_FILES, _COCO_FILE):
                directory.adopt_file(prefix + name)
