"""Serving the demo page."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware

from wsoldeploy.serving.demo import uploads
from wsoldeploy.serving.demo.page import STATIC_DIRECTORY, build_page
from wsoldeploy.serving.limits import MAX_FILE_MEGABYTES, RequestSizeMiddleware
from wsoldeploy.serving.model_pool import ModelPool
from wsoldeploy.utils.constants import Device
from wsoldeploy.utils.errors import ImageError, InputError
from wsoldeploy.vision.images import read_image_size

_MAX_SESSION_COUNT = 100  # Gradio keeps a copy of the page's configuration for each


def serve_demo(
    models: Sequence[str | Path] = (),
    examples: Sequence[Path] = (),
    host: str | None = None,
    port: int | None = None,
    device: Device = "auto",
    *,
    open_browser: bool = False,
) -> None:
    """Serve until interrupted. The default `host` is loopback, except in a Space."""
    pool = ModelPool(models, device)
    # An invalid example or model must fail the command, not the page.
    for example in examples:
        try:
            read_image_size(example)
        except ImageError as error:
            raise InputError(f"The example {example} cannot be used: {error}.") from error
    pool.get_localizer(pool.default_name)
    host = host or os.environ.get("GRADIO_SERVER_NAME") or ("0.0.0.0" if os.environ.get("SPACE_ID") else "127.0.0.1")
    # Gradio's default fonts would be requested from Google.
    theme = gr.themes.Default(
        primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
    ).set(body_text_color_subdued="*neutral_600", body_text_color_subdued_dark="*neutral_400")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the upload directory is deleted
    with uploads.create_upload_directory() as upload_directory, suppress(KeyboardInterrupt):
        page = build_page(pool, examples)
        uploads.start_upload_cleanup(upload_directory, uploads.RETENTION_SECONDS)
        _, url, _ = page.launch(
            server_name=host,
            server_port=port,
            inbrowser=open_browser,
            prevent_thread_lock=True,
            quiet=True,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=["api"],
            max_file_size=MAX_FILE_MEGABYTES * 2**20,
            state_session_capacity=_MAX_SESSION_COUNT,
            app_kwargs={"middleware": [Middleware(RequestSizeMiddleware)]},
            theme=theme,
            css_paths=STATIC_DIRECTORY / "style.css",
        )
        print(f"The demo is at {url} (Ctrl-C stops it)", flush=True)
        while not threading.Event().wait(1):  # on Windows, Ctrl-C does not interrupt a wait without a timeout
            pass
