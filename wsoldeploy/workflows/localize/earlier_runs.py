"""What a run of `localize` takes over from the earlier runs in its output directory."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from wsoldeploy.data.files import InputFiles
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.html import MAX_CONTACT_SHEET_ITEMS, ContactSheetItem
from wsoldeploy.outputs.journal import Journal
from wsoldeploy.outputs.markers import CONTACT_SHEET_FILE, RESULTS_FILE
from wsoldeploy.outputs.ownership import FileRecord, OutputFile
from wsoldeploy.outputs.results_file import read_results_file
from wsoldeploy.outputs.writers import WRITERS, ResultsReader, render_run_files
from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.vision.slides import is_slide_sized
from wsoldeploy.workflows.localize.worker import SLIDE_WRITER_NAMES

PageRenderer = Callable[[Sequence[ContactSheetItem], int], OutputFile]

_THUMBNAIL_PATTERN = re.compile(rb"(?<=;base64,)[A-Za-z0-9+/=]*")


def find_earlier_writers(
    directory: OutputDirectory, journal: Journal, localizer: Localizer, input_root: Path
) -> list[str]:
    """Return the writers that an earlier run requested, except those whose output the user deleted."""

    def was_requested(writer_name: str) -> bool:
        if directory.has_no_records and (WRITERS[writer_name].scope == "run" or not len(journal)):
            return True  # the hidden files that would tell are missing
        records = directory.ledger.iterate_records(WRITERS[writer_name].output_name)
        if localizer.spec.task.tiling and writer_name in SLIDE_WRITER_NAMES:
            paths = (input_root / str(record.input_path) for _, record in records)
            return any(os.path.isfile(path) and not is_slide_sized(path) for path in paths)
        return any(records)

    return [name for name in _list_existing_writers(directory) if was_requested(name)]


def find_unavailable_paths(journal: Journal, inputs: InputFiles) -> list[str]:
    """Return the inputs of earlier runs that are below an unreadable directory or a dangling symbolic link."""

    def is_unavailable(directory_name: PurePosixPath) -> bool:
        path = inputs.root / directory_name
        return str(directory_name) in inputs.errors or (os.path.islink(path) and not os.path.exists(path))

    missing_paths = set(journal.list_paths()).difference(inputs.paths)
    return [path for path in missing_paths if any(map(is_unavailable, PurePosixPath(path).parents))]


def adopt_unrecorded_files(
    directory: OutputDirectory,
    journal: Journal,
    labels: list[str],
    render_page: PageRenderer,
    create_results: Callable[[Callable[[], Iterable[ResultRecord]], Sequence[str]], ResultsReader],
) -> bool:
    """Create the ledger of a directory that release 0.1.0 wrote, or whose hidden files were lost.

    A per-run file is adopted if `results.jsonl` reproduces it, alone or with what `create_results` adds for the given
    writers. Return whether that file has all of its lines.
    """
    page_path, has_all_lines = directory.path / CONTACT_SHEET_FILE, False
    if page_path.exists():
        directory.ledger.set_record(CONTACT_SHEET_FILE, FileRecord(None, "", None))
    results = ResultsReader(lambda: read_results_file(directory.path / RESULTS_FILE), labels)
    with suppress(OSError, ValueError, TypeError, KeyError):  # results.jsonl is missing or was edited
        line_count = _count_lines(directory.path / RESULTS_FILE)
        if page_path.exists():
            paths = (PurePosixPath(record.path) for record in results.iterate_successes())
            is_sorted = all(first < second for first, second in itertools.pairwise(paths))
            has_all_lines = is_sorted and line_count == len(journal)
        else:  # the run was interrupted, possibly between the latest journal entry and its line
            has_all_lines = len(journal) > 0 and line_count >= len(journal) - 1
        items = [ContactSheetItem(record, "") for record in itertools.islice(results, MAX_CONTACT_SHEET_ITEMS)]
        expected_page = render_page(items, line_count).content
        if page_path.is_file() and _THUMBNAIL_PATTERN.sub(b"", page_path.read_bytes()) == expected_page:
            directory.adopt_file(CONTACT_SHEET_FILE)
            has_all_lines = True  # the page states the number of lines
        writer_names = _list_existing_writers(directory)
        for reader, name in itertools.product([results, create_results(results.__iter__, writer_names)], writer_names):
            if WRITERS[name].scope == "run":
                for file in filter(directory.has_content, render_run_files(name, reader)):
                    directory.adopt_file(file.name, file.input_path)
    _record_result_files(directory, journal)
    return has_all_lines


def _record_result_files(directory: OutputDirectory, journal: Journal) -> None:
    """Record the per-result files with unknown content. Only processing their input again can verify them."""
    max_time = _get_max_unedited_time(directory, journal)
    for path in journal.list_paths():
        for entry in journal.iterate_entries([path]):
            names = list(itertools.chain.from_iterable(entry.files.values()))
            for name in names:
                directory.ledger.set_record(name, FileRecord(None, "", path))
            if entry.succeeded and any(_get_modification_time(directory.path / name) > max_time for name in names):
                journal.set_entry(path, entry._replace(file_signature=f"{entry.file_signature} unverified"))


def _get_max_unedited_time(directory: OutputDirectory, journal: Journal) -> float:
    """Return the modification time up to which a file is not verified, so that an upgrade reuses its results."""
    page_record = directory.ledger.get_record(CONTACT_SHEET_FILE)
    if journal.has_ledger_flag() or (page_record and not page_record.sha256):  # a lost ledger, or an edited page
        return 0
    return _get_modification_time(directory.path / CONTACT_SHEET_FILE) or math.inf  # a run writes its page last


def _list_existing_writers(directory: OutputDirectory) -> list[str]:
    return [name for name, writer in WRITERS.items() if (directory.path / writer.output_name).exists()]


def _get_modification_time(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)
