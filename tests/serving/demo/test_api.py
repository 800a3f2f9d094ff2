"""The demo's API endpoint, and its limits."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from tests.support.files import EXAMPLES, save_image
from tests.support.histology import create_tissue_image
from tests.support.images import RED_BOX, create_color_image

pytestmark = [pytest.mark.slow, pytest.mark.network]

FILE_METADATA = {"meta": {"_type": "gradio.FileData"}}


def create_client(demo):
    return Client(demo.url, verbose=False, analytics_enabled=False)


def call_endpoint(demo, path, *arguments, **options):
    return create_client(demo).predict(handle_file(path), *arguments, **options, api_name="/localize")


def call_without_upload(demo, image):
    return post_arguments(demo, image, "objects", "", None)


def post_arguments(demo, *arguments):
    url = f"{demo.url}gradio_api/call/localize"
    response = httpx.post(url, json={"data": arguments})
    return httpx.get(f"{url}/{response.json()['event_id']}", timeout=60).text


def test_endpoint_returns_each_concurrent_client_its_result(demo, objects_localizer):
    paths = sorted(EXAMPLES.glob("*.jpg"))
    with ThreadPoolExecutor(8) as executor:
        records = list(executor.map(lambda path: call_endpoint(demo, path), paths))
    expected = [json.loads(objects_localizer(path).to_record(path.name).to_json()) for path in paths]
    assert [{"path": record.pop("file"), **record} for record in records] == expected


def test_api_has_one_endpoint(demo):
    assert list(create_client(demo).view_api(return_format="dict")["named_endpoints"]) == ["/localize"]


def test_endpoint_applies_model_threshold_and_class(demo):
    path = save_image(create_color_image(((0, 0, 200), RED_BOX)), "a.png")
    assert call_endpoint(demo, path, "colors")["boxes"][0]["xyxy"] == list(RED_BOX)
    assert call_endpoint(demo, path, "colors", threshold=0.9)["boxes"] == []
    with pytest.raises(AppError, match="has no such class"):
        call_endpoint(demo, path, "colors", "pink")


def test_endpoint_returns_outlines_of_mask_model(demo):
    record = call_endpoint(demo, save_image(create_tissue_image((0, 0, 150, 200)), "a.png"), "stain")
    assert [len(rings) for rings in record["outlines"]] == [1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("colors", "", 5), "`threshold` must be a number from 0 to 1, not 5."),
        (("colors", "", -1), "`threshold` must be a number from 0 to 1, not -1."),
        (("colors", "", "high"), "`threshold` must be a number from 0 to 1, not 'high'."),
        (("colors", "it's <red>", None), "\"it's <red>\": the model 'colors' has no such class"),
        ((["colors"], "", None), "`model` must be one of objects, colors"),
        (("broken", "", None), "The model “broken” could not be loaded."),
        (("colors",), "could not complete this request"),
    ],
)
def test_endpoint_reports_error_as_plain_text(demo, arguments, expected):
    content = save_image(create_color_image(), "a.png").read_bytes()
    (path,) = httpx.post(f"{demo.url}gradio_api/upload", files={"files": ("a.png", content)}).json()
    response = post_arguments(demo, {"path": path, **FILE_METADATA}, *arguments)
    assert expected in json.loads(response.partition("data: ")[2])["error"]
    assert str(demo.directory) not in response


@pytest.mark.parametrize("changes", [{"image": str(EXAMPLES / "cat.jpg")}, {"threshold": 5}, {"model": None}])
def test_page_function_rejects_invalid_selection(demo, changes):
    components = httpx.get(f"{demo.url}config").json()["components"]
    picker_id = next(component["id"] for component in components if component["props"].get("elem_id") == "upload")
    data = {"displayed": {"image": "example-0/parthenon.jpg", "model": "colors"} | changes, "file_type": "png"}
    body = {"component_id": picker_id, "fn_name": "create_download", "data": data, "session_hash": "test"}
    assert list(httpx.post(f"{demo.url}gradio_api/component_server", json=body).json()) == ["message"]


@pytest.mark.parametrize("metadata", [FILE_METADATA, {}])
def test_endpoint_rejects_server_path_as_image(demo, metadata):
    assert "event: error" in call_without_upload(demo, {"path": str(EXAMPLES / "cat.jpg"), **metadata})


def test_endpoint_rejects_server_path_as_model(demo, color_model):
    with pytest.raises(AppError):
        call_endpoint(demo, EXAMPLES / "cat.jpg", str(color_model))


def test_server_serves_no_file_outside_uploads(demo):
    assert httpx.get(f"{demo.url}gradio_api/file={EXAMPLES / 'cat.jpg'}").status_code == 403


def test_endpoint_does_not_fetch_url(demo):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.png"
        assert "Only uploaded files" in call_without_upload(demo, {"path": url, **FILE_METADATA})
        assert select.select([server], [], [], 0)[0] == []  # no connection is pending


def test_endpoint_limits_pixel_count(demo):
    with pytest.raises(AppError, match="more than 50 megapixels"):
        call_endpoint(demo, save_image(Image.new("1", (8000, 8000)), "a.png"))


def test_endpoint_limits_window_count(demo):
    with pytest.raises(AppError, match="1,500"):
        call_endpoint(demo, save_image(create_tissue_image(size=(2500, 2500)), "a.png"), "stain")


def test_server_limits_request_size(demo):
    assert httpx.post(f"{demo.url}gradio_api/upload", files={"files": bytes(26 * 2**20)}).status_code == 413
    assert httpx.post(f"{demo.url}gradio_api/call/localize", content=bytes(2_000_000)).status_code == 413


def test_server_disables_analytics(demo):
    assert httpx.get(f"{demo.url}config").json()["analytics_enabled"] is False
