"""The results of a run as a dataset: with polygons, known labels, splits and image files."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.predictions import MapPrediction
from wsoldeploy.inference.predictors.multi_label import MultiLabelPrediction
from wsoldeploy.outputs.datasets.items import DatasetItem, Rings
from wsoldeploy.outputs.journal import Journal
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.utils.constants import DEFAULT_VALIDATION_FRACTION
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.vision.types import Xyxy
from wsoldeploy.workflows.localize.details import DETAILS_KIND, ResultDetails
from wsoldeploy.workflows.localize.input_labels import InputLabels


def format_image_kind(output_name: str) -> str:
    """Return the kind of the detail that holds the name of a dataset's image file."""
    return f"image {output_name}"


class DatasetResults(ResultsReader):
    """Known labels change only the items of a training set. A line of `results.jsonl` never depends on them."""

    def __init__(
        self,
        read_records: Callable[[], Iterable[ResultRecord]],
        journal: Journal,
        localizer: Localizer,
        input_root: Path,
        input_labels: InputLabels,
        *,
        has_rings: bool,
    ) -> None:
        super().__init__(read_records, localizer.spec.labels)
        self._journal, self._localizer, self.input_labels = journal, localizer, input_labels
        self._input_root, self.root_name = input_root, input_root.name
        self.has_rings, self.dataset_labels = has_rings, input_labels.classes
        self.foreground_labels = [name for name in self.dataset_labels if name != localizer.spec.task.background_class]

    def complete_details(self, *, needs_details: bool) -> None:
        """Run the model for each known label that has no box, and for results that were stored without details."""
        if not (needs_details or self.input_labels.labels):  # spares a plain run one pass over the journal
            return

        def list_requests(record: ResultRecord) -> list[str | None]:
            names = [*([None] if needs_details else []), *self._list_unboxed_labels(record)]
            return [name for name in names if not self._journal.get_detail(record.path, None, _format_kind(name))]

        def compute_details(request: tuple[str, str | None]) -> ResultDetails | None:
            try:
                return self._compute_details(self._input_root / request[0], request[1])
            except ImageError:  # its earlier result is kept while it is unreadable
                return None

        stills = (record for record in self.iterate_successes() if record.frame is None)
        if requests := [(record.path, name) for record in stills for name in list_requests(record)]:
            with track_progress("Completing the dataset", len(requests)) as add_steps:
                outputs = self._localizer.engine.map_in_order(compute_details, requests)
                for (path, name), details in zip(requests, outputs, strict=True):
                    if details:
                        self._journal.set_detail(path, None, _format_kind(name), details.serialize())
                    add_steps(1)

    def get_rings(self, record: ResultRecord) -> dict[Xyxy, Rings]:
        return self._index_rings([self._load_details(record)]) if self.has_rings else {}

    def get_item(self, record: ResultRecord, output_name: str) -> DatasetItem:
        item = self._apply_labels(record)
        name = self._journal.get_detail(record.path, record.frame, format_image_kind(output_name))
        split = self._select_split(record) if self._is_learnable(item.record) else None
        return item._replace(split=split, image_file=None if name is None else os.fsdecode(name))

    def count_splits(self) -> Counter[str | None]:
        return Counter(self.get_item(record, "").split for record in self.iterate_successes())

    def _apply_labels(self, record: ResultRecord) -> DatasetItem:
        details, labels = [self._load_details(record)], self.input_labels.labels.get(record.path)
        boxes, certainty, spec = record.boxes, details[0].certainty, self._localizer.spec
        if labels is None:
            boxes = [box for box in boxes if box.label in self.dataset_labels]
        elif self._names_all_boxes(labels):
            boxes = [replace(box, label=labels[0]) for box in boxes]
        else:
            details += [self._load_details(record, name) for name in self._list_unboxed_labels(record)]
            boxes = [
                box for box in (*boxes, *(box for extra in details[1:] for box in extra.boxes)) if box.label in labels
            ]
        if labels is not None and (set(labels) != {box.label for box in record.boxes} and (spec.classes or not boxes)):
            certainty = round(min(certainty, 1 - (record.score or 0)), 4)  # the model contradicts the labels
        return DatasetItem(
            replace(record, boxes=boxes), self._index_rings(details) if self.has_rings else {}, certainty
        )

    def _names_all_boxes(self, labels: tuple[str, ...]) -> bool:
        """A mask model, or one without classes, localizes the foreground of every class alike."""
        spec = self._localizer.spec
        return len(labels) == 1 and (spec.task.target_type == "mask" or not spec.classes)

    def _list_unboxed_labels(self, record: ResultRecord) -> list[str]:
        labels = self.input_labels.labels.get(record.path, ())
        if self._names_all_boxes(labels) or not self._localizer.spec.classes:
            return []
        return [name for name in labels if all(box.label != name for box in record.boxes)]

    def _is_learnable(self, record: ResultRecord) -> bool:
        """An object without a box would be learned as background. In a labeled dataset, other files are not samples."""
        known_labels = self.input_labels.labels
        if record.path in known_labels:
            return {box.label for box in record.boxes} == set(known_labels[record.path])
        return not known_labels or self.input_labels.splits.get(record.path) == "test"

    def _select_split(self, record: ResultRecord) -> str:
        split = self._input_splits.get(record.path)
        if split in ("val", "test") or self._has_validation_split:
            return split or "train"
        return "val" if self._compute_split_key(record) < self._validation_limit else "train"

    @cached_property
    def _input_splits(self) -> dict[str, str]:
        """An input without a training split is split anew."""
        return self.input_labels.splits if "train" in self.input_labels.splits.values() else {}

    @cached_property
    def _has_validation_split(self) -> bool:
        return "val" in self._input_splits.values()

    @cached_property
    def _last_frames(self) -> dict[str, int]:
        return {record.path: record.frame for record in self.iterate_successes() if record.frame is not None}

    @cached_property
    def _validation_limit(self) -> float:
        """The default fraction, moved as far as needed for both splits to have an image with a box."""
        min_key, max_key = 1.0, 0.0
        for key in self._iterate_positive_keys():
            min_key, max_key = min(min_key, key), max(max_key, key)
        return min(max(DEFAULT_VALIDATION_FRACTION, min_key + 1e-12), max_key or DEFAULT_VALIDATION_FRACTION)

    def _iterate_positive_keys(self) -> Iterator[float]:
        splits = self._input_splits
        for record in self.iterate_successes():
            labeled_record = self._apply_labels(record).record
            if labeled_record.boxes and self._is_learnable(labeled_record) and splits.get(record.path) != "test":
                yield self._compute_split_key(record)

    def _compute_split_key(self, record: ResultRecord) -> float:
        """Adjacent frames are nearly identical, so the end of each video validates."""
        if record.frame is None:
            return self.input_labels.compute_split_key(record.path)
        return 1 - (record.frame + 0.5) / (self._last_frames[record.path] + 1)

    def _load_details(self, record: ResultRecord, class_name: str | None = None) -> ResultDetails:
        content = self._journal.get_detail(record.path, record.frame, _format_kind(class_name))
        return ResultDetails.deserialize(content) if content else ResultDetails([], [], record.score or 0)

    def _compute_details(self, path: Path, class_name: str | None) -> ResultDetails:
        """The class `class_name` is known to be present, whatever its score."""
        prediction, threshold = self._localizer.predict_raw(path, class_name=class_name), self._localizer.threshold
        if class_name and isinstance(prediction, MapPrediction):
            prediction = replace(prediction, is_present=True)
        elif class_name and isinstance(prediction, MultiLabelPrediction):
            prediction = replace(prediction, present_indices=[prediction.class_index])
        return ResultDetails.compute(prediction, prediction.apply_threshold(threshold), threshold)

    @staticmethod
    def _index_rings(details: Iterable[ResultDetails]) -> dict[Xyxy, Rings]:
        return {box.xyxy: rings for item in details for box, rings in zip(item.boxes, item.rings, strict=True)}


def _format_kind(class_name: str | None) -> str:
    return DETAILS_KIND if class_name is None else f"class {class_name!a}"
