"""`wsoldeploy localize`"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wsoldeploy.cli import options
from wsoldeploy.cli.console import ProgressBar, format_message
from wsoldeploy.outputs.writers import list_writer_names
from wsoldeploy.utils.constants import DEFAULT_MODEL, LOCAL_RAY_ADDRESS
from wsoldeploy.utils.errors import format_truncated_list

if TYPE_CHECKING:
    from wsoldeploy.workflows.localize.summary import RunSummary

_MAX_LISTED_REMARKS = 5
_RAY_ADDRESS_PATTERN = re.compile(rf"auto|{LOCAL_RAY_ADDRESS}|[^/\\]+:\d+|ray://.*")
_SAVE_HELP, _FORMAT_HELP = (f"Any of {','.join(list_writer_names(option))}." for option in ("save", "format"))


def run_localize(
    sources: Annotated[list[Path], typer.Argument(metavar="INPUT", help="Images, videos or slides, or directories.")],
    model: Annotated[str, typer.Option(help=options.MODEL_HELP)] = DEFAULT_MODEL,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The output directory.  [default: wsoldeploy-results/<input>]")
    ] = None,
    threshold: options.Threshold = None,
    class_name: options.ClassName = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    save: Annotated[list[str] | None, typer.Option(metavar="NAMES", help=_SAVE_HELP)] = None,
    formats: Annotated[list[str] | None, typer.Option("--format", metavar="NAMES", help=_FORMAT_HELP)] = None,
    frame_step: Annotated[
        int | None,
        options.create_range_option("frame_step", "Process every Nth frame, also of videos that are beside images."),
    ] = None,
    use_labels: Annotated[
        bool | None,
        typer.Option(
            "--labels/--no-labels",
            help="For yolo and label-studio: box the classes that INPUT's directories or table give each image.  "
            "[default: if they are the model's classes]",
            show_default=False,
        ),
    ] = None,
    mpp: options.Mpp = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="[ADDRESS]", help="Run on Ray: auto, host:port, or no address for a new local instance."),
    ] = None,
) -> None:
    """Localize the objects in images, videos and directories.

    A repeated command resumes, and processes only new and changed images.
    Exits with 0 on success, 1 if an image or a frame failed or results.jsonl could not be updated, and 2 on an error.
    """
    from wsoldeploy.workflows.localize.runner import localize_files

    summary = localize_files(
        sources,
        output_directory,
        model=model,
        threshold=threshold,
        class_name=class_name,
        device=device,
        precision=precision,
        mpp=mpp,
        save=save or [],
        formats=formats or [],
        frame_step=frame_step,
        use_labels=use_labels,
        ray=ray,
        on_progress=ProgressBar(),
    )
    _print_summary(summary)
    raise typer.Exit(
        1 if summary.failed_count or summary.failed_frame_count or not summary.is_results_file_current else 0
    )


def insert_default_ray_address(arguments: Sequence[str]) -> list[str]:
    """Typer does not support an option with an optional value, so a bare `--ray` gets one here."""
    return [
        f"--ray={LOCAL_RAY_ADDRESS}"
        if argument == "--ray" and not _RAY_ADDRESS_PATTERN.fullmatch(next_argument)
        else argument
        for argument, next_argument in pairwise([*arguments, ""])
    ]


def _print_summary(summary: RunSummary) -> None:
    if summary.image_count or summary.failed_count:
        print(f"Images   {max(0, summary.image_count - summary.failed_count)} done, {summary.failed_count} failed")
    for path, message in summary.first_errors.items():
        print(f"         {path!r}: {format_message(message)}")
    if (unlisted_count := summary.failed_count - len(summary.first_errors)) > 0:
        print(f"         and {unlisted_count} more; results.jsonl has the errors of those without an earlier result")
    if summary.reused_count:
        print(f"Reused   {summary.reused_count} of them from an earlier run")
    _print_videos(summary)
    if summary.missing_count:
        print(f"Missing  {summary.missing_count} images of an earlier run, which results.jsonl now omits")
    if count := summary.skipped_count:
        print(f"Skipped  {count} {'file that is not an image' if count == 1 else 'files that are not images'}")
    if summary.mask_count:
        print(f"Skipped  {summary.mask_count} named *_anno, as GlaS names its masks")
    for remark, count in summary.remarks.most_common(_MAX_LISTED_REMARKS):
        print(f"Note     {count} of the images: {format_message(remark)}")
    for record in summary.slide_records:
        print(f"Slide    {record.path!r}: {record.label} {record.score:.2f}, {len(record.boxes)} regions")
    print(
        f"Boxes    {summary.box_count}"
        + (f", none in {summary.no_box_count} of the images" if summary.no_box_count else "")
    )
    _print_training_set(summary)
    if processed_count := summary.image_count - summary.reused_count + summary.processed_frame_count:
        throughput = processed_count / summary.elapsed_seconds
        print(f"Speed    {throughput:.1f} images/s on {summary.device} ({summary.precision})")
    if not summary.is_results_file_current:
        print("Conflict results.jsonl may have been edited, so it was not updated: move it and run again")
    print(f"Results  {summary.output_directory} (open index.html to see them)")


def _print_videos(summary: RunSummary) -> None:
    frame_count, video_count = (
        summary.frame_counts.total(),
        len(summary.frame_counts | Counter(summary.first_frame_errors.keys())),
    )
    if video_count:
        print(f"Videos   {video_count}, with {frame_count} frames done and {summary.failed_frame_count} failed")
    for path, message in summary.first_frame_errors.items():
        print(f"         {path!r}, {format_message(message)}")
    if reused_count := frame_count - summary.processed_frame_count:
        print(f"Reused   {reused_count} frames from an earlier run")
    if paths := summary.skipped_videos:
        print(f"Skipped  the videos {format_truncated_list(paths)}: pass --frame-step 1 to process them")


def _print_training_set(summary: RunSummary) -> None:
    if counts := summary.split_counts:
        splits = ", ".join(f"{counts[name]} {name}" for name in ("train", "val", "test") if counts[name])
        print(f"Dataset  {splits or 'empty'} in {summary.output_directory / 'yolo' / 'data.yaml'}")
        if counts[None]:
            print(f"         {counts[None]} in no split, since they have no label, or a label without a box")
    if summary.labeled_count:
        print(f"Labels   chose the classes to box in {summary.labeled_count} images (--no-labels ignores them)")
    if summary.unused_classes:
        print(f"Labels   pass --labels to name the boxes {format_truncated_list(summary.unused_classes)}")
