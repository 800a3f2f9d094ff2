"""`localize` over many files: resuming, and writing the output directory."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from wsoldeploy.data.files import InputFiles, find_images
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.outputs.directory import OutputDirectory, find_default_directory
from wsoldeploy.outputs.journal import Journal, JournalEntry, open_journal
from wsoldeploy.outputs.markers import LocalizeMarker
from wsoldeploy.outputs.results_file import ResultsFile
from wsoldeploy.outputs.writers import WRITERS, list_writer_names, render_run_files
from wsoldeploy.utils.arguments import validate_choice, validate_ranges
from wsoldeploy.utils.constants import Device, Precision
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import format_path
from wsoldeploy.utils.progress import ProgressCallback, report_progress_to
from wsoldeploy.vision.decoding.file_types import has_video_suffix
from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.workflows.localize.contact_sheet import render_run_page, select_items
from wsoldeploy.workflows.localize.dataset_images import write_dataset_images
from wsoldeploy.workflows.localize.dataset_results import DatasetResults
from wsoldeploy.workflows.localize.earlier_runs import (
    adopt_unrecorded_files,
    find_earlier_writers,
    find_unavailable_paths,
)
from wsoldeploy.workflows.localize.input_labels import InputLabels, read_input_labels
from wsoldeploy.workflows.localize.scheduler import Executor, Scheduler
from wsoldeploy.workflows.localize.summary import RunSummary
from wsoldeploy.workflows.localize.worker import OVERLAY_WRITER, ProcessorConfig

logger = logging.getLogger(__name__)


def localize_files(
    sources: Sequence[Path],
    output_directory: Path | None,
    *,
    model: str,
    threshold: float | None,
    class_name: str | None,
    device: Device,
    precision: Precision,
    mpp: float | None,
    save: Sequence[str],
    formats: Sequence[str],
    frame_step: int | None,
    use_labels: bool | None,
    ray: str | None,
    on_progress: ProgressCallback | None = None,
) -> RunSummary:
    """Run `wsoldeploy localize`, whose options these are. A repeated call processes only new and changed inputs."""
    writer_names = [*_parse_writer_names("save", "save", save), *_parse_writer_names("formats", "format", formats)]
    validate_ranges(frame_step=frame_step)
    model_file = load_model_file(model)
    inputs = find_images(
        sources, include_slides=bool(model_file.manifest.task.tiling), include_videos=True if frame_step else None
    )
    localizer = Localizer(
        model_file, threshold=threshold, class_name=class_name, device=device, precision=precision, mpp=mpp
    )
    if use_labels:  # fails before the directory is created
        if not any(WRITERS[name].is_training_set for name in writer_names):
            raise InputError("`use_labels` applies only to the `formats` yolo and label-studio.")
        read_input_labels(inputs, localizer, use_labels)
    marker = create_marker(localizer, inputs, frame_step, use_labels)
    output_directory = output_directory or find_default_directory(Path(marker.root).name or "images", marker)
    marker = marker.inherit_settings(output_directory)
    with ExitStack() as stack:
        executor = None
        if ray:
            from wsoldeploy.workflows.localize.distributed import connect_to_ray

            executor = stack.enter_context(connect_to_ray(ray))
        directory = stack.enter_context(OutputDirectory.acquire(output_directory, marker))
        stack.enter_context(report_progress_to(on_progress))
        return run_localization(
            localizer,
            inputs,
            directory,
            writer_names,
            executor,
            frame_step=marker.frame_step or 1,
            use_labels=marker.use_labels,
        )


def create_marker(
    localizer: Localizer, inputs: InputFiles, frame_step: int | None = None, use_labels: bool | None = None
) -> LocalizeMarker:
    return LocalizeMarker(
        format_version=2 if inputs.video_paths else 1,
        model=localizer.model.manifest.name,
        checksum=localizer.model.sha256,
        threshold=localizer.threshold,
        class_name=localizer.class_name,
        mpp=localizer.mpp,
        device=localizer.device,
        precision=localizer.precision,
        inputs=[format_path(path) for path in inputs.sources],
        root=format_path(inputs.root),
        frame_step=(frame_step or 1) if inputs.video_paths else None,
        use_labels=use_labels,
    )


def run_localization(
    localizer: Localizer,
    inputs: InputFiles,
    directory: OutputDirectory,
    writer_names: Sequence[str],
    executor: Executor | None = None,
    *,
    frame_step: int = 1,
    use_labels: bool | None = None,
) -> RunSummary:
    """Bring the journal up to date with `inputs`, then render the per-run files from it."""
    start_time = time.perf_counter()
    summary = RunSummary(directory.path, localizer.device, localizer.precision, inputs.skipped_count, inputs.mask_count)
    summary.skipped_videos = inputs.skipped_videos
    render_page = partial(render_run_page, localizer, inputs.root.name)
    with open_journal(directory.path) as journal, _warn_on_interruption(directory):

        def create_results(read_records: Callable[[], Iterable[ResultRecord]], names: Sequence[str]) -> DatasetResults:
            input_labels = InputLabels(localizer.spec.labels)
            if any(WRITERS[name].is_training_set for name in names):
                input_labels = read_input_labels(inputs, localizer, use_labels)
            has_rings = _has_masks(directory.path, names)
            return DatasetResults(read_records, journal, localizer, inputs.root, input_labels, has_rings=has_rings)

        has_all_lines = directory.has_no_records and adopt_unrecorded_files(
            directory, journal, localizer.spec.labels, render_page, create_results
        )
        journal.set_ledger_flag()
        results_file = ResultsFile(directory, journal, has_all_lines=has_all_lines)
        if unavailable_paths := find_unavailable_paths(journal, inputs):  # they fail, and keep their results
            paths = sorted([*inputs.paths, *unavailable_paths], key=PurePosixPath)
            video_paths = [*inputs.video_paths, *filter(has_video_suffix, unavailable_paths)]
            inputs = replace(inputs, paths=paths, video_paths=video_paths)
        # Outputs of earlier runs are updated too, so that they do not become stale.
        writer_names = [*writer_names, *find_earlier_writers(directory, journal, localizer, inputs.root)]
        config = _create_processor_config(inputs.root, directory.path, writer_names)
        error_records = [ResultRecord(path, error=message) for path, message in inputs.errors.items()]

        def iterate_entries() -> Iterator[JournalEntry]:
            error_entries = (JournalEntry("", record.to_json(), {}, None) for record in error_records)
            return itertools.chain(journal.iterate_entries(inputs.paths), error_entries)

        try:
            scheduler = Scheduler(localizer, config, inputs, directory.ledger, journal, summary)
            scheduler.process_inputs(results_file, frame_step, executor)
        except BaseException:
            with suppress(Exception):  # the disk may be full
                results_file.write_entries(iterate_entries())
            raise
        summary.is_results_file_current = results_file.write_entries(iterate_entries())
        summary.missing_count = len(journal) - len(inputs.paths)

        results = create_results(
            lambda: (ResultRecord.from_json(item.line) for item in iterate_entries()), writer_names
        )
        paths_with_results = set()
        for record in results:
            summary.add_record(record)
            if not record.error:
                paths_with_results.add(record.path)
        results.complete_details(needs_details=config.needs_details)
        for name in _filter_by_scope(writer_names, "run"):
            output_name = WRITERS[name].output_name
            if WRITERS[name].is_training_set:
                write_dataset_images(results, output_name, directory, journal, inputs.root, localizer.spec)
            directory.write_files(output_name, render_run_files(name, results))
        summary.split_counts = results.count_splits() if "yolo" in writer_names else None
        summary.labeled_count = len(paths_with_results & results.input_labels.labels.keys())
        summary.unused_classes = results.input_labels.unused_classes
        video_entries = filter(None, map(journal.get_entry, summary.frame_counts))
        overlay_names = [name for entry in video_entries for name in entry.files.get(OVERLAY_WRITER, ())]
        directory.write_file(render_page(select_items(iterate_entries()), summary.record_count, overlay_names))
        directory.report_mismatches(partial(_has_result, journal, paths_with_results), include_unrecorded=True)
    summary.elapsed_seconds = time.perf_counter() - start_time
    return summary


def _create_processor_config(input_root: Path, output_directory: Path, writer_names: Sequence[str]) -> ProcessorConfig:
    existing_names = [name for name, writer in WRITERS.items() if (output_directory / writer.output_name).is_dir()]
    return ProcessorConfig(
        input_root,
        output_directory,
        _filter_by_scope(writer_names, "result"),
        _filter_by_scope(existing_names, "result"),
        needs_details="label-studio" in writer_names
        or ("coco" in writer_names and _has_masks(output_directory, writer_names)),
    )


def _has_masks(output_directory: Path, writer_names: Sequence[str]) -> bool:
    return "masks" in writer_names or (output_directory / WRITERS["masks"].output_name).is_dir()


def _has_result(journal: Journal, paths_with_results: set[str], image_name: str) -> bool:
    if image_name in paths_with_results:
        return True
    name = PurePosixPath(image_name)
    is_frame = str(name.parent) in paths_with_results and name.stem.isdecimal()
    return bool(is_frame and (entry := journal.get_entry(str(name.parent), int(name.stem))) and entry.succeeded)


@contextmanager
def _warn_on_interruption(directory: OutputDirectory) -> Iterator[None]:
    try:
        yield
    except BaseException:
        logger.warning("The run is incomplete. Until it is resumed, the files in %s may disagree.", directory.path)
        raise


def _parse_writer_names(parameter: str, option: str, values: Sequence[str]) -> list[str]:
    names = ",".join(values).lower().replace(",", " ").split()
    for name in names:
        validate_choice(parameter, name, list_writer_names(option))
    return names


def _filter_by_scope(writer_names: Iterable[str], scope: str) -> list[str]:
    return [name for name in dict.fromkeys(writer_names) if WRITERS[name].scope == scope]
