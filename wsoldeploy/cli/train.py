"""`wsoldeploy train`, `annotate` and `study`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from wsoldeploy.cli import options
from wsoldeploy.cli.console import ProgressBar, format_message
from wsoldeploy.cli.models import print_selection_summary
from wsoldeploy.pseudo_labels.registry import DEFAULT_SOURCE, STUDY_SOURCE_NAMES
from wsoldeploy.training.methods.registry import METHOD_NAMES, STUDY_METHOD_NAMES
from wsoldeploy.utils.constants import DEFAULT_VALIDATION_FRACTION, PresetName
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.extras import require_extra
from wsoldeploy.utils.progress import report_progress_to

_METHOD_HELP = f"Any of {', '.join(METHOD_NAMES)}, or a recipe (.toml). Of several, the best is exported."


def run_train(
    data: options.Data,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The directory for model.onnx and report.html. Required for training.")
    ] = None,
    preset: Annotated[PresetName | None, typer.Option(help="The image domain.  [default: inferred from DATA]")] = None,
    method: Annotated[list[str] | None, typer.Option(help=f"{_METHOD_HELP}  [default: depends on DATA]")] = None,
    pseudo: Annotated[
        str | None,
        typer.Option(
            help=f"The source of the validation pseudo labels: {options.SOURCE_LIST}.  [default: the method's]"
        ),
    ] = None,
    epochs: options.Epochs = None,
    trials: Annotated[int, options.create_range_option("trials", "The number of settings to try per method.")] = 1,
    clusters: Annotated[
        int | None,
        options.create_range_option("clusters", "Without labels: cluster the objects into this many classes."),
    ] = None,
    val_share: options.ValidationFraction = DEFAULT_VALIDATION_FRACTION,
    group: Annotated[
        str | None, typer.Option(help="A table's column whose groups are not divided between splits.")
    ] = None,
    per_class: options.PerClass = None,
    seed: options.Seed = 0,
    images: options.Images = None,
    corrections: Annotated[
        Path | None,
        typer.Option(help="Boxes or masks of some training images, from Label Studio, COCO, YOLO or VOC."),
    ] = None,
    prompts: options.Prompts = None,
    rpn_weights: options.RpnWeights = None,
    mpp: Annotated[
        float | None, typer.Option(help="For tiles: their microns per pixel, needed to rescale slides.")
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(help="A timm name. For tiles, also hf:owner/repo or a directory.  [default: the method's]"),
    ] = None,
    background: options.Background = None,
    window: options.Window = None,
    device: options.DeviceOption = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how DATA is read, and train nothing.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --dry-run: print one JSON object.")] = False,
) -> None:
    """Train a localizer from class labels, or a detector from unlabeled images.

    Pseudo labels select the epoch and the threshold. After an interruption, the same command resumes.
    Exits with 0 on success, and 2 on an error. It exits with 1, and keeps its files, if the model has not learned to
    localize, or if over 5% of a class could not be read.
    """
    if dry_run:
        from wsoldeploy.data.dataset import load_training_dataset
        from wsoldeploy.training.presets import resolve_preset
        from wsoldeploy.workflows.data_summary import summarize_dataset
        from wsoldeploy.workflows.train import load_optional_corrections

        dataset = load_training_dataset(data, images, group)
        selection = resolve_preset(dataset, preset=preset, method=method, pseudo=pseudo, background=background)
        summary = summarize_dataset(dataset, selection, val_share, per_class)
        print(json.dumps(asdict(summary), indent=2) if as_json else summary.format_text(), flush=True)
        load_optional_corrections(corrections, dataset, selection.background_class)
        return
    if as_json:
        raise InputError("`as_json` requires `dry_run`.")
    if output_directory is None:
        raise InputError("Pass `output_directory`, or `dry_run` to see how `data` is read.")
    from wsoldeploy.workflows.train import train

    result = train(
        data,
        output_directory,
        preset=preset,
        method=method,
        pseudo=pseudo,
        epochs=epochs,
        trials=trials,
        clusters=clusters,
        val_share=val_share,
        group=group,
        per_class=per_class,
        seed=seed,
        images=images,
        corrections=corrections,
        prompts=prompts,
        rpn_weights=rpn_weights,
        mpp=mpp,
        backbone=backbone,
        background=background,
        window=window,
        device=device,
        on_progress=ProgressBar(),
    )
    if result.skipped_paths:
        print(f"Skipped    {len(result.skipped_paths)} of the images: the report lists them")
    print(f"Method     {result.manifest.method}")
    if result.manifest.corrections:
        print(f"Corrected  {result.manifest.corrections.format_summary()}")
    print_selection_summary(result.manifest)
    print(f"Report     {result.report_path}")
    print(f"Model      {result.model_path} (pass it to localize as --model)")
    for warning in result.critical_warnings:
        print(f"Problem    {format_message(warning)}")
    raise typer.Exit(1 if result.critical_warnings else 0)


def run_annotate(
    data: options.Data,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The output directory.  [default: wsoldeploy-results/<data>-<source>]")
    ] = None,
    source: Annotated[str, typer.Option(help=f"One of {options.SOURCE_LIST}.")] = DEFAULT_SOURCE,
    split: Annotated[str | None, typer.Option(help="The split of DATA.  [default: val, or else train]")] = None,
    images: options.Images = None,
    prompts: options.Prompts = None,
    rpn_weights: options.RpnWeights = None,
    backbone: Annotated[str | None, typer.Option(help="For tiles: a timm name, hf:owner/repo or a directory.")] = None,
    background: options.Background = None,
    window: options.Window = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Generate a pseudo box for each image, or a pseudo mask for each histology tile or defective part.

    Exits with 0 on success, 1 if an image failed, and 2 on an error.
    """
    from wsoldeploy.workflows.annotate import annotate

    result = annotate(
        data,
        output_directory,
        source=source,
        split=split,
        images=images,
        prompts=prompts,
        rpn_weights=rpn_weights,
        backbone=backbone,
        background=background,
        window=window,
        device=device,
        on_progress=ProgressBar(),
    )
    print(f"Images   {len(result.boxes)} done, {len(result.skipped_paths)} failed")
    print(f"Boxes    {sum(box is not None for box in result.boxes.values())}")
    print(f"Results  {result.output_directory} (open index.html to see them)")
    raise typer.Exit(1 if result.skipped_paths else 0)


def run_study(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A benchmark with a test split and ground-truth boxes.")],
    output_directory: Annotated[Path, typer.Option("--out", help="The directory for report.html and the tables.")],
    method: Annotated[
        list[str] | None, typer.Option(help=f"Methods or recipes.  [default: {','.join(STUDY_METHOD_NAMES)}]")
    ] = None,
    pseudo: Annotated[
        list[str] | None, typer.Option(help=f"Pseudo-box sources.  [default: {','.join(STUDY_SOURCE_NAMES)}]")
    ] = None,
    epochs: options.Epochs = None,
    backbone: Annotated[str | None, typer.Option(help="A timm name.  [default: each method's own]")] = None,
    val_share: options.ValidationFraction = DEFAULT_VALIDATION_FRACTION,
    per_class: options.PerClass = None,
    seed: options.Seed = 0,
    images: options.Images = None,
    prompts: options.Prompts = None,
    rpn_weights: options.RpnWeights = None,
    device: options.DeviceOption = "auto",
) -> None:
    """Test on a benchmark whether pseudo boxes can replace ground-truth boxes.

    Each method is trained once. The class labels, each source's pseudo boxes and the ground-truth boxes then each
    select an epoch and a threshold, which are scored on the test split. A repeated command resumes.
    """
    require_extra("train")
    from wsoldeploy.workflows.study import runner

    with report_progress_to(ProgressBar()):
        study = runner.run_study(
            data,
            output_directory,
            method=method,
            pseudo=pseudo,
            epochs=epochs,
            backbone=backbone,
            val_share=val_share,
            per_class=per_class,
            seed=seed,
            images=images,
            prompts=prompts,
            rpn_weights=rpn_weights,
            device=device,
        )
    print(f"{'Mean over the methods, selected by':<36}GT-known  Mean IoU")
    for rule, (gt_known, mean_iou) in study.compute_means().items():
        print(f"  {rule:<34}{gt_known:8.1f}{mean_iou:10.1f}")
    print(f"Report  {study.report_path}")
