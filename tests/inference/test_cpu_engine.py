"""The choice between one core per input and all cores per input."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.support.images import RED_BOX, create_color_image
from tests.support.models import COLOR_GRAPH, write_color_model
from wsoldeploy import Localizer
from wsoldeploy.inference import cpu_engine
from wsoldeploy.inference.engine import OnnxEngine


@pytest.fixture
def thread_counts(monkeypatch):
    """Return the list of the thread count of each session call, on a CPU with four cores."""
    counts, run_session = [], OnnxEngine._run_session

    def record_call(engine, session, *arguments):
        counts.append(session.get_session_options().intra_op_num_threads)
        return run_session(engine, session, *arguments)

    monkeypatch.setattr(cpu_engine, "cpu_count", lambda: 4)
    monkeypatch.setattr(OnnxEngine, "_run_session", record_call)
    return counts


def test_repeated_calls_use_all_cores(color_model, thread_counts):
    localizer = Localizer(color_model, device="cpu")
    assert [localizer(create_color_image()).boxes[0].xyxy for _ in range(3)] == [RED_BOX] * 3
    assert thread_counts == [1, 4, 4]


def test_stream_uses_one_core_per_image(color_model, thread_counts):
    list(Localizer(color_model, device="cpu").stream([create_color_image()] * 5))
    assert thread_counts == [1] * 5


@pytest.mark.timeout(60)
def test_calls_use_one_core_after_callers_overlap(color_model, thread_counts, monkeypatch):
    localizer, barrier, run_session = Localizer(color_model, device="cpu"), Barrier(2), OnnxEngine._run_session
    monkeypatch.setattr(cpu_engine, "_CONTENTION_SECONDS", 1000)
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as executor:
        patch.setattr(OnnxEngine, "_run_session", lambda *arguments: (barrier.wait(), run_session(*arguments))[1])
        list(executor.map(localizer, [create_color_image()] * 2))
    localizer(create_color_image())
    assert thread_counts == [1, 1, 1]


def test_localizer_ignores_later_change_of_model_file(color_model, thread_counts):
    localizer = Localizer(shutil.copy(color_model, "model.onnx"), device="cpu")
    expected = localizer(create_color_image()).boxes
    write_color_model("model.onnx", COLOR_GRAPH.replace("white = {255}", "white = {300}"))
    assert localizer(create_color_image()).boxes == expected


@pytest.mark.slow
def test_result_is_independent_of_thread_count(objects_localizer):
    image = create_color_image(size=(300, 200))
    (expected,) = objects_localizer.stream([image])
    for _ in range(2):
        assert (objects_localizer(image).model_map == expected.model_map).all()
