"""`export`: from a built-in model, a checkpoint, a timm classifier or a recipe to one ONNX file."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from wsoldeploy.data.dataset import CALIBRATION_SPLITS, load_dataset
from wsoldeploy.inference.graph.serialization import SerializedModel, serialize_standalone_model
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.inference.model_file import list_built_in_models, load_model_file
from wsoldeploy.pseudo_labels.config import parse_source_configs
from wsoldeploy.pseudo_labels.registry import DEFAULT_SOURCE
from wsoldeploy.utils.arguments import reject_arguments, to_optional_path
from wsoldeploy.utils.constants import StrPath
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.extras import require_extra
from wsoldeploy.utils.files import compute_sha256, write_file
from wsoldeploy.utils.progress import ProgressCallback, report_progress_to


@dataclass(frozen=True)
class ExportResult:
    """The result of `export`.

    Attributes:
        model_path: The file that was written.
        manifest: Its manifest.
    """

    model_path: Path
    manifest: Manifest


def export(
    source: StrPath,
    output_path: StrPath,
    *,
    calibrate: StrPath | None = None,
    pseudo: str | None = None,
    weights: StrPath | None = None,
    classes: StrPath | None = None,
    images: StrPath | None = None,
    prompts: StrPath | None = None,
    rpn_weights: StrPath | None = None,
    force: bool = False,
    on_progress: ProgressCallback | None = None,
) -> ExportResult:
    """Write a model as one ONNX file that contains its threshold. Only a built-in model works without the train extra.

    Args:
        source: A built-in name, a checkpoint or an output directory of `train`, a timm name, or a recipe (.toml).
        output_path: The `.onnx` file to write.
        calibrate: The dataset on which the threshold is selected. For a recipe, it replaces the recipe's data.
        pseudo: The source of the pseudo labels for `calibrate`. None uses the default source.
        weights: For a timm name, a file with your own weights.
        classes: For a timm name, a file with one class name per line.
        images: As for `train`.
        prompts: As for `train`.
        rpn_weights: As for `train`.
        force: Whether to overwrite an existing file that has different content.
        on_progress: Called with each `Progress` event.
    """
    source, path = os.fspath(source), Path(output_path)
    if path.suffix != ".onnx" or path.is_dir():
        raise InputError(f"`output_path` must be an .onnx file, not {path}.")
    timm_arguments = {"weights": weights, "classes": classes}
    source_arguments = {"pseudo": pseudo, "prompts": prompts, "rpn_weights": rpn_weights}
    with report_progress_to(on_progress):
        if source in list_built_in_models():
            reason = "does not apply to a built-in model, which keeps its threshold"
            reject_arguments(reason, calibrate=calibrate, images=images, **timm_arguments, **source_arguments)
            model = serialize_standalone_model(load_model_file(source))
        elif source.lower().endswith(".toml"):
            reject_arguments("does not apply to a recipe", **timm_arguments, **source_arguments)
            _validate_overwrite(path, None, force)  # before a build that may take hours
            model = _build_recipe(Path(source), calibrate, images)
        else:
            if calibrate is None:
                reject_arguments("requires `calibrate`", images=images, **source_arguments)
            model = _convert_network(
                source, path.stem, calibrate, pseudo, weights, classes, images, prompts, rpn_weights
            )
    model = model.link_data_file(path.name)
    _validate_overwrite(path, hashlib.sha256(model.content).hexdigest(), force)
    if data := model.manifest.external_data:
        _validate_overwrite(path.with_name(data.filename), data.sha256, force)
    model.write_data_file(path.parent)
    write_file(path, model.content)
    return ExportResult(path, model.manifest)


def _validate_overwrite(path: Path, sha256: str | None, force: bool) -> None:
    """`sha256` is that of the new content, or None if the new model has not been built yet."""
    if not force and os.path.lexists(path) and (sha256 is None or not path.is_file() or compute_sha256(path) != sha256):
        difference = "" if sha256 is None else " with different content"
        raise InputError(
            f"{path} already exists{difference}: set `force` to overwrite it, or choose another `output_path`."
        )


def _build_recipe(path: Path, calibrate: StrPath | None, images: StrPath | None) -> SerializedModel:
    require_extra("train")
    from wsoldeploy.training.recipes.builder import build_recipe
    from wsoldeploy.training.recipes.schemas import read_model_recipe

    return build_recipe(read_model_recipe(path, to_optional_path(calibrate)), images)


def _convert_network(
    source: str,
    model_name: str,
    calibrate: StrPath | None,
    pseudo: str | None,
    weights: StrPath | None,
    classes: StrPath | None,
    images: StrPath | None,
    prompts: StrPath | None,
    rpn_weights: StrPath | None,
) -> SerializedModel:
    require_extra("train")
    from wsoldeploy.nn.pretrained import is_timm_name
    from wsoldeploy.training.checkpoint import CHECKPOINT_FILE
    from wsoldeploy.training.export import conversion

    checkpoint_path = next(filter(Path.is_file, (Path(source), Path(source, CHECKPOINT_FILE))), None)
    if not checkpoint_path and not is_timm_name(source):
        raise InputError(f"`source` '{source}' is not a checkpoint, a recipe, a timm model or a built-in model.")
    calibration = None
    if calibrate is not None:
        (source_config,) = parse_source_configs("pseudo", [pseudo or DEFAULT_SOURCE], prompts, rpn_weights)
        calibration = conversion.Calibration(
            load_dataset(calibrate, images).load_split(CALIBRATION_SPLITS).samples, source_config
        )
    if checkpoint_path:
        reject_arguments("does not apply to a checkpoint", weights=weights, classes=classes)
        return conversion.export_checkpoint(checkpoint_path, calibration)
    if calibration is None:
        raise InputError("`calibrate` is required for a timm classifier, to select its threshold.")
    return conversion.export_timm_classifier(
        source, model_name, to_optional_path(weights), to_optional_path(classes), calibration
    )
