"""API servers on loopback, and a client that sends a request in steps."""

import http.client
import io
import json
import socket
import threading
import time
from contextlib import closing, contextmanager

import httpx

from tests.support.images import create_color_image
from wsoldeploy import Localizer
from wsoldeploy.serving.api.server import create_server, format_url, open_listener
from wsoldeploy.serving.api.workers import WorkerPool
from wsoldeploy.serving.limits import ApiLimits

TIMEOUT_SECONDS = 60  # reached only by a failing test


def encode_image(image, image_format="PNG", **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


RED_PNG = encode_image(create_color_image())


def create_client(url):
    return httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False)  # skips loading CAs


@contextmanager
def start_server(model, **limit_overrides):
    """Run a server in a thread of this process, and yield a client for it."""
    limits = ApiLimits(**{"upload_timeout": TIMEOUT_SECONDS, **limit_overrides})
    localizer = Localizer(model, device="cpu", most_windows=limits.max_windows)
    with open_listener("127.0.0.1", 0) as listener, closing(WorkerPool(localizer, limits)) as pool:
        server, url = create_server(pool), format_url(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with create_client(url) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(TIMEOUT_SECONDS)


def connect_socket(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), TIMEOUT_SECONDS)


def begin_request(client, content_length, body=b""):
    """Send the headers of `POST /localize` and `body`, and return the socket."""
    connection = connect_socket(client)
    connection.sendall(b"POST /localize HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n" % content_length + body)
    return connection


def read_response(connection):
    """Return the status, the JSON body and the headers."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read()), response.headers


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_request_count(client, expected_count):
    wait_until(lambda: client.get("/health").json()["request_count"] == expected_count)


def assert_error(response, expected_status, expected_text):
    assert (response.status_code, response.headers["content-type"]) == (expected_status, "application/json")
    assert list(response.json()) == ["error"]
    assert expected_text in response.json()["error"]
