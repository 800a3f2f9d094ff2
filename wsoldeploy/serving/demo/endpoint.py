"""The API endpoint `/localize`."""

import json
from pathlib import Path
from typing import Any

import gradio as gr

from wsoldeploy.serving.demo.analysis import Analyzer
from wsoldeploy.serving.demo.errors import ExpiredUploadError, format_error
from wsoldeploy.serving.demo.uploads import find_upload, validate_image_file
from wsoldeploy.utils.arguments import validate_ranges
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.results import Result


def serialize_result(result: Result, name: str) -> dict[str, Any]:
    """Return the line of `results.jsonl`. A model of masks adds `outlines`: for each box, its shell and its holes."""
    record: dict[str, Any] = json.loads(result.to_record(name).to_json())
    if result.target_type == "mask":
        record["outlines"] = [polygon.list_rings() for polygon in result.outlines]
    return record


def add_endpoint(analyzer: Analyzer) -> None:
    pool = analyzer.pool

    def localize_image(
        image: Path | None, model: str = pool.default_name, class_name: str = "", threshold: float | None = None
    ) -> Any:
        """Localize in one image. Returns its line of results.jsonl, with the key `file` instead of `path`."""
        if image is None:
            raise InputError("`image` is required.")
        validate_ranges(threshold=threshold)
        localizer = analyzer.load_localizer(str(model))
        with analyzer.reserve_core():
            validate_image_file(image)
            prediction = localizer.predict_raw(image, str(class_name) if class_name else None)
        result = prediction.apply_threshold(localizer.threshold if threshold is None else threshold)
        record = serialize_result(result, image.name)
        return {"file": record.pop("path"), **record}  # Gradio's client would try to download a "path"

    with gr.Column(visible=False):
        inputs: list[Any] = [
            gr.Dropdown(list(pool.model_files), value=pool.default_name, label="model"),
            gr.Textbox("", label="class_name"),
            gr.Number(None, label="threshold"),
        ]
        for component in inputs:
            component.preprocess = lambda value: value  # `localize_image` has the more specific messages
        gr.Button().click(localize_image, [_create_upload_input(), *inputs], gr.JSON(), api_name="localize")


def convert_event_errors(page: gr.Blocks) -> None:
    """Give every failed event a message. Gradio sends null for any exception other than its own."""
    process_api = page.process_api

    async def process_with_messages(*arguments: Any, **options: Any) -> Any:
        try:
            return await process_api(*arguments, **options)
        except gr.Error:
            raise
        except Exception as error:
            # The text is not escaped, since only API clients get it: the page's events return their messages.
            raise gr.Error(format_error(error), print_exception=False) from error

    page.process_api = process_with_messages  # type: ignore[method-assign]


def _create_upload_input() -> Any:
    """By default, Gradio fetches a URL, and copies a file from the working directory."""
    component: Any = gr.File(label="image")
    move_to_cache = component.async_move_resource_to_block_cache

    async def move_upload_to_cache(path: Any) -> Any:
        return await move_to_cache(_require_upload(path))

    component.async_move_resource_to_block_cache = move_upload_to_cache
    component.preprocess = lambda payload: payload and _require_upload(payload.path)
    return component


def _require_upload(path: str | Path | None) -> Path:
    try:
        return find_upload(path)
    except ExpiredUploadError as error:
        raise gr.Error("Only uploaded files are read: upload the image again.", print_exception=False) from error
