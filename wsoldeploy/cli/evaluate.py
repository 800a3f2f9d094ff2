"""`wsoldeploy evaluate`"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from wsoldeploy.cli import options
from wsoldeploy.cli.console import ProgressBar

_METRIC_TITLES = {
    "slide_auroc": "Slide AUROC",
    "froc": "FROC",
    "gt_known": "GT-known",
    "mean_iou": "Mean IoU",
    "top1_loc": "Top-1 Loc",
    "top5_loc": "Top-5 Loc",
    "top1_cls": "Top-1 classification",
    "corloc": "CorLoc, class-agnostic",
    "corloc_30": "CorLoc at IoU 0.3",
    "class_corloc": "CorLoc with the class",
    "corloc_mean_iou": "Mean IoU, class-agnostic",
    "pointing_game": "Pointing game",
    "ap50": "AP50, class-agnostic",
    "map50": "AP50, mean of the classes",
    "pixel_ap": "Pixel AP",
    "pixel_dice": "Dice",
    "pxap": "PxAP at 224 px",
    "dice": "Dice at 224 px",
    "image_auroc": "Image AUROC",
    "false_positive_rate": "Negatives with a box",
    "auc": "Tile AUC",
    "background_clear": "Background with no region",
    "max_box_acc": "MaxBoxAcc",
    "max_box_acc_v2": "MaxBoxAccV2",
    "max_mean_iou": "Mean IoU",
    "mean_ap50": "Mean AP50",
}
_CLASS_COLUMN_TITLES = {
    "image_count": "Images",
    "top1_cls": "Top-1",
    "gt_known": "GT-known",
    "corloc": "CorLoc",
    "ap50": "AP50",
    "pixel_ap": "Pixel AP",
    "pixel_dice": "Dice",
    "false_positive_rate": "FP rate",
}
_MAX_CLASS_ROWS = 40


def run_evaluate(
    data: options.Data,
    model: Annotated[str | None, typer.Option(help=options.MODEL_HELP)] = None,
    maps: Annotated[Path | None, typer.Option(help="A directory of <image id>.npy or .png score maps.")] = None,
    boxes: Annotated[
        Path | None,
        typer.Option(help="An output directory of annotate or localize, or predictions in a --truth format."),
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(help="An annotation file, or a directory of annotations or masks.  [default: that of DATA]"),
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split of DATA.  [default: test, or else val]")] = None,
    images: options.Images = None,
    threshold: options.Threshold = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    mpp: options.Mpp = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model, maps or boxes against ground-truth boxes, masks or lesion outlines.

    Exits with 0 on success, 1 if an image failed, and 2 on an error.
    """
    from wsoldeploy.workflows.evaluate import evaluate

    metrics = evaluate(
        data,
        model=model,
        maps=maps,
        boxes=boxes,
        truth=truth,
        split=split,
        images=images,
        threshold=threshold,
        device=device,
        precision=precision,
        mpp=mpp,
        on_progress=ProgressBar(),
    )
    if as_json:
        print(json.dumps(metrics))
    else:
        _print_metrics(metrics)
    raise typer.Exit(1 if metrics["failed"] else 0)


def _print_metrics(metrics: Mapping[str, Any]) -> None:
    print("Images: {images} scored, {failed} failed, {without_truth} without ground truth".format(**metrics))
    if metrics["negative_count"]:
        print(f"Negatives: {metrics['negative_count']} of the scored images")
    if "slide_count" in metrics:
        lesions = f", with {metrics['lesion_count']} lesions for FROC" if "lesion_count" in metrics else ""
        print(f"Slides: {metrics['slide_count']} with a label or ground truth{lesions}")
    oracle_metrics = metrics.get("oracle", {})
    selection = "the cluster names" if "cluster_names" in oracle_metrics else "the threshold"
    sections = {"In percent": metrics, f"Oracle: this ground truth also selects {selection}": oracle_metrics}
    for heading, section in sections.items():
        if rows := [f"  {title:<26}{section[key]:5.1f}" for key, title in _METRIC_TITLES.items() if key in section]:
            print("", heading, *rows, sep="\n")
    for cluster, class_name in oracle_metrics.get("cluster_names", {}).items():
        print(f"  {cluster:<26}{class_name!r}")
    if sensitivities := metrics.get("froc_sensitivities"):
        print(f"\n{'False positives per slide':<26}" + "".join(f"{rate:>7}" for rate in sensitivities))
        print(f"  {'Lesion sensitivity':<24}" + "".join(f"{value:7.1f}" for value in sensitivities.values()))
    if len(rows_by_class := metrics.get("per_class", {})) > 1:
        _print_class_rows(rows_by_class)


def _print_class_rows(rows_by_class: Mapping[str, Mapping[str, float]]) -> None:
    keys = [key for key in _CLASS_COLUMN_TITLES if any(key in row for row in rows_by_class.values())]
    print(f"\n{'Per class':<26}" + "".join(f"{_CLASS_COLUMN_TITLES[key]:>9}" for key in keys))
    for class_name, row in list(rows_by_class.items())[:_MAX_CLASS_ROWS]:
        cells = (f"{row[key]:.{0 if key == 'image_count' else 1}f}" if key in row else "-" for key in keys)
        print(f"  {repr(class_name)[1:-1][:24]:<24}" + "".join(f"{cell:>9}" for cell in cells))
    if len(rows_by_class) > _MAX_CLASS_ROWS:
        print(f"  --json has all {len(rows_by_class)} classes")
