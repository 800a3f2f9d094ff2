"""Processing of one video of `localize`: a result per frame, and the overlay video."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import av

from wsoldeploy.outputs.journal import Journal, JournalEntry
from wsoldeploy.outputs.ownership import FileRecord, OutputFile, write_unless_modified
from wsoldeploy.outputs.video import VideoEncoder, open_video_encoder
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.utils.files import create_temporary_path, get_file_signature, read_chunks
from wsoldeploy.utils.pipelines import Steps
from wsoldeploy.vision.decoding.video import Frame, Video, open_video
from wsoldeploy.workflows.localize.video_overlay import render_overlay_frame
from wsoldeploy.workflows.localize.worker import (
    OVERLAY_WRITER,
    ImageProcessor,
    Task,
    TaskResult,
    select_entry_after_error,
)

_THUMBNAIL_COUNT = 12


class _FrameJob(NamedTuple):
    frame: Frame
    task: Task | None  # None if the journal has the frame's result
    details: dict[str, bytes]  # of that result, by kind


class VideoProcessor:
    """`create_task` takes a path, whether it needs a thumbnail, and a frame. `on_progress` takes fractions."""

    def __init__(
        self,
        processor: ImageProcessor,
        journal: Journal,
        create_task: Callable[[str, bool, Frame], Task],
        frame_step: int,
        on_progress: Callable[[float], None],
    ) -> None:
        self._processor, self._journal, self._create_task = processor, journal, create_task
        self._frame_step, self._on_progress, self._config = frame_step, on_progress, processor.config
        self._has_overlay, self._remaining_progress = OVERLAY_WRITER in self._config.requested_writers, 0.0

    def is_up_to_date(self, path: str) -> bool:
        entry, signature = self._journal.get_entry(path), get_file_signature(self._config.input_root / path)
        if not (entry and entry.succeeded and entry.file_signature == signature):
            return False
        if self._has_overlay and not self._processor.has_files(entry, [OVERLAY_WRITER]):
            return False
        frames = self._journal.iterate_frames(path)
        return all(self._load_details(path, index, signature) is not None for index, _ in frames)

    def process_video(self, task: Task) -> Iterator[TaskResult]:
        """Yield the results of the frames that the journal lacks, and then that of the video."""
        input_path, overlay_name = self._config.input_root / task.path, f"{OVERLAY_WRITER}/{task.path}.mp4"
        signature, self._remaining_progress = get_file_signature(input_path), 1.0
        file_records: dict[str, FileRecord | None] = {}
        try:
            with (
                open_video(input_path) as video,
                create_temporary_path(self._config.output_directory / "overlay.mp4") as overlay_path,
            ):
                self._journal.set_entry(task.path, JournalEntry("", "", {}, None))  # marks it as unfinished
                self._journal.delete_other_frames(task.path, signature)
                frame_rate = video.frame_rate / self._frame_step
                with open_video_encoder(overlay_path, frame_rate) if self._has_overlay else nullcontext() as encoder:
                    yield from self._process_frames(task, video, signature, encoder)
                if encoder and encoder.frame_count:
                    file = OutputFile(overlay_name, read_chunks(overlay_path), task.path)
                    file_records[overlay_name] = write_unless_modified(
                        self._config.output_directory, file, task.file_records.get(overlay_name)
                    )
            files = {OVERLAY_WRITER: list(file_records)} if self._has_overlay else {}
            yield TaskResult(task.path, JournalEntry(signature, "", files, None), file_records)
        except ImageError as error:
            entry = select_entry_after_error(task, str(error), signature)
            if signature and not entry.succeeded:
                self._journal.delete_other_frames(task.path, signature)
            yield TaskResult(task.path, entry, {}, error=str(error))
        self._on_progress(self._remaining_progress)

    def _process_frames(
        self, task: Task, video: Video, signature: str, encoder: VideoEncoder | None
    ) -> Iterator[TaskResult]:
        step_count = max(1, video.estimated_frame_count // self._frame_step)
        thumbnail_step = self._frame_step * -(-step_count // _THUMBNAIL_COUNT)

        def create_job(frame: Frame) -> _FrameJob:
            if (details := self._load_details(task.path, frame.index, signature)) is not None:
                return _FrameJob(frame, None, details)
            thumbnail_index, remainder = divmod(frame.index, thumbnail_step)
            needs_thumbnail = task.needs_thumbnail and not remainder and thumbnail_index < _THUMBNAIL_COUNT
            frame_task = self._create_task(task.path, needs_thumbnail, frame)
            return _FrameJob(frame, frame_task._replace(file_signature=signature), {})

        frames = (frame for frame in video.iterate_frames() if frame.is_remainder or not frame.index % self._frame_step)
        engine = self._processor.localizer.engine
        for frame, task_result, overlay in engine.map_steps(self._process_frame, map(create_job, frames)):
            if task_result:
                yield task_result
            if encoder and overlay:
                encoder.add_frame(overlay, frame.timestamp, video.pixel_aspect_ratio ** (-1 if frame.swaps_axes else 1))
            progress = min(self._remaining_progress, 1 / step_count) if video.estimated_frame_count else 0
            self._remaining_progress -= progress
            self._on_progress(progress)

    def _process_frame(self, job: _FrameJob) -> Steps[tuple[Frame, TaskResult | None, av.VideoFrame | None]]:
        task_result = (yield from self._processor.process_task(job.task)) if job.task else None
        details = task_result.details if task_result else job.details
        if not (self._has_overlay and details):
            return job.frame, task_result, None
        return job.frame, task_result, render_overlay_frame(job.frame.image, details, self._processor.localizer.spec)

    def _load_details(self, path: str, index: int, signature: str) -> dict[str, bytes] | None:
        """Return None unless the frame has an up-to-date result, with everything that this run writes."""
        entry, kinds = self._journal.get_entry(path, index), self._config.list_detail_kinds(is_frame=True)
        if not entry or entry.file_signature != signature:
            return None
        if not self._processor.has_files(entry, self._processor.select_writers(entry, is_frame=True)):
            return None
        details = {kind: value for kind in kinds if (value := self._journal.get_detail(path, index, kind))}
        return details if len(details) == len(kinds) else None
