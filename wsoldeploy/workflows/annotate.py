"""`annotate`: pseudo boxes or pseudo masks for a dataset."""

import logging
from dataclasses import dataclass
from pathlib import Path

from wsoldeploy.data.dataset import CALIBRATION_SPLITS, load_dataset, reject_multi_label
from wsoldeploy.data.task_options import TaskOptions
from wsoldeploy.data.verification import verify_samples
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.markers import DEFAULT_PARENT_DIRECTORY, CommandMarker
from wsoldeploy.pseudo_labels.base import create_source
from wsoldeploy.pseudo_labels.config import parse_source_configs
from wsoldeploy.pseudo_labels.registry import DEFAULT_SOURCE, MULTI_LABEL_SOURCE
from wsoldeploy.utils.arguments import to_optional_path
from wsoldeploy.utils.constants import Device, StrPath
from wsoldeploy.utils.extras import require_extra
from wsoldeploy.utils.files import format_path
from wsoldeploy.utils.progress import ProgressCallback, report_progress_to
from wsoldeploy.vision.types import Xyxy

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnnotateResult:
    """The result of `annotate`.

    Attributes:
        output_directory: Holds the metadata files, `coco.json` and `index.html`.
        boxes: The pseudo box of each image by its ID, or None if the source found no object. With several
            labels, it is the first label's, and `coco.json` has all boxes.
        warnings: About the pseudo labels and the output directory.
        skipped_paths: The images that could not be read.
    """

    output_directory: Path
    boxes: dict[str, Xyxy | None]
    warnings: list[str]
    skipped_paths: list[Path]


def annotate(
    data: StrPath,
    output_directory: StrPath | None = None,
    *,
    source: str = DEFAULT_SOURCE,
    split: str | None = None,
    images: StrPath | None = None,
    prompts: StrPath | None = None,
    rpn_weights: StrPath | None = None,
    backbone: str | None = None,
    background: str | None = None,
    window: int | None = None,
    device: Device = "auto",
    on_progress: ProgressCallback | None = None,
) -> AnnotateResult:
    """Generate one pseudo box per image, or one pseudo mask for tiles and defects. Requires the train extra.

    Args:
        data: The dataset.
        output_directory: None uses `wsoldeploy-results/<data>-<source>`.
        source: The name of the pseudo-label source. For images with several labels, "auto" selects "multi-label".
        split: The split to annotate. None uses the validation split, or else the training split.
        images: As for `train`.
        prompts: As for `train`.
        rpn_weights: As for `train`.
        backbone: For the sources of masks, as for `train`.
        background: As for `train`.
        window: As for `train`.
        device: As for `train`.
        on_progress: Called with each `Progress` event.
    """
    dataset = load_dataset(data, images)
    data_split = dataset.load_split(CALIBRATION_SPLITS, split)
    if source == DEFAULT_SOURCE and any(len(sample.labels or ()) > 1 for sample in data_split.samples):
        source = MULTI_LABEL_SOURCE
    if not (is_multi_label := source == MULTI_LABEL_SOURCE):
        reject_multi_label(data_split, f"Every source but {MULTI_LABEL_SOURCE}")
    (config,) = parse_source_configs("source", [source], prompts, rpn_weights, backbone)
    task_options = TaskOptions(config.preset, background, window, is_multi_label=is_multi_label)
    require_extra("train")
    from wsoldeploy.nn.devices import resolve_torch_device
    from wsoldeploy.pseudo_labels.cache import check_pseudo_labels, generate_pseudo_labels
    from wsoldeploy.pseudo_labels.writer import list_output_names, write_pseudo_labels

    torch_device = resolve_torch_device(device)
    path = to_optional_path(output_directory) or DEFAULT_PARENT_DIRECTORY / f"{dataset.name}-{source}"
    settings = {
        "data": format_path(dataset.path.resolve()),
        "images": None if images is None else format_path(Path(images).resolve()),
        "split": split,
        **config.get_marker_settings(task_options),
    }
    marker = CommandMarker(command="annotate", settings=settings, results=list_output_names(config.target_type))
    with report_progress_to(on_progress):
        samples, failures = verify_samples(data_split.samples)
        label_source = create_source(config, samples, task_options.resolve_task(samples), torch_device)
        with OutputDirectory.acquire(path, marker) as directory:
            labels = generate_pseudo_labels(label_source, samples)
            write_pseudo_labels(directory, "", labels, label_source, dataset.name)
            boxes = {label.sample.id: label.box for label in labels}
            warnings = check_pseudo_labels(labels, label_source)
            for warning in warnings:
                logger.warning("%s", warning)
            warnings += directory.report_mismatches(boxes.__contains__)
    return AnnotateResult(path, boxes, warnings, [sample.path for sample in failures])
