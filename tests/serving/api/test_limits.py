"""The limits on bytes, pixels, windows, requests and time."""

import asyncio
import gc
import threading
import urllib.request
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image
from starlette.exceptions import HTTPException

from tests.serving.api.servers import (
    RED_PNG,
    TIMEOUT_SECONDS,
    assert_error,
    begin_request,
    connect_socket,
    encode_image,
    read_response,
    start_server,
    wait_for_request_count,
    wait_until,
)
from tests.support.histology import create_tissue_image, write_slide
from wsoldeploy import ImageError, Localizer
from wsoldeploy.serving.api import workers
from wsoldeploy.serving.api.uploads import limit_upload_time
from wsoldeploy.serving.limits import RequestSizeMiddleware
from wsoldeploy.utils import parallel

pytestmark = pytest.mark.slow

MAX_BYTES = 2 * 2**20  # of the fixture `client`


class BlockedModel:
    """Records the source of each inference, which waits until `release` is set."""

    def __init__(self, monkeypatch):
        self.sources, self.release, predict_raw = [], threading.Event(), Localizer.predict_raw

        def predict_after_release(localizer, source, class_name):
            self.sources.append(source)
            assert self.release.wait(TIMEOUT_SECONDS)
            return predict_raw(localizer, source, class_name)

        monkeypatch.setattr(Localizer, "predict_raw", predict_after_release)


@pytest.mark.parametrize("encoding", ["raw", "chunked", "multipart"])
def test_byte_limit_applies_to_exact_file_size(client, encoding):
    def post_file(size):
        content = RED_PNG.ljust(size, b"\0")
        if encoding == "multipart":
            return client.post("/localize", files={"file": content})
        return client.post("/localize", content=content if encoding == "raw" else iter([content]))

    assert post_file(MAX_BYTES).status_code == 200
    assert_error(post_file(MAX_BYTES + 1), 413, "larger than 2 MB")


def test_byte_limit_rejects_content_length_before_body(client):
    with begin_request(client, 10**12) as connection:
        assert read_response(connection)[:2] == (413, {"error": "The file is larger than 2 MB."})


def test_byte_limit_rejects_chunked_body_before_its_end(client):
    with connect_socket(client) as connection:
        headers = b"POST /localize HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n"
        connection.sendall(headers + b"ffffffff\r\n" + bytes(MAX_BYTES + 1))
        assert read_response(connection)[0] == 413


def test_early_rejection_reaches_client_that_sends_whole_body_and_closes(client):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(f"{client.base_url}/localize", bytes(30_000_000), TIMEOUT_SECONDS)


@pytest.mark.parametrize("size", [(1001, 1000), (20_000, 20_000)])
def test_pixel_limit_rejects_image_from_its_header(client, size):
    assert_error(client.post("/localize", content=b"P6 %d %d 255 " % size), 413, "more than 1 megapixels")


def test_pixel_limit_accepts_largest_image(client):
    assert client.post("/localize", content=encode_image(Image.new("1", (1000, 1000)))).status_code == 200


def test_pixel_limit_applies_to_smallest_level_of_slide(stain_client):
    def post_slide(size, level_count):
        image = create_tissue_image((0, 0, 128, 128), size=size, tissue_box=(0, 0, 200, 200))
        return stain_client.post("/localize", content=write_slide(Path("a.tif"), image, 1, level_count).read_bytes())

    assert post_slide((4200, 256), 2).json()["boxes"]
    assert_error(post_slide((4200, 256), 1), 413, "its smallest level")


def test_window_limit_rejects_large_tile(stain_client):
    response = stain_client.post("/localize", content=encode_image(create_tissue_image(size=(900, 900))))
    assert_error(response, 413, "windows, and the limit is 100")


def test_full_queue_rejects_request_before_body_and_answers_health(color_model, monkeypatch):
    model = BlockedModel(monkeypatch)
    with start_server(color_model, max_requests=3) as client, ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(client.post, "/localize", content=RED_PNG) for _ in range(3)]
        wait_for_request_count(client, 3)
        with begin_request(client, len(RED_PNG)) as connection:
            status, body, headers = read_response(connection)
        model.release.set()
        assert (status, headers["Retry-After"]) == (503, "1")
        assert body == {"error": "The queue is full: 3 requests are in progress."}
        assert [future.result().status_code for future in futures] == [200] * 3
        assert client.post("/localize", content=RED_PNG).status_code == 200


def test_queue_drops_requests_of_disconnected_clients(color_model, monkeypatch):
    monkeypatch.setattr(workers, "cpu_count", lambda: 1)
    model = BlockedModel(monkeypatch)
    with start_server(color_model) as client, begin_request(client, len(RED_PNG), RED_PNG) as running_connection:
        wait_until(lambda: model.sources)
        with begin_request(client, len(RED_PNG), RED_PNG), begin_request(client, len(RED_PNG), RED_PNG[:10]):
            wait_for_request_count(client, 3)
        wait_for_request_count(client, 1)
        model.release.set()
        assert read_response(running_connection)[0] == 200
        assert client.post("/localize", content=RED_PNG).status_code == 200
    assert len(model.sources) == 2


def test_workers_limit_concurrent_pixels(color_model, monkeypatch):
    monkeypatch.setattr(workers, "cpu_count", lambda: 3)
    monkeypatch.setattr(workers, "MAX_CONCURRENT_PIXELS", 2 * 128 * 64)
    blocked = threading.Event()

    class ReportingCondition(threading.Condition):
        def wait(self, timeout=None):
            blocked.set()
            return super().wait(timeout)

    class ReportingSemaphore(workers.WeightedSemaphore):
        def __init__(self, capacity):
            super().__init__(capacity)
            self._condition = ReportingCondition()

    monkeypatch.setattr(workers, "WeightedSemaphore", ReportingSemaphore)
    model = BlockedModel(monkeypatch)
    with start_server(color_model) as client, ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(client.post, "/localize", content=RED_PNG) for _ in range(3)]
        wait_until(lambda: len(model.sources) + blocked.is_set() == 3)
        running_count = len(model.sources)
        model.release.set()
        assert [future.result().status_code for future in futures] == [200] * 3
    assert running_count == 2


@pytest.mark.parametrize(
    ("is_slide", "other_request_count", "expected_pool_count"), [(False, 0, 1), (False, 1, 0), (True, 1, 1)]
)
def test_workers_use_all_cores_for_slide_or_only_request(
    stain_client, monkeypatch, is_slide, other_request_count, expected_pool_count
):
    create_worker_pool = Mock(wraps=parallel.create_worker_pool)
    monkeypatch.setattr(parallel, "create_worker_pool", create_worker_pool)
    content = write_slide(Path("a.tif"), create_tissue_image(), 1, 2).read_bytes() if is_slide else RED_PNG
    with begin_request(stain_client, 100) if other_request_count else nullcontext():
        wait_for_request_count(stain_client, other_request_count)
        assert stain_client.post("/localize", content=content).status_code == 200
    wait_for_request_count(stain_client, 0)
    assert create_worker_pool.call_count == expected_pool_count


def test_failed_request_frees_its_pixels_without_garbage_collection(client, monkeypatch):
    references = []

    def fail_after_decoding(*arguments):
        image = Image.new("RGB", (8, 8))
        references.append(weakref.ref(image))
        raise ImageError("it is truncated")

    monkeypatch.setattr(Localizer, "predict_raw", fail_after_decoding)
    gc.disable()
    try:
        assert client.post("/localize", content=RED_PNG).status_code == 422
        assert references[0]() is None
    finally:
        gc.enable()


def test_timeout_ends_stalled_connections(color_model):
    with (
        start_server(color_model, upload_timeout=1) as client,
        begin_request(client, 100, b"partial") as stalled_body,
        begin_request(client, 10**12) as rejected_body,
        connect_socket(client) as stalled_headers,
        connect_socket(client) as idle,
    ):
        stalled_headers.sendall(b"POST /localize HTTP/1.1\r\nHost")
        status, body, _ = read_response(stalled_body)
        assert (status, body["error"]) == (408, "The upload stalled for 1 s, or is slower than 10 kB/s.")
        assert read_response(rejected_body)[0] == 413
        assert [connection.recv(1) for connection in (stalled_body, rejected_body, stalled_headers, idle)] == [b""] * 4
        assert client.get("/health").json()["request_count"] == 0


@pytest.mark.parametrize(("bytes_per_second", "expected_seconds"), [(10_000, 100), (5000, 19), (0, 10)])
def test_limit_upload_time_requires_minimum_rate(bytes_per_second, expected_seconds):
    async def measure_upload_seconds():
        seconds = 0

        async def receive_each_second():
            nonlocal seconds
            seconds += 1
            for _ in range(3):  # lets the event loop deliver an expired timeout
                await asyncio.sleep(0)
            return {"body": bytes(bytes_per_second)}

        asyncio.get_running_loop().time = lambda: seconds
        receive = limit_upload_time(receive_each_second, 10)
        try:
            while seconds < 100:
                await receive()
        except HTTPException:
            return seconds
        return seconds

    assert asyncio.run(measure_upload_seconds()) == expected_seconds


def test_demo_middleware_disconnects_chunked_body_beyond_limit():
    message_types = []

    async def receive_chunk():
        return {"type": "http.request", "body": bytes(600_000), "more_body": True}

    async def read_two_chunks(scope, receive, send):
        message_types.extend([(await receive())["type"] for _ in range(2)])

    asyncio.run(RequestSizeMiddleware(read_two_chunks)({"path": "/call"}, receive_chunk, None))
    assert message_types == ["http.request", "http.disconnect"]
