"""Limits on what a client may send. `--help` imports this module, so it imports its libraries on use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wsoldeploy.utils.errors import ImageLimitError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

    from wsoldeploy.vision.decoding.sources import EncodedSource

MAX_FILE_MEGABYTES, MAX_MEGAPIXELS, MAX_FILE_COUNT, MAX_QUEUE_SIZE = 25, 50, 50, 32
MAX_WINDOW_COUNT = 1500  # of a histology model: half a minute on two cores

_MAX_REQUEST_BYTES = 1_000_000  # except for an upload


@dataclass(frozen=True)
class ApiLimits:
    """The limits of the server. Each has an option of the same name."""

    max_megabytes: int = MAX_FILE_MEGABYTES
    max_megapixels: int = MAX_MEGAPIXELS
    max_windows: int = MAX_WINDOW_COUNT
    max_requests: int | None = None  # None is `MAX_QUEUE_SIZE` more than the worker threads
    upload_timeout: int = 10  # seconds


class BodyTooLargeError(Exception):
    """The body of a request exceeds its limit."""


def validate_pixel_count(source: EncodedSource, max_megapixels: int = MAX_MEGAPIXELS) -> None:
    from wsoldeploy.vision.images import count_decoded_pixels

    if count_decoded_pixels(source) > max_megapixels * 1e6:
        raise ImageLimitError(f"it has more than {max_megapixels} megapixels: use wsoldeploy localize for it")


def limit_body_size(scope: Scope, receive: Receive, max_bytes: int) -> Receive:
    """Return a `receive` that raises `BodyTooLargeError` beyond `max_bytes`. A larger Content-Length raises it now."""
    if int(dict(scope.get("headers", ())).get(b"content-length", 0)) > max_bytes:
        raise BodyTooLargeError
    remaining_bytes = max_bytes

    async def receive_within_limit() -> Message:
        nonlocal remaining_bytes
        message = await receive()
        remaining_bytes -= len(message.get("body", b""))
        if remaining_bytes < 0:
            raise BodyTooLargeError
        return message

    return receive_within_limit


class RequestSizeMiddleware:
    """Limits the size of a request's body. Gradio only limits each uploaded file."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.responses import PlainTextResponse

        is_upload = scope.get("path", "").endswith("/upload")
        max_bytes = MAX_FILE_COUNT * MAX_FILE_MEGABYTES * 2**20 if is_upload else _MAX_REQUEST_BYTES
        try:
            receive_within_limit = limit_body_size(scope, receive, max_bytes)
        except BodyTooLargeError:
            return await PlainTextResponse("The request is too large.", 413)(scope, receive, send)

        async def receive_or_disconnect() -> Message:
            try:
                return await receive_within_limit()
            except BodyTooLargeError:  # Gradio would log an exception that it does not know
                return {"type": "http.disconnect"}

        return await self._app(scope, receive_or_disconnect, send)
