"""`wsoldeploy serve`, `demo` and `space`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wsoldeploy.cli import options
from wsoldeploy.serving.limits import ApiLimits
from wsoldeploy.utils.constants import DEFAULT_MODEL, MAX_IMAGE_PIXELS


def run_serve(
    model: Annotated[str, typer.Option(help=options.MODEL_HELP)] = DEFAULT_MODEL,
    host: Annotated[str, typer.Option(help="0.0.0.0 accepts remote connections.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    threshold: options.Threshold = None,
    class_name: options.ClassName = None,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    mpp: options.Mpp = None,
    max_megabytes: Annotated[int, typer.Option(min=1, max=1900, help="The size limit of a file.")] = (
        ApiLimits.max_megabytes
    ),
    max_megapixels: Annotated[
        int, typer.Option(min=1, max=MAX_IMAGE_PIXELS // 10**6, help="The size limit of an image.")
    ] = ApiLimits.max_megapixels,
    max_windows: Annotated[
        int, typer.Option(min=1, help="The limit on the windows of an image, for a model that has them.")
    ] = ApiLimits.max_windows,
    max_requests: Annotated[
        int | None,
        typer.Option(min=1, help="The limit on requests in progress.  [default: 32 more than the worker threads]"),
    ] = None,
    upload_timeout: Annotated[
        int, typer.Option(min=1, max=86_400, help="The seconds for which an upload may stall.")
    ] = ApiLimits.upload_timeout,
    access_log: Annotated[bool, typer.Option("--access-log", help="Print a line for each request.")] = False,
) -> None:
    """Serve a model over HTTP: POST /localize takes an image, and returns its line of results.jsonl.

    A request's own threshold and class override the options. SIGTERM and Ctrl-C finish the requests in progress.
    """
    from wsoldeploy.inference.localizer import Localizer
    from wsoldeploy.serving.api.server import format_url, open_listener, serve_api

    limits = ApiLimits(max_megabytes, max_megapixels, max_windows, max_requests, upload_timeout)
    with open_listener(host, port) as listener:  # first, so that a busy port fails before a download
        localizer = Localizer(
            model,
            threshold=threshold,
            class_name=class_name,
            device=device,
            precision=precision,
            mpp=mpp,
            most_windows=max_windows,
        )
        message = (
            f"The API is at {format_url(listener)} (Ctrl-C stops it), with the model "
            f"'{localizer.model.manifest.name}' on {localizer.device} ({localizer.precision})"
        )
        serve_api(localizer, limits, listener, access_log=access_log, on_start=lambda: print(message, flush=True))


def run_demo(
    models: options.DemoModels = None,
    examples: options.DemoExamples = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default, the first free port from 7860.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="0.0.0.0 accepts remote connections.  [default: 127.0.0.1]")] = None,
    device: options.DeviceOption = "auto",
    browser: Annotated[bool, typer.Option(help="Open the page in a browser, if stdout is a terminal.")] = True,
) -> None:
    """Serve the demo page."""
    from wsoldeploy.serving.demo.server import serve_demo

    serve_demo(models or [], examples or [], host, port, device, open_browser=browser and sys.stdout.isatty())


def run_space(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    models: options.DemoModels = None,
    examples: options.DemoExamples = None,
    lite: Annotated[bool, typer.Option("--lite", help="Omit torch, and the sources that need it.")] = False,
    push: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Upload it as this Space.")] = None,
    public: options.Public = False,
    replace: options.Replace = False,
) -> None:
    """Write the demo as a directory that runs as a Hugging Face Space."""
    from wsoldeploy.serving.space import create_space

    url = create_space(directory, models or [], examples or [], lite=lite, push=push, public=public, replace=replace)
    print(f"Wrote {directory} (try it with: python {directory / 'app.py'})")
    if url:
        print(f"Pushed to {url}")
