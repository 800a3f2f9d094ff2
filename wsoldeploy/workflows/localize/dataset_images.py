"""Writing the image files of a training set, for the results that lack an up-to-date one."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from posixpath import splitext
from typing import TYPE_CHECKING, NamedTuple

from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.outputs.datasets.images import render_input_image, render_lossy_image
from wsoldeploy.outputs.datasets.items import IMAGE_DIRECTORY, assign_stems
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.journal import Journal
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.utils.constants import MAX_CONCURRENT_PIXELS
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.utils.parallel import WeightedSemaphore, map_in_order
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.images import count_decoded_pixels
from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.workflows.localize.dataset_results import format_image_kind

if TYPE_CHECKING:
    from wsoldeploy.vision.decoding.video import Frame

logger = logging.getLogger(__name__)


class _Request(NamedTuple):
    record: ResultRecord
    name_stem: str
    frame: Frame | None = None


def write_dataset_images(
    results: ResultsReader,
    output_name: str,
    directory: OutputDirectory,
    journal: Journal,
    input_root: Path,
    spec: ModelSpec,
) -> None:
    kind, root_name = format_image_kind(output_name), f"{output_name}/{IMAGE_DIRECTORY}"

    def iterate_requests() -> Iterator[_Request]:
        for stem, record in assign_stems(results):
            name = f"{output_name}/{os.fsdecode(journal.get_detail(record.path, record.frame, kind) or b'')}"
            is_written = directory.ledger.get_record(name) and os.path.lexists(directory.path / name)
            if splitext(name)[0] != f"{root_name}/{stem}" or not is_written:
                yield _Request(record, f"{root_name}/{stem}")

    def iterate_files(request_count: int) -> Iterator[OutputFile]:
        render_image = partial(_render_image, input_root, spec, WeightedSemaphore(MAX_CONCURRENT_PIXELS))
        with track_progress(f"Writing {root_name}", request_count) as add_steps:
            for record, file in map_in_order(render_image, _attach_frames(iterate_requests(), input_root)):
                if file:
                    yield file
                    name = file.name.removeprefix(f"{output_name}/")
                    journal.set_detail(record.path, record.frame, kind, os.fsencode(name))
                add_steps(1)

    if (directory.path / root_name).is_symlink():  # a user's link to the inputs, which must not receive files
        logger.warning(
            "%s is a link, so it gets no images. Delete it to complete the dataset.", directory.path / root_name
        )
    elif request_count := sum(1 for _ in iterate_requests()):
        directory.write_files(root_name, iterate_files(request_count))


def _attach_frames(requests: Iterable[_Request], input_root: Path) -> Iterator[_Request]:
    for (path, is_video), group in itertools.groupby(requests, lambda r: (r.record.path, r.record.frame is not None)):
        if not is_video:
            yield from group
            continue
        from wsoldeploy.vision.decoding.video import open_video  # slow to import

        try:
            with open_video(input_root / path) as video:
                frames = video.iterate_frames()
                for request in group:
                    if frame := next((frame for frame in frames if frame.index == request.record.frame), None):
                        yield request._replace(frame=frame)
        except ImageError as error:
            logger.warning("The dataset omits frames of %r: %s.", path, error)


def _render_image(
    input_root: Path, spec: ModelSpec, semaphore: WeightedSemaphore, request: _Request
) -> tuple[ResultRecord, OutputFile | None]:
    record, name_stem, frame = request
    try:
        if frame:
            return record, render_lossy_image(frame.image, name_stem, record.image_name)
        with semaphore.acquire(count_decoded_pixels(path := input_root / record.path)):
            return record, render_input_image(path, name_stem, record.image_name, spec)
    except ImageError as error:
        logger.warning("The dataset omits %r: %s.", record.image_name, error)
        return record, None
