"""`localize` on videos."""

import csv
import json
from pathlib import Path

import av
import pytest

from tests.support import browser
from tests.support.files import read_results, write_lines
from tests.support.output_directories import ALL_OUTPUTS, OUTPUT, read_visible_files, write_input
from tests.support.videos import compute_frame_box, truncate_file, write_video
from wsoldeploy import Localizer

OVERLAY_PATH = OUTPUT / "overlays/a.mp4.mp4"


def list_frames(directory=OUTPUT):
    return [(record["path"], record.get("frame")) for record in read_results(directory)]


def read_overlay():
    with av.open(OVERLAY_PATH) as container:
        return [(round(frame.time, 3), frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def test_localize_writes_line_per_frame(run_localize):
    write_video("in/a.mp4", [0, 0.1, 0.15, 0.9])
    assert "1, with 4 frames done and 0 failed" in run_localize(sources=["in/a.mp4"]).out
    records = read_results(OUTPUT)
    assert [(record["path"], record["frame"], record["timestamp"]) for record in records] == [
        ("a.mp4", index, timestamp) for index, timestamp in enumerate([0, 0.1, 0.15, 0.9])
    ]
    assert [record["boxes"][0]["xyxy"] for record in records] == [list(compute_frame_box(index)) for index in range(4)]
    assert json.loads((OUTPUT / "run.json").read_text())["format_version"] == 2
    assert "a.mp4, frame 3 at 0.90 s" in (OUTPUT / "index.html").read_text()


def test_frame_step_selects_frames_and_is_part_of_the_run(run_localize):
    write_video("in/a.mp4")
    run_localize("--frame-step", 8)
    assert list_frames() == [("a.mp4", 0), ("a.mp4", 8), ("a.mp4", 16)]
    assert "differs in frame_step" in run_localize("--frame-step", 4, expected_status=2).err


def test_videos_beside_images_are_named_or_processed(run_localize):
    write_input("a.png")
    write_input("c.png")
    write_video("in/b.MOV", 2)
    write_lines("in/code.ts", "Grammar")
    out = run_localize().out
    assert "Skipped  the videos 'b.MOV': pass --frame-step 1" in out
    assert "Skipped  1 file that is not an image" in out
    assert list_frames() == [("a.png", None), ("c.png", None)]
    assert run_localize("--frame-step", 1).processed_names == ["frame"] * 2
    assert list_frames() == [("a.png", None), ("b.MOV", 0), ("b.MOV", 1), ("c.png", None)]


def test_overlay_is_upright_and_keeps_frame_times(run_localize):
    write_video("in/a.mp4", [0, 0.1, 0.15, 0.9], rotation=90)
    run_localize("--save", "overlays")
    frames = read_overlay()
    assert [time for time, _ in frames] == [0, 0.1, 0.15, 0.9]
    assert {pixels.shape for _, pixels in frames} == {(128, 64, 3)}
    x0, _, x1, y1 = read_results(OUTPUT)[3]["boxes"][0]["xyxy"]
    assert (x0, x1, y1) == (16, 48, 116)
    _, green, blue = frames[3][1][y1 - 1, x0 + 4 : x1 - 4].mean(axis=0)
    assert green > 2 * blue + 80  # the box's yellow line


@pytest.mark.slow
@pytest.mark.skipif(not browser.CHROMIUM_PATH, reason="Chromium is absent")
def test_overlay_plays_in_browser(run_localize):
    write_video("in/a #1.mp4")
    run_localize("--save", "overlays")
    with browser.launch_chromium() as chromium:
        page = chromium.new_page()
        page.goto((OUTPUT / "index.html").absolute().as_uri())
        page.evaluate("document.querySelector('video').play()")
        page.wait_for_function("document.querySelector('video').ended")
        state = page.evaluate("(video => [video.videoWidth, video.duration])(document.querySelector('video'))")
    assert state == [128, pytest.approx(0.8, abs=0.01)]


def test_interrupted_video_resumes_to_the_same_files(run_localize, compute_expected_files, monkeypatch):
    write_video("in/a.mp4", 30)
    start_prediction, counter = Localizer.start_prediction, iter(range(100))

    def interrupt_call(*arguments, **options):
        if next(counter) == 20:
            raise KeyboardInterrupt
        return start_prediction(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Localizer, "start_prediction", interrupt_call)
        run_localize(*ALL_OUTPUTS, expected_status=130)
    finished_count = len(list_frames())
    assert 10 < finished_count <= 21
    assert len(run_localize(*ALL_OUTPUTS).processed_names) == 30 - finished_count
    result = run_localize()
    assert (result.processed_names, result.reported_names) == ([], [])
    assert "Reused   30 frames" in result.out
    assert read_visible_files() == compute_expected_files()


def test_deleted_overlay_is_redrawn_without_inference(run_localize):
    write_video("in/a.mp4")
    run_localize("--save", "overlays")
    expected = OVERLAY_PATH.read_bytes()
    OVERLAY_PATH.unlink()
    assert run_localize("--save", "overlays").processed_names == []
    assert OVERLAY_PATH.read_bytes() == expected


def test_changed_video_loses_its_earlier_frames(run_localize):
    write_video("in/a.mp4", 3)
    run_localize("--save", "masks")
    write_video("in/a.mp4", 2)
    assert run_localize().reported_names == ["masks/a.mp4/000002.jpg.png"]
    assert list_frames() == [("a.mp4", 0), ("a.mp4", 1)]


def test_truncated_video_is_reported_until_it_is_complete(run_localize):
    content = truncate_file(write_video("in/a.mp4", 40, movflags="faststart"), 0.6)
    for _ in range(2):
        out = run_localize("--frame-step", 7, "--save", "overlays", expected_status=1).out
        *good_records, last_record = read_results(OUTPUT)
        assert [record["frame"] for record in good_records] == list(range(0, last_record["frame"], 7))
        assert len(read_overlay()) == len(good_records) > 1
        assert f"truncated after {last_record['frame']} of about 40 frames" in last_record["error"] in out
    Path("in/a.mp4").write_bytes(content)
    run_localize("--frame-step", 7)
    assert list_frames() == [("a.mp4", index) for index in range(0, 40, 7)]


def test_invalid_video_fails_alone(run_localize):
    write_lines("in/a.mp4", "text")
    write_video("in/b.mkv", 1)
    assert "'a.mp4': not a video" in run_localize(expected_status=1).out
    assert list_frames() == [("a.mp4", None), ("b.mkv", 0)]


def test_unmounted_video_keeps_its_frames(run_localize):
    write_video("drive/a.mp4", 2)
    write_input("b.png")
    Path("in/drive").symlink_to("../drive")
    run_localize("--frame-step", 1)
    expected = list_frames()
    Path("drive").rename("unmounted")
    assert "its earlier result is kept" in run_localize("--frame-step", 1, expected_status=1).out
    assert list_frames() == expected


def test_formats_treat_frames_as_images(run_localize):
    write_video("in/a.mp4", 10)
    run_localize("--format", "csv,coco,yolo")
    names = [f"a.mp4/{index:06d}.jpg" for index in range(10)]
    assert [image["file_name"] for image in json.loads((OUTPUT / "coco.json").read_text())["images"]] == names
    row = list(csv.DictReader((OUTPUT / "results.csv").read_text().splitlines()))[5]
    assert (row["path"], row["frame"], row["timestamp"]) == ("a.mp4", "5", "0.2")
    assert (OUTPUT / "yolo/val.txt").read_text().split() == [f"./images/{name}" for name in names[8:]]
    run_localize(sources=[OUTPUT / "yolo/images/a.mp4"], output="frames")
    assert [record["boxes"][0]["xyxy"] for record in read_results("frames")] == [
        list(compute_frame_box(index)) for index in range(10)
    ]
