"""The handling of connections whose request is rejected early, or never arrives."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol


class LingeringCloseMiddleware:
    """After a response that precedes the end of the body, discards the body for up to `timeout` seconds, and closes.

    Closing a socket that has unread data resets it, so a client such as urllib would never see a 413 or a 503.
    """

    def __init__(self, app: ASGIApp, timeout: float) -> None:
        self._app, self._timeout = app, timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        has_unread_body = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > 0

        async def receive_and_track() -> Message:
            nonlocal has_unread_body
            message = await receive()
            has_unread_body = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            nonlocal has_unread_body
            if has_unread_body and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Connection"] = "close"
                has_unread_body = message["status"] != 408  # that client has had its time
            elif has_unread_body and not message.get("more_body"):
                await send({**message, "more_body": True})  # complete for the client, which has its Content-Length
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._timeout):
                        while has_unread_body:
                            await receive_and_track()
                message = {**message, "body": b""}
            await send(message)

        await self._app(scope, receive_and_track, send_and_linger)


class HeaderTimeoutProtocol(H11Protocol):
    """Applies the keep-alive timeout until a request's headers are complete. uvicorn would wait for them forever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def data_received(self, data: bytes) -> None:
        """Unlike the base class, leave the timer running. `handle_events` cancels it at the end of the headers."""
        self.conn.receive_data(data)
        self.handle_events()
