"""Bringing the journal up to date: selecting the inputs to process, and recording their results."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wsoldeploy.data.files import InputFiles
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.outputs.html import MAX_CONTACT_SHEET_ITEMS
from wsoldeploy.outputs.journal import Journal, JournalEntry
from wsoldeploy.outputs.ownership import Ledger
from wsoldeploy.outputs.results_file import ResultsFile
from wsoldeploy.utils.files import get_file_signature
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.workflows.localize.summary import RunSummary
from wsoldeploy.workflows.localize.worker import ImageProcessor, ProcessorConfig, Task, TaskResult

if TYPE_CHECKING:
    from wsoldeploy.vision.decoding.video import Frame

Executor = Callable[[ImageProcessor, Iterable[Task], Callable[[float], None]], Iterator[TaskResult]]


@dataclass(frozen=True)
class Scheduler:
    localizer: Localizer
    config: ProcessorConfig
    inputs: InputFiles
    ledger: Ledger
    journal: Journal
    summary: RunSummary

    def process_inputs(self, results_file: ResultsFile, frame_step: int, executor: Executor | None) -> None:
        """Process the images, and then the videos, which never run on `executor`."""
        with (
            track_progress("Localizing", len(self.inputs.paths)) as add_steps,
            results_file.open_for_append(self._iterate_valid_entries()) as append_entry,
        ):
            processor = ImageProcessor(self.localizer, self.config, add_steps)
            for task_result in itertools.chain(
                self._process_images(processor, add_steps, executor),
                self._process_videos(processor, add_steps, frame_step) if self.inputs.video_paths else (),
            ):
                self._record_result(task_result)
                if task_result.is_first_result:  # a replaced line is written at the end, so that none appears twice
                    append_entry(task_result.entry)

    def _iterate_valid_entries(self) -> Iterator[JournalEntry]:
        """A video that changed loses all of its frames at once."""
        signatures = {path: get_file_signature(self.inputs.root / path) for path in self.inputs.video_paths}
        for path in self.inputs.paths:
            for entry in self.journal.iterate_entries([path]):
                if entry.succeeded and (signatures.get(path) or entry.file_signature) == entry.file_signature:
                    yield entry

    def _process_images(
        self, processor: ImageProcessor, add_steps: Callable[[float], None], executor: Executor | None
    ) -> Iterator[TaskResult]:
        paths, video_paths = self.inputs.paths, set(self.inputs.video_paths)
        checks = (
            path in video_paths
            or processor.is_up_to_date(path, self.journal.get_entry(path), index < MAX_CONTACT_SHEET_ITEMS)
            for index, path in enumerate(paths)
        )
        pending_indices = np.flatnonzero(~np.fromiter(checks, bool))
        self.summary.reused_count = len(paths) - len(video_paths) - len(pending_indices)
        add_steps(self.summary.reused_count)
        tasks = (
            self._create_task(paths[index], index < MAX_CONTACT_SHEET_ITEMS) for index in map(int, pending_indices)
        )
        return executor(processor, tasks, add_steps) if executor else processor.process_tasks(tasks)

    def _process_videos(
        self, processor: ImageProcessor, add_steps: Callable[[float], None], frame_step: int
    ) -> Iterator[TaskResult]:
        from wsoldeploy.workflows.localize.video import VideoProcessor  # PyAV is slow to import

        video_processor = VideoProcessor(processor, self.journal, self._create_task, frame_step, add_steps)
        first_paths = set(self.inputs.paths[:MAX_CONTACT_SHEET_ITEMS])
        for path in self.inputs.video_paths:
            if video_processor.is_up_to_date(path):
                add_steps(1)
            else:
                yield from video_processor.process_video(self._create_task(path, path in first_paths))

    def _create_task(self, path: str, needs_thumbnail: bool, frame: Frame | None = None) -> Task:
        task = Task(path, self.journal.get_entry(path, frame.index if frame else None), {}, needs_thumbnail, frame)
        for writer_name in self.config.existing_writers:
            task.file_records.update(self.ledger.get_input_records(writer_name, task.image_name))
        return task

    def _record_result(self, task_result: TaskResult) -> None:
        path, entry, frame = task_result.path, task_result.entry, task_result.frame_index
        for name, record in task_result.file_records.items():
            self.ledger.set_record(name, record)
        self.journal.set_entry(path, entry, frame)
        for kind, value in task_result.details.items():
            self.journal.set_detail(path, frame, kind, value)
        self.summary.processed_frame_count += frame is not None and entry.succeeded
        if task_result.error and entry.succeeded:
            self.summary.add_failure(path, f"{task_result.error}; its earlier result is kept")
        elif task_result.is_slide and entry.succeeded:
            self.summary.slide_records.append(ResultRecord.from_json(entry.line))
