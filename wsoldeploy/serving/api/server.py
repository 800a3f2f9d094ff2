"""Listening on a port, and running the API until a signal stops it."""

import errno
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.serving.api.app import create_app
from wsoldeploy.serving.api.connections import HeaderTimeoutProtocol
from wsoldeploy.serving.api.workers import WorkerPool
from wsoldeploy.serving.limits import ApiLimits
from wsoldeploy.utils.errors import InputError, format_exception


def open_listener(host: str, port: int) -> socket.socket:
    if not host:  # an unset shell variable must not expose the server
        raise InputError("`host` is empty: use 127.0.0.1, or 0.0.0.0 to accept remote connections.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # a name that IDNA cannot encode raises TypeError
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} of {host} is in use: stop that program, or set another `port`.") from error
        raise InputError(f"Cannot listen on `host` {host!r} and `port` {port} ({format_exception(error)}).") from error
    # Connections inherit this. asyncio does not set it for a socket of `create_server`, and each response would
    # wait 40 ms for a delayed acknowledgment.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(pool: WorkerPool, *, access_log: bool = False) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(pool),
        http=HeaderTimeoutProtocol,
        ws="none",
        lifespan="off",
        log_level="info" if access_log else "warning",
        access_log=access_log,
        server_header=False,
        timeout_keep_alive=pool.limits.upload_timeout,
    )
    return uvicorn.Server(config)


def serve_api(
    localizer: Localizer, limits: ApiLimits, listener: socket.socket, *, access_log: bool, on_start: Callable[[], None]
) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests in progress."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises the signal again after its shutdown
    with closing(WorkerPool(localizer, limits)) as pool, suppress(KeyboardInterrupt):
        server = create_server(pool, access_log=access_log)
        on_start()
        server.run([listener])
