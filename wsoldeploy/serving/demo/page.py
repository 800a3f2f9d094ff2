"""The layout of the demo page. Its controls call `static/page.js`, which holds the selection."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from joblib import cpu_count
from PIL import ImageOps

from wsoldeploy.serving.demo.analysis import Analyzer
from wsoldeploy.serving.demo.batch import localize_batch
from wsoldeploy.serving.demo.controller import Controller
from wsoldeploy.serving.demo.endpoint import add_endpoint, convert_event_errors
from wsoldeploy.serving.demo.examples import Example, index_examples
from wsoldeploy.serving.demo.rendering import Updates, encode_data_url, render_template
from wsoldeploy.serving.demo.selection import MAX_TEXT_LENGTH
from wsoldeploy.serving.limits import MAX_FILE_COUNT, MAX_FILE_MEGABYTES, MAX_QUEUE_SIZE
from wsoldeploy.serving.model_pool import ModelPool
from wsoldeploy.vision.images import decode_image

STATIC_DIRECTORY = Path(__file__).with_name("static")

_EXAMPLE_THUMBNAIL_SIZE = 128
_PRIVATE_EVENT: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}


class _Outputs:
    """Creates the components that the script updates, with their initial properties."""

    def __init__(self, initial_updates: Updates) -> None:
        self._initial_updates, self.components = initial_updates, dict[str, Any]()

    def add_component(self, element_id: str, component_class: Any = gr.HTML, **options: Any) -> Any:
        options |= self._initial_updates.get(element_id, {})
        self.components[element_id] = component_class(elem_id=element_id, **options)
        return self.components[element_id]


def build_page(pool: ModelPool, extra_examples: Sequence[Path]) -> gr.Blocks:
    analyzer, examples = Analyzer(pool), index_examples(extra_examples)
    controller = Controller(analyzer, examples)
    initial_view = controller.render_initial_view()
    outputs = _Outputs(initial_view.pop("updates"))
    with gr.Blocks(title="wsoldeploy", analytics_enabled=False) as page:
        gr.HTML(render_template("header.html"))
        with gr.Row():
            with gr.Column(scale=1, min_width=260, elem_id="sidebar"):
                picker = _add_image_picker(controller, initial_view)
                _add_example_buttons(examples)
                model_options = {"choices": list(pool.model_files), "value": pool.default_name, "filterable": False}
                dropdown = outputs.add_component("model", gr.Dropdown, label="Model", **model_options)
                _call_script(dropdown.input, "selectModel", dropdown)
                outputs.add_component("about")
            with gr.Column(scale=4, min_width=300), gr.Tabs():
                with _add_tab("Localize"):
                    _add_localize_tab(outputs, initial_view["threshold"])
                with _add_tab("Compare"):
                    _add_compare_tab(outputs)
                with _add_tab("Batch"):
                    _add_batch_tab(analyzer)
                with _add_tab("Model"):
                    outputs.add_component("model-summary")
                    outputs.add_component("card", gr.Markdown, latex_delimiters=[])
        script = f"() => demo.takeUpdates({list(outputs.components)})"
        picker.refresh(None, None, list(outputs.components.values()), js=script, **_PRIVATE_EVENT)
        add_endpoint(analyzer)
    convert_event_errors(page)
    page.queue(max_size=MAX_QUEUE_SIZE, default_concurrency_limit=cpu_count(), api_open=False)
    return page  # type: ignore[no-any-return]


def _call_script(listener: Any, function_name: str, *inputs: Any, argument: str = "...values") -> None:
    """Call a function of `static/page.js`. No request is sent, and no component is updated."""
    listener(None, list(inputs), js=f"(...values) => {{ demo.{function_name}({argument}); }}", **_PRIVATE_EVENT)


def _add_image_picker(controller: Controller, initial_view: Mapping[str, Any]) -> Any:
    """Gradio's own picker rejects slides and DICOM files, and is an output that an older response could overwrite."""

    def update_view(payload: Any) -> Any:  # Gradio sets an attribute on each, which a method does not allow
        return controller.update_view(payload)

    def create_download(payload: Any) -> Any:
        return controller.create_download(payload)

    return gr.HTML(
        html_template=render_template("image_picker.html"),
        js_on_load=(STATIC_DIRECTORY / "page.js").read_text(encoding="utf-8"),
        server_functions=[update_view, create_download],
        elem_id="upload",
        initial_view=initial_view,
        max_file_megabytes=MAX_FILE_MEGABYTES,
        max_file_count=MAX_FILE_COUNT,
    )


def _add_example_buttons(examples: Mapping[str, Example]) -> None:
    size, urls = _EXAMPLE_THUMBNAIL_SIZE, {}
    for path in {example.path for example in examples.values()}:
        urls[path] = encode_data_url(ImageOps.fit(decode_image(path, size).image, (size, size)))
    gr.HTML(render_template("examples.html", examples=examples, urls=urls))


def _add_tab(title: str) -> gr.Tab:
    tab = gr.Tab(title, elem_id=f"{title.lower()}-tab", render_children=True)
    _call_script(tab.select, "selectTab", argument=repr(title))
    return tab


def _add_localize_tab(outputs: _Outputs, threshold: float) -> None:
    with gr.Row(elem_id="figures"):
        for element_id in ("map", "mask", "pseudo"):
            outputs.add_component(element_id)
    outputs.add_component("summary")
    with gr.Row():
        with gr.Column(scale=3):
            slider_options = {"minimum": 0, "maximum": 1, "step": 0.01, "value": threshold, "buttons": []}
            slider = outputs.add_component("threshold", gr.Slider, label="Threshold", **slider_options)
            _call_script(slider.input, "selectThreshold", slider)
            with gr.Row():
                _call_script(gr.Button("Reset threshold", size="md", min_width=130).click, "resetThreshold")
                for file_type in ("json", "png"):
                    button = gr.Button(f"Download {file_type.upper()}", size="md", min_width=90)
                    _call_script(button.click, "downloadResult", argument=repr(file_type))
        with outputs.add_component("class-column", gr.Column, scale=2, min_width=260):
            outputs.add_component("classes")
            search = outputs.add_component("class", gr.Dropdown, label="Search for a class", value=None)
            _call_script(search.input, "selectClass", search)


def _add_compare_tab(outputs: _Outputs) -> None:
    outputs.add_component("comparison")
    with outputs.add_component("box-form", gr.Row, equal_height=True):
        add_textbox = partial(
            outputs.add_component, component_class=gr.Textbox, max_lines=1, max_length=MAX_TEXT_LENGTH
        )
        inputs = [
            add_textbox("box-text", label="Ground-truth box", placeholder="left, top, right, bottom"),
            add_textbox("clip-name", label="Name for CLIP", placeholder="The class name"),
        ]
        for listener in (gr.Button("Compare again", variant="primary").click, *(box.submit for box in inputs)):
            _call_script(listener, "compareAgain", *inputs)


def _add_batch_tab(analyzer: Analyzer) -> None:
    gr.HTML(render_template("batch_picker.html", max_count=MAX_FILE_COUNT, max_megabytes=MAX_FILE_MEGABYTES))
    gr.Button("Localize all, at the model's stored threshold", variant="primary").click(
        partial(localize_batch, analyzer),
        gr.Textbox(visible=False),
        gr.HTML(elem_id="batch", min_height=80),
        js="() => demo.uploadBatch()",
        concurrency_limit=1,
        api_visibility="private",
    )
