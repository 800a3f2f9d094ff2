"""`Localizer.stream`: order, reused sources and exceptions."""

import io
import itertools
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests.support.histology import create_tissue_image, write_slide
from tests.support.images import RED_BOX, create_color_image
from wsoldeploy import ImageError, Localizer
from wsoldeploy.vision import images

LABELS = ["red", "green", "blue"] * 4
FRAMES = [create_color_image((color, RED_BOX)) for color in ["red", "lime", "blue"] * 4]


@pytest.fixture(autouse=True)
def delay_inference(monkeypatch):
    """Let the iterator advance before a worker reads its source."""
    start_prediction = Localizer.start_prediction

    def predict_with_delay(*arguments):
        time.sleep(0.01)
        return start_prediction(*arguments)

    monkeypatch.setattr(Localizer, "start_prediction", predict_with_delay)


@pytest.fixture(scope="module")
def localizer(color_model):
    return Localizer(color_model, device="cpu")


def encode_bitmap(image):
    file = io.BytesIO()
    image.save(file, "BMP")
    return file.getvalue()


def reuse_array():
    array = np.array(FRAMES[0])
    for frame in FRAMES:
        array[:] = frame
        yield array


def reuse_image():
    image = FRAMES[0].copy()
    for frame in FRAMES:
        image.paste(frame)
        yield image


def reuse_image_sequence():
    FRAMES[0].save("frames.tif", save_all=True, append_images=FRAMES[1:])
    with Image.open("frames.tif") as image:
        yield from ImageSequence.Iterator(image)


def reuse_bytearray():
    buffer = bytearray()
    for frame in FRAMES:
        buffer[:] = encode_bitmap(frame)
        yield buffer


def reuse_file_object():
    file = io.BytesIO()
    for frame in FRAMES:
        file.seek(0)
        frame.save(file, "BMP")
        yield file


def reuse_path():
    for frame in FRAMES:
        frame.save("frame.bmp")
        yield "frame.bmp"
    Path("frame.bmp").unlink()


def test_stream_keeps_order(localizer):
    assert [result.label for result in localizer.stream(FRAMES)] == LABELS


@pytest.mark.parametrize(
    "iterate_sources", [reuse_array, reuse_image, reuse_image_sequence, reuse_bytearray, reuse_file_object, reuse_path]
)
def test_stream_copies_reused_source(localizer, iterate_sources):
    results = list(localizer.stream(iterate_sources()))
    assert [result.label for result in results] == LABELS
    assert [result.image.tobytes() for result in results] == [frame.tobytes() for frame in FRAMES]


def test_stream_processes_large_file_before_it_is_overwritten(localizer, monkeypatch):
    monkeypatch.setattr(images, "_MAX_SNAPSHOT_BYTES", 1000)
    assert [result.label for result in localizer.stream(reuse_path())] == LABELS


def test_stream_processes_slide_before_it_is_overwritten(stain_model):
    boxes = [(32, 32, 96, 96), (128, 64, 224, 192)]
    paths = (write_slide("slide.tif", create_tissue_image(box, size=(256, 256)), mpp=1) for box in boxes)
    assert [result.boxes[0].xyxy for result in Localizer(stain_model, device="cpu").stream(paths)] == boxes


def test_stream_yields_results_before_iterator_error(localizer):
    def iterate_until_disconnect():
        yield from FRAMES[:5]
        raise ConnectionError

    results = localizer.stream(iterate_until_disconnect())
    assert [result.label for result in itertools.islice(results, 5)] == LABELS[:5]
    with pytest.raises(ConnectionError):
        next(results)


@pytest.mark.parametrize(("source", "message"), [("missing.jpg", "No such file"), (b"text", "not an image")])
def test_stream_yields_results_before_image_error(localizer, source, message):
    results = localizer.stream([*FRAMES[:2], source, *FRAMES])
    assert [result.label for result in itertools.islice(results, 2)] == LABELS[:2]
    with pytest.raises(ImageError, match=message):
        next(results)


def test_stream_yields_first_result_before_queue_is_full(localizer):
    frames = iter(FRAMES)

    def iterate_slowly():
        for frame in frames:
            yield frame
            time.sleep(0.5)

    assert next(localizer.stream(iterate_slowly())).label == "red"
    assert len(FRAMES) - len(list(frames)) <= 3  # the queue holds four frames per core


def test_stream_converts_memory_error_in_copy(localizer):
    with pytest.raises(ImageError, match="out of memory"):
        list(localizer.stream([np.broadcast_to(np.uint8(0), (2**30, 2**30, 3))]))
