"""Processing of one input of `localize`: from its file to its journal entry and its per-result output files."""

import errno
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.predictions import RawPrediction, WholeImagePrediction
from wsoldeploy.outputs.html import encode_thumbnail
from wsoldeploy.outputs.journal import JournalEntry
from wsoldeploy.outputs.ownership import FileRecord, OutputFile, delete_unless_modified, write_unless_modified
from wsoldeploy.outputs.writers import load_result_writer
from wsoldeploy.utils.constants import MAX_CONCURRENT_PIXELS
from wsoldeploy.utils.errors import ImageError, convert_memory_errors
from wsoldeploy.utils.files import get_file_signature, sanitize_relative_path
from wsoldeploy.utils.parallel import WeightedSemaphore
from wsoldeploy.utils.pipelines import Steps, run_steps
from wsoldeploy.vision.images import count_decoded_pixels, resize_to_square
from wsoldeploy.vision.results import Result, ResultRecord, format_frame_name
from wsoldeploy.vision.slides import is_slide_sized
from wsoldeploy.workflows.localize.details import DETAILS_KIND, MAP_KIND, ResultDetails, encode_map

if TYPE_CHECKING:
    from wsoldeploy.vision.decoding.video import Frame

OVERLAY_WRITER = "overlays"  # for a video, it writes one file instead of one per frame
SLIDE_WRITER_NAMES = (OVERLAY_WRITER, "geojson")  # always written for a slide

_THUMBNAIL_SIZE = 320
_FILE_NAME_ERRNOS = (errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)


class Task(NamedTuple):
    path: str
    previous_entry: JournalEntry | None
    file_records: dict[str, FileRecord]  # of the files that earlier runs computed from `path`
    needs_thumbnail: bool
    frame: Frame | None = None  # of the video `path`
    file_signature: str | None = None  # of that video when it was opened

    @property
    def image_name(self) -> str:
        return format_frame_name(self.path, self.frame.index) if self.frame else self.path

    def convert_record(self, record: ResultRecord) -> str:
        """Return the line of `results.jsonl`."""
        frame = self.frame
        return (replace(record, frame=frame.index, timestamp=frame.timestamp) if frame else record).to_json()


class TaskResult(NamedTuple):
    path: str
    entry: JournalEntry
    file_records: dict[str, FileRecord | None]  # None for a deleted file
    is_slide: bool = False
    is_first_result: bool = False  # whether `results.jsonl` lacks its line
    error: str | None = None  # `entry` is the earlier result if that is still valid
    frame_index: int | None = None
    details: dict[str, bytes] = {}  # by kind  # noqa: RUF012


@dataclass(frozen=True)
class ProcessorConfig:
    input_root: Path
    output_directory: Path
    requested_writers: Collection[str]  # written for every input
    existing_writers: Collection[str]  # their directories exist, so each input's earlier files are kept up to date
    needs_details: bool = False

    def list_detail_kinds(self, *, is_frame: bool) -> list[str]:
        if is_frame and OVERLAY_WRITER in self.requested_writers:
            return [DETAILS_KIND, MAP_KIND]
        return [DETAILS_KIND] if self.needs_details else []


class ImageProcessor:
    """Thread-safe. `on_progress` receives fractions of an input."""

    def __init__(
        self, localizer: Localizer, config: ProcessorConfig, on_progress: Callable[[float], None] = lambda steps: None
    ) -> None:
        self.localizer, self.config, self._on_progress = localizer, config, on_progress
        self._pixel_semaphore = WeightedSemaphore(MAX_CONCURRENT_PIXELS)

    def is_up_to_date(self, path: str, entry: JournalEntry | None, needs_thumbnail: bool) -> bool:
        if (
            not entry
            or not entry.succeeded
            or entry.file_signature != get_file_signature(self.config.input_root / path)
        ):
            return False
        if not self.has_files(entry, self.select_writers(entry)):
            return False
        # Whether the input is a slide is checked last, since that opens it.
        lacks_slide_files = not self.has_files(entry, entry.files.keys() & SLIDE_WRITER_NAMES)
        return (bool(entry.thumbnail) or not needs_thumbnail) and not (lacks_slide_files and self.is_slide(path))

    def has_files(self, entry: JournalEntry, writer_names: Collection[str]) -> bool:
        names = (name for writer_name in writer_names for name in entry.files[writer_name])
        directory = self.config.output_directory
        return entry.files.keys() >= set(writer_names) and all((directory / name).exists() for name in names)

    def is_slide(self, path: str) -> bool:
        return bool(self.localizer.spec.task.tiling) and is_slide_sized(self.config.input_root / path)

    def process_tasks(self, tasks: Iterable[Task]) -> Iterator[TaskResult]:
        """Process one image per core, in order. A slide runs alone, with all cores on its windows."""
        for is_slide, group in itertools.groupby(tasks, lambda task: self.is_slide(task.path)):
            if is_slide:
                yield from (run_steps(self.process_task(task, is_slide=True)) for task in group)
            else:
                yield from self.localizer.engine.map_steps(self.process_task, group)

    def process_task(self, task: Task, *, is_slide: bool = False) -> Steps[TaskResult]:
        previous, input_path, frame = task.previous_entry, self.config.input_root / task.path, task.frame
        signature = task.file_signature or get_file_signature(input_path)
        writer_names = self.select_writers(previous, is_slide=is_slide, is_frame=bool(frame))
        file_records: dict[str, FileRecord | None] = {}
        remaining_progress, error_message, details = 0.0 if frame else 1.0, None, {}

        def report_window(fraction: float) -> None:
            nonlocal remaining_progress
            remaining_progress -= fraction
            self._on_progress(fraction)

        target_size = None if writer_names else self.localizer.spec.decode_size
        pixel_count = frame.pixel_count if frame else count_decoded_pixels(input_path, target_size)
        try:
            with self._pixel_semaphore.acquire(pixel_count), convert_memory_errors():
                source = frame.image if frame else input_path
                on_progress = report_window if is_slide else None
                prediction = yield from self.localizer.start_prediction(source, on_progress=on_progress)
                result = prediction.apply_threshold(self.localizer.threshold)
                files = {name: self._write_files(name, result, task, file_records) for name in writer_names}
                thumbnail = encode_thumbnail(_render_thumbnail(prediction, result)) if task.needs_thumbnail else None
                entry = JournalEntry(signature, task.convert_record(result.to_record(task.path)), files, thumbnail)
                details = self._compute_details(prediction, result, is_frame=bool(frame))
                del prediction, result  # their memory is accounted for only while the semaphore is held
            self._delete_superseded_files(task, entry, file_records)
        except ImageError as error:
            error_message = str(error)
            entry = select_entry_after_error(task, error_message, signature)
        if remaining_progress:
            self._on_progress(remaining_progress)
        is_first_result, frame_index = not (previous and previous.succeeded), frame.index if frame else None
        return TaskResult(
            task.path, entry, file_records, is_slide, is_first_result, error_message, frame_index, details
        )

    def select_writers(
        self, previous_entry: JournalEntry | None, *, is_slide: bool = False, is_frame: bool = False
    ) -> list[str]:
        previous_names = (
            name for name in self.config.existing_writers if previous_entry and name in previous_entry.files
        )
        slide_names = SLIDE_WRITER_NAMES if is_slide else ()
        names = dict.fromkeys([*self.config.requested_writers, *previous_names, *slide_names])
        return [name for name in names if not (is_frame and name == OVERLAY_WRITER)]

    def _compute_details(self, prediction: RawPrediction, result: Result, *, is_frame: bool) -> dict[str, bytes]:
        encoders = {
            DETAILS_KIND: lambda: ResultDetails.compute(prediction, result, self.localizer.threshold).serialize(),
            MAP_KIND: lambda: encode_map(result.model_map),
        }
        return {kind: encoders[kind]() for kind in self.config.list_detail_kinds(is_frame=is_frame)}

    def _write_files(
        self, writer_name: str, result: Result, task: Task, file_records: dict[str, FileRecord | None]
    ) -> list[str]:
        """Return the files' names, and add their records to `file_records`."""
        names = []
        for suffix, content in load_result_writer(writer_name)(result):
            names.append(name := f"{writer_name}/{task.image_name}{suffix}")
            try:
                file, previous_record = OutputFile(name, content, task.image_name), task.file_records.get(name)
                file_records[name] = write_unless_modified(self.config.output_directory, file, previous_record)
            except OSError as error:
                if error.errno not in _FILE_NAME_ERRNOS:
                    raise
                raise ImageError(f"its file in {writer_name} cannot be written ({error.strerror})") from error
        return names

    def _delete_superseded_files(
        self, task: Task, entry: JournalEntry, file_records: dict[str, FileRecord | None]
    ) -> None:
        """Delete the files that the new result replaces with fewer files, such as the crop of a second box."""
        for name, record in task.file_records.items():
            if name not in file_records and name.partition("/")[0] in entry.files:
                path = self.config.output_directory / sanitize_relative_path(name)
                file_records[name] = delete_unless_modified(path, record)


def select_entry_after_error(task: Task, message: str, signature: str) -> JournalEntry:
    """Keep the earlier result unless the input's content changed: it may only be unmounted or unreadable for now."""
    previous = task.previous_entry
    if previous and previous.succeeded:
        has_same_size_and_mtime = signature.split()[:2] == previous.file_signature.split()[:2]
        if not signature or has_same_size_and_mtime:
            return previous
    line = task.convert_record(ResultRecord(task.path, error=message))
    return JournalEntry("", line, previous.files if previous else {}, None)


def _render_thumbnail(prediction: RawPrediction, result: Result) -> Image.Image:
    if isinstance(prediction, WholeImagePrediction):
        return Image.fromarray(prediction.model_input)  # saves a resize; the page draws the boxes
    return result.draw_regions(Image.fromarray(resize_to_square(prediction.image.image, _THUMBNAIL_SIZE)))
