"""The human-readable description of a model, for the terminal, the demo and the Hub."""

import re
from pathlib import Path

from wsoldeploy.inference.hub import HUB_PREFIX, MODEL_FILENAME, upload_files
from wsoldeploy.inference.model_file import ModelFile
from wsoldeploy.inference.spec import CLASS_AGNOSTIC_LABEL
from wsoldeploy.utils.errors import format_truncated_list

_MAX_LISTED_CLASSES = 30


def get_model_summary(model: ModelFile, *, list_all_classes: bool = False) -> dict[str, str]:
    """Return the rows of the summary table, by heading."""
    manifest = model.manifest
    threshold, task, tiling = manifest.threshold, manifest.task, manifest.task.tiling
    scale = f"{tiling.mpp:g} microns per pixel" if tiling and tiling.mpp else "the scale of the training tiles"
    window_size = task.multiscale and task.multiscale.window_size
    is_listed = list_all_classes or len(manifest.classes) <= _MAX_LISTED_CLASSES
    classes = ", ".join(manifest.classes) if is_listed else format_truncated_list(manifest.classes)
    epoch_count = len(manifest.curves.selection)
    rows = {
        "Name": manifest.name,
        "About": manifest.description,
        "Classes": classes or f"none: every box is labeled '{CLASS_AGNOSTIC_LABEL}'",
        "Input": f"{manifest.input.size} x {manifest.input.size} RGB, {'sliding windows' if tiling else 'whole image'}",
        "Intensity": manifest.input.intensity_range and f"{manifest.input.intensity_range}, for images of over 8 bits",
        "Window": f"{tiling.window_size} pixels per side, at {scale}" if tiling else None,
        "Detail": window_size and f"also in windows of {window_size} pixels per side",
        "Background": task.background_class,
        "Output": "boxes" if manifest.kind == "detector" else f"{manifest.map_scale} map",
        "Labels": manifest.multi_label and "several per image, each from its own score threshold",
        "Threshold": f"{threshold.value:g}, agreement {threshold.mean_iou:.1f} with the {task.target_name}",
        "Validation": f"{threshold.image_count} images: {threshold.source}",
        "Corrected": manifest.corrections and f"{manifest.corrections.format_summary()}, in place of pseudo labels",
        "Verdict": manifest.evidence and manifest.evidence.format_verdict(),
        "Method": manifest.method + (f", epoch {manifest.epoch} of {epoch_count}" if manifest.epoch else ""),
        "Backbone": manifest.backbone + (", downloaded on first use" if manifest.hub_weights else ", inside the file"),
        "Precision": "float or int8" if manifest.supports_int8 else "float only",
        "License": manifest.license,
    }
    return {heading: text for heading, text in rows.items() if text}


def read_card_file(model: ModelFile) -> str:
    """Return the Markdown file beside the model, or "". Relative links become plain text."""
    path = model.path.with_suffix(".md")
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    return re.sub(r"\[([^\]]*)\]\((?!https?:)[^)]*\)", r"\1", text)


def render_hub_card(model: ModelFile, repository: str) -> str:
    rows = [f"| {heading} | {_escape_markdown(text)} |" for heading, text in get_model_summary(model).items()]
    lines = [
        *("---", "library_name: wsoldeploy", "tags: [onnx, weakly-supervised-object-localization]", "---", ""),
        read_card_file(model) or f"# {_escape_markdown(model.manifest.name)}\n",
        *("## Usage", "", "```sh", f"wsoldeploy localize images/ --model {HUB_PREFIX}{repository}", "```", ""),
        *("## The model file", "", "| | |", "|---|---|", *rows, ""),
    ]
    return "\n".join(lines)


def publish_model(model: ModelFile, repository: str, *, public: bool, replace: bool) -> str:
    """Upload `model` with its card, and return the repository's URL."""
    card = render_hub_card(model, repository).encode()
    data_files = {model.data_path.name: model.data_path} if model.data_path else {}
    files: dict[str, Path | bytes] = {MODEL_FILENAME: model.path, "README.md": card, **data_files}
    return upload_files(files, repository, "model", public=public, replace=replace)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$!#~])", r"\\\1", " ".join(text.split()))
