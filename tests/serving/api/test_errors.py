"""Invalid requests, and faults of the server."""

import errno
from pathlib import Path

import pytest

from tests.serving.api.servers import RED_PNG, assert_error
from tests.support.files import EXAMPLES
from tests.support.histology import create_tissue_image, write_slide
from wsoldeploy import Localizer, ModelError

pytestmark = pytest.mark.slow

MULTIPART_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'


@pytest.mark.parametrize("location", ["params", "data"])
@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"threshold": "nan"}, "threshold: Input should be a finite number"),
        ({"threshold": "1.5"}, "threshold: Input should be less than or equal to 1"),
        ({"threshold": "-0.1"}, "threshold: Input should be greater than or equal to 0"),
        ({"threshold": ""}, "threshold: Input should be a valid number"),
        ({"threshold": ["0.1", "0.2"]}, "`threshold` is repeated"),
        ({"class": "gren"}, "Invalid `class` 'gren': the model 'colors' has no such class. The closest are 'green'"),
        ({"class": "\0"}, "no such class. See GET /model."),
        ({"class": "x" * 501}, "class: String should have at most 500 characters"),
        ({"class_name": "red"}, "Unknown parameter 'class_name': expected `threshold` or `class`"),
    ],
)
def test_localize_rejects_invalid_parameter(client, location, parameters, expected_text):
    assert_error(client.post("/localize", files={"file": RED_PNG}, **{location: parameters}), 422, expected_text)


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_text"),
    [
        ({}, 422, "The image is empty"),
        ({"files": {"file": b""}}, 422, "The image is empty"),
        ({"files": {"image": RED_PNG}}, 422, "`file` is missing"),
        ({"files": [("file", RED_PNG)] * 2}, 422, "`file` is repeated"),
        ({"files": [("file", RED_PNG)] * 9}, 400, "Too many files"),
        ({"files": {"file": RED_PNG, "class": b"red"}}, 422, "class: Input should be a valid string"),
        ({"files": {"file": RED_PNG}, "data": {"class": "red"}, "params": {"class": "red"}}, 422, "is repeated"),
        ({"content": RED_PNG, "headers": {"Content-Type": "multipart/form-data"}}, 400, "Missing boundary"),
        ({"content": RED_PNG, "headers": MULTIPART_HEADERS}, 400, "The multipart body is malformed"),
        ({"content": PART_HEADER + RED_PNG, "headers": MULTIPART_HEADERS}, 422, "ends before its closing boundary"),
        ({"content": (EXAMPLES / "cat.jpg").read_bytes()[:10_000]}, 422, "image file is truncated"),
    ],
)
def test_localize_rejects_invalid_body(client, request_options, expected_status, expected_text):
    assert_error(client.post("/localize", **request_options), expected_status, expected_text)


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_localize_opens_no_path(stain_client, prefix):
    location = f"{prefix}{EXAMPLES / 'cat.jpg'}"
    assert_error(stain_client.post("/localize", content=location), 422, "not an image")
    assert_error(stain_client.post("/localize", json={"file": location}), 422, "not an image")
    assert_error(stain_client.post("/localize", files={"file": (None, location)}), 422, "opens no path or URL")
    assert_error(stain_client.post("/localize", params={"file": location}), 422, "Unknown parameter 'file'")


def test_localize_does_not_pass_slide_index_file_to_openslide(stain_client):
    index = f"[Virtual Microscope Specimen]\nNoJpegColumns=1\nNoJpegRows=1\nImageFile={EXAMPLES / 'cat.jpg'}\n"
    assert_error(stain_client.post("/localize", files={"file": ("a.vms", index)}), 422, "not an image")


def test_localize_names_server_option_for_slide_without_pixel_size(stain_client):
    content = write_slide(Path("a.tif"), create_tissue_image(size=(600, 400)), mpp=None).read_bytes()
    assert_error(stain_client.post("/localize", content=content), 422, "with the server's --mpp")


def test_localize_omits_temporary_path_from_slide_error(stain_client, monkeypatch):
    import openslide

    def fail_to_read(slide, *arguments):
        raise openslide.OpenSlideError(f"Cannot read {slide._filename}")

    monkeypatch.setattr(openslide.OpenSlide, "read_region", fail_to_read)
    content = write_slide(Path("a.tif"), create_tissue_image(size=(600, 400)), mpp=1).read_bytes()
    assert_error(stain_client.post("/localize", content=content), 422, "(Cannot read upload)")


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_text"),
    [
        (ModelError("Invalid model /private/model.onnx"), 500, "whose log has the cause"),
        (RuntimeError("/private/module.py"), 500, "whose log has the cause"),
        (OSError(errno.ENOSPC, "No space left on device", "/private/upload"), 503, "No space left on device"),
        (MemoryError(), 503, "out of memory"),
    ],
)
def test_localize_reports_server_fault_without_path(client, monkeypatch, error, expected_status, expected_text):
    def raise_error(*arguments):
        raise error

    monkeypatch.setattr(Localizer, "predict_raw", raise_error)
    response = client.post("/localize", content=RED_PNG, headers={"Connection": "close"})
    assert_error(response, expected_status, expected_text)
    assert "private" not in response.text
    assert client.get("/health").json() == {"status": "ok", "request_count": 0}


def test_router_errors_are_json(client):
    assert_error(client.get("/missing"), 404, "Not Found")
    assert_error(response := client.get("/localize"), 405, "Method Not Allowed")
    assert response.headers["allow"] == "POST"
