"""`wsoldeploy export`, `info` and `publish`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wsoldeploy.cli import options
from wsoldeploy.cli.console import ProgressBar
from wsoldeploy.utils.constants import DEFAULT_MODEL

if TYPE_CHECKING:
    from wsoldeploy.inference.manifest import Manifest


def run_export(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A checkpoint, a recipe (.toml), a timm classifier or a built-in model."),
    ],
    output_path: Annotated[Path, typer.Option("--out", help="The .onnx file to write.")],
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DATA", help="The dataset on which the threshold is selected.")
    ] = None,
    pseudo: Annotated[str | None, typer.Option(help=f"The source of its pseudo labels: {options.SOURCE_LIST}.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Your own weights for the timm classifier.")] = None,
    classes: Annotated[Path | None, typer.Option(help="The timm classifier's class names, one per line.")] = None,
    images: options.Images = None,
    prompts: options.Prompts = None,
    rpn_weights: options.RpnWeights = None,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite an existing file that has different content.")
    ] = False,
) -> None:
    """Write a model as one ONNX file that contains its threshold.

    A recipe is built first. A built-in model is written with its backbone, for offline use or for any ONNX runtime.
    """
    from wsoldeploy.workflows.export import export

    result = export(
        source,
        output_path,
        calibrate=calibrate,
        pseudo=pseudo,
        weights=weights,
        classes=classes,
        images=images,
        prompts=prompts,
        rpn_weights=rpn_weights,
        force=force,
        on_progress=ProgressBar(),
    )
    print_selection_summary(result.manifest)
    data = result.manifest.external_data
    print(f"Wrote {result.model_path}" + (f" and its weights, {data.filename}" if data else ""))


def run_info(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help=options.MODEL_HELP)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the model's manifest.")] = False,
) -> None:
    """List the built-in models, or describe one model."""
    from wsoldeploy.inference.model_card import get_model_summary
    from wsoldeploy.inference.model_file import list_built_in_models, load_model_file

    if as_json:
        print(load_model_file(model or DEFAULT_MODEL).manifest.model_dump_json())
    elif model is None:
        for name in list_built_in_models():
            print(
                f"{name}{' (default)' if name == DEFAULT_MODEL else ''}: {load_model_file(name).manifest.description}"
            )
    else:
        model_file = load_model_file(model)
        file_rows = {
            "File": f"{model_file.path} (format {model_file.manifest.format_version})",
            "SHA-256": model_file.sha256,
        }
        if model_file.data_path:
            file_rows["Weights"] = str(model_file.data_path)
        for heading, text in (get_model_summary(model_file, list_all_classes=True) | file_rows).items():
            print(f"{heading:<11}{text}")


def run_publish(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file, or a built-in name.")],
    repository: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The model repository.")],
    public: options.Public = False,
    replace: options.Replace = False,
) -> None:
    """Upload a model and its card to the Hugging Face Hub."""
    from wsoldeploy.inference.model_card import publish_model
    from wsoldeploy.inference.model_file import load_model_file

    url = publish_model(load_model_file(model), repository, public=public, replace=replace)
    print(f"Published at {url} (use it as --model hf:{repository})")


def print_selection_summary(manifest: Manifest) -> None:
    threshold = manifest.threshold
    if manifest.epoch:
        print(f"Epoch      {manifest.epoch} of {len(manifest.curves.selection)}")
    targets = f"{threshold.image_count} {manifest.task.target_name}"
    print(f"Threshold  {threshold.value:g}: agreement {threshold.mean_iou:.1f} with {targets}")
    if manifest.export_check:
        print(f"Check      {manifest.export_check.format_summary()}")
    if manifest.evidence:
        for index, (heading, text) in enumerate(manifest.evidence.format_rows().items()):
            print(f"{'' if index else 'Evidence':<11}{heading}: {text}")
        print(f"Verdict    {manifest.evidence.format_verdict()}")
