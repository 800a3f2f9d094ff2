"""Runs that a kill, Ctrl-C, a full disk or a lack of memory interrupts."""

import itertools
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.files import EXAMPLES, read_results
from tests.support.output_directories import (
    ALL_OUTPUTS,
    LEFT_BOX,
    OUTPUT,
    RIGHT_BOX,
    append_bytes,
    list_result_paths,
    read_visible_files,
    write_input,
    write_inputs,
)
from tests.support.processes import create_environment, run_python
from wsoldeploy import Localizer
from wsoldeploy.outputs.ownership import Ledger
from wsoldeploy.outputs.results_file import ResultsFile
from wsoldeploy.utils.locks import lock_directory


@pytest.fixture
def interrupt_localize(color_model):
    """Return a function that sends a signal to a run once `results.jsonl` has `line_count` lines."""

    def interrupt_run(options, line_count, signal_number, delay=0.0):
        command = [sys.executable, "-m", "wsoldeploy", "localize", "in", "--model", color_model, "--device", "cpu"]
        path = OUTPUT / "results.jsonl"
        with subprocess.Popen(
            [*command, "--out", OUTPUT, *options],
            env=create_environment(),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores SIGINT
        ) as run:
            while run.poll() is None and (not path.exists() or path.read_bytes().count(b"\n") < line_count):
                time.sleep(0.002)
            time.sleep(delay)
            run.send_signal(signal_number)
            stdout, stderr = run.communicate()
        return subprocess.CompletedProcess(command, run.returncode, stdout, stderr)

    return interrupt_run


@pytest.mark.slow
def test_kills_lose_and_duplicate_nothing(run_localize, interrupt_localize):
    write_inputs(400)
    options, rng, counts = ("--save", "masks,overlays", "--format", "coco,voc"), random.Random(0), []
    for line_count in (1, 100, 200, 300, 400):
        interrupt_localize(options, line_count, signal.SIGKILL, rng.uniform(0, 0.02))
        paths = list_result_paths()
        assert len(set(paths)) == len(paths)
        counts.append(len(paths))
    assert counts == sorted(counts)
    assert counts[0] < 400
    assert run_localize(*options).reported_names == []
    assert not list(OUTPUT.rglob(".unfinished-*"))
    run_localize(*options, output="expected")
    assert read_visible_files() == read_visible_files("expected")


@pytest.mark.slow
def test_ctrl_c_warns_and_resumes_without_options(run_localize, interrupt_localize):
    write_inputs(300)
    process = interrupt_localize(("--save", "masks"), 5, signal.SIGINT)
    assert process.returncode == 130
    assert "The run is incomplete" in process.stderr
    assert "Traceback" not in process.stderr
    result = run_localize()
    assert 0 < len(result.processed_names) <= 295
    assert result.reported_names == []
    assert len(list(OUTPUT.glob("masks/*/*"))) == 300


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv", "yolo/labels/a.txt"])
def test_interruption_between_write_and_record_keeps_ownership(run_localize, compute_expected_files, monkeypatch, name):
    write_input("a.png")
    run_localize(*ALL_OUTPUTS)
    set_record, previous_content = Ledger.set_record, (OUTPUT / name).read_bytes()

    def interrupt_after_write(*arguments):
        if (OUTPUT / name).read_bytes() != previous_content:
            raise KeyboardInterrupt
        set_record(*arguments)

    write_input("a.png", LEFT_BOX)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "set_record", interrupt_after_write)
        run_localize(expected_status=130)
    write_input("a.png", RIGHT_BOX)
    assert run_localize().reported_names == []
    assert read_visible_files() == compute_expected_files()


def test_results_file_lists_each_path_once_during_rerun(run_localize, monkeypatch):
    write_input("a.png")
    run_localize()
    write_input("a.png", LEFT_BOX)
    write_input("b.png")
    write_entries, snapshots = ResultsFile.write_entries, []
    monkeypatch.setattr(
        ResultsFile, "write_entries", lambda *call: snapshots.append(list_result_paths()) or write_entries(*call)
    )
    run_localize()
    assert snapshots[-1] == ["a.png", "b.png"]


def test_truncated_last_line_is_repaired(run_localize, compute_expected_files, monkeypatch):
    write_input("a.png")
    run_localize(*ALL_OUTPUTS)
    write_input("b.png")
    write_entries, calls = ResultsFile.write_entries, itertools.count()

    def interrupt_final_write(*arguments):
        if next(calls):
            raise KeyboardInterrupt
        return write_entries(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ResultsFile, "write_entries", interrupt_final_write)
        run_localize(expected_status=130)
    assert list_result_paths() == ["a.png", "b.png"]
    path = OUTPUT / "results.jsonl"
    path.write_bytes(path.read_bytes()[:-20])
    assert run_localize().processed_names == []
    assert read_visible_files() == compute_expected_files()


def test_edit_before_appended_lines_is_kept(run_localize):
    write_input("a.png")
    write_input("b.png")
    run_localize()
    path = OUTPUT / "results.jsonl"
    last_line = path.read_bytes().splitlines(keepends=True)[-1]
    path.write_bytes(path.read_bytes().replace(b'"red"', b'"rod"', 1))
    content = append_bytes(path, last_line)
    run_localize(expected_status=1)
    assert path.read_bytes() == content


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_full_disk_exits_2_and_resumes(run_localize, monkeypatch):
    write_inputs(30)
    open_path, write_counter = Path.open, itertools.count()

    def open_on_full_disk(path, mode="r", *arguments, **options):
        is_full = mode == "wb" and next(write_counter) >= 12
        return open_path(Path("/dev/full") if is_full else path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_full_disk)
        assert "No space left on device. Free disk space" in run_localize("--save", "masks", expected_status=2).err
    result = run_localize("--save", "masks")
    assert 20 <= len(result.processed_names) < 30
    assert result.reported_names == []
    run_localize("--save", "masks", output="expected")
    assert read_visible_files() == read_visible_files("expected")


@pytest.mark.slow
def test_journal_write_error_exits_2_and_resumes(run_localize, color_model):
    write_inputs(100)
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2); import wsoldeploy.__main__"
    process = run_python("-c", script, "localize", "in", "--model", color_model, "--device", "cpu", "--out", OUTPUT)
    assert process.returncode == 2
    assert "free disk space and run again" in process.stderr
    assert 0 < len(run_localize().processed_names) < 100
    assert len(read_results(OUTPUT)) == 100


@pytest.mark.parametrize("target", ["wsoldeploy.Localizer.start_prediction", "wsoldeploy.Result.plot"])
@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("std::bad_alloc")], ids=["Python", "native"])
def test_image_out_of_memory_fails_alone(run_localize, monkeypatch, target, error):
    write_input("a.png", LEFT_BOX)
    write_input("b.png")
    start_prediction = Localizer.start_prediction

    def raise_for_first_image(localizer, path, **options):
        if path.name == "a.png":
            raise error
        return start_prediction(localizer, path, **options)

    def raise_for_first_result(result):
        if result.boxes[0].xyxy == LEFT_BOX:
            raise error
        return result.image

    monkeypatch.setattr(target, raise_for_first_result if target.endswith("plot") else raise_for_first_image)
    run_localize("--save", "overlays", expected_status=1)
    errors = [record["error"] for record in read_results(OUTPUT)]
    assert errors == ["out of memory: downscale the image, or free memory and run again", None]


def test_name_too_long_for_output_fails_alone(run_localize):
    write_input("a.png")
    write_input("n" * 251 + ".png")
    run_localize("--save", "overlays", "--format", "yolo", expected_status=1)
    errors = [record["error"] for record in read_results(OUTPUT)]
    assert errors == [None, "its file in overlays cannot be written (File name too long)"]


def test_concurrent_run_is_rejected(run_localize):
    write_input("a.png")
    with lock_directory(OUTPUT):
        assert "Another run is writing" in run_localize(expected_status=2).err
    run_localize()


@pytest.mark.slow
def test_concurrent_first_runs_share_one_cache(objects_localizer, tmp_path):
    script = "import sys, wsoldeploy; print(wsoldeploy.Localizer(device='cpu')(sys.argv[1]).boxes)"
    command = [sys.executable, "-c", script, EXAMPLES / "cat.jpg"]
    environment = create_environment(WSOLDEPLOY_CACHE=tmp_path / "cache")
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    expected = f"{objects_localizer(EXAMPLES / 'cat.jpg').boxes}\n"
    assert [process.communicate()[0] for process in processes] == [expected] * 2
