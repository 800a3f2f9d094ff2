"""The statistics of a `localize` run."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from wsoldeploy.vision.results import ResultRecord

_MAX_LISTED_FAILURES = 5


@dataclass
class RunSummary:
    output_directory: Path
    device: str
    precision: str
    skipped_count: int  # files that are not images
    mask_count: int
    skipped_videos: list[str] = field(default_factory=list)
    image_count: int = 0  # with the videos that could not be opened
    reused_count: int = 0  # of the images, with an up-to-date result from an earlier run
    missing_count: int = 0  # images of earlier runs that are no longer inputs
    frame_counts: Counter[str] = field(default_factory=Counter)  # of the frames with a result, by video
    processed_frame_count: int = 0  # of those, the frames that were not reused
    failed_frame_count: int = 0
    box_count: int = 0
    no_box_count: int = 0
    failed_count: int = 0
    first_errors: dict[str, str] = field(default_factory=dict)  # by path
    first_frame_errors: dict[str, str] = field(default_factory=dict)  # by video
    remarks: Counter[str] = field(default_factory=Counter)
    slide_records: list[ResultRecord] = field(default_factory=list)
    split_counts: Counter[str | None] | None = None  # of a YOLO dataset; None counts the images that are in no split
    labeled_count: int = 0  # images whose known labels a training set uses
    unused_classes: list[str] = field(default_factory=list)  # that could name the boxes of a training set
    is_results_file_current: bool = True  # False if the user edited results.jsonl, so that it was not updated
    elapsed_seconds: float = 0.0

    @property
    def record_count(self) -> int:
        return self.image_count + self.frame_counts.total() + self.failed_frame_count

    def add_record(self, record: ResultRecord) -> None:
        self.image_count += record.frame is None
        self.box_count += len(record.boxes)
        if record.remark:
            self.remarks[record.remark] += 1
        if not record.error:
            self.no_box_count += not record.boxes
            if record.frame is not None:
                self.frame_counts[record.path] += 1
        elif record.frame is None:
            self.add_failure(record.path, record.error)
        else:
            self.failed_frame_count += 1
            if len(self.first_frame_errors) < _MAX_LISTED_FAILURES:
                self.first_frame_errors.setdefault(record.path, f"frame {record.frame}: {record.error}")

    def add_failure(self, path: str, message: str) -> None:
        self.failed_count += 1
        if len(self.first_errors) < _MAX_LISTED_FAILURES:
            self.first_errors[path] = message
