import pytest

from wsoldeploy import Progress
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.progress import report_progress_to, track_progress


def test_track_progress_reports_start_steps_and_end():
    events = []
    with report_progress_to(events.append), track_progress("Reading", 2) as add_steps:
        add_steps(0.5)
        add_steps(1.5)
    assert events == [
        Progress("Reading", 0, 2),
        Progress("Reading", 0.5, 2),
        Progress("Reading", 2, 2),
        Progress("Reading", 2, 2, finished=True),
    ]


def test_track_progress_sums_fractions_from_threads():
    events = []
    with report_progress_to(events.append), track_progress("Reading", 10) as add_steps:
        list(map_in_order(add_steps, [0.1] * 100))
    assert [event.completed for event in events] == [*(step / 10 for step in range(101)), 10]


def test_track_progress_reports_end_after_exception():
    events = []
    with pytest.raises(KeyError), report_progress_to(events.append), track_progress("Reading", 2):
        raise KeyError
    assert events[-1] == Progress("Reading", 0, 2, finished=True)


def test_track_progress_keeps_original_error_if_callback_raises():
    def fail_at_end(event):
        if event.finished:
            raise RuntimeError

    with pytest.raises(KeyError), report_progress_to(fail_at_end), track_progress("Reading", 2):
        raise KeyError


def test_report_progress_to_restores_outer_callback():
    outer_events, inner_events = [], []
    with report_progress_to(outer_events.append):
        with report_progress_to(inner_events.append), track_progress("Inner", 1):
            pass
        with track_progress("Outer", 1):
            pass
    assert {event.task for event in inner_events} == {"Inner"}
    assert {event.task for event in outer_events} == {"Outer"}
