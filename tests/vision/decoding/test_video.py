"""Decoding the frames of videos."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.support.files import write_lines
from tests.support.videos import FRAME_RATE, KEY_FRAME_INTERVAL, compute_frame_box, truncate_file, write_video
from wsoldeploy import ImageError
from wsoldeploy.vision.decoding.video import open_video

CONTAINERS = {
    "a.mp4": {"movflags": "faststart"},
    "fragmented.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {},
    "a.webm": {"codec": "libvpx"},
    "a.avi": {"codec": "mjpeg"},
    "h264.avi": {},
    "a.ts": {},
    "a.flv": {},
}


def read_frames(path):
    with open_video(Path(path)) as video:
        return list(video.iterate_frames())


def find_red_box(frame):
    left, top, width, height = cv2.boundingRect((np.asarray(frame.image.image)[..., 0] > 128).astype(np.uint8))
    return left, top, left + width, top + height


def assert_frames_match_indices(frames):
    assert [find_red_box(frame) for frame in frames] == [compute_frame_box(frame.index) for frame in frames]
    assert [frame.timestamp for frame in frames] == pytest.approx([frame.index / FRAME_RATE for frame in frames])


@pytest.mark.parametrize("name", [*CONTAINERS, "raw.h264", "a: b.MOV"])
def test_video_yields_each_frame_with_its_time(name):
    frames = read_frames(write_video(name, **CONTAINERS.get(name, {})))
    assert [(frame.index, frame.error) for frame in frames] == [(index, None) for index in range(20)]
    assert_frames_match_indices(frames)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_video_keeps_variable_frame_times_and_counts_from_first_frame(name):
    frames = read_frames(write_video(name, [3, 3.02, 3.5, 3.51, 7]))
    assert [(frame.timestamp, frame.error) for frame in frames] == [(time, None) for time in (0, 0.02, 0.5, 0.51, 4)]


@pytest.mark.parametrize(
    ("rotation", "is_mirrored", "expected_box"),
    [
        (90, False, (16, 96, 48, 128)),
        (180, False, (96, 16, 128, 48)),
        (-90, False, (16, 0, 48, 32)),
        (0, True, (96, 16, 128, 48)),
    ],
)
def test_video_applies_display_matrix(rotation, is_mirrored, expected_box):
    (frame,) = read_frames(write_video("a.mp4", 1, rotation=rotation, is_mirrored=is_mirrored))
    assert find_red_box(frame) == expected_box


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_video_rotates_as_opencv_does(rotation):
    path = write_video("a.mp4", 1, rotation=rotation)
    expected = cv2.VideoCapture(str(path)).read()[1][..., ::-1]
    assert np.abs(np.asarray(read_frames(path)[0].image.image, float) - expected).mean() < 2


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("fraction", [0.47, 0.7])
def test_truncated_video_keeps_good_frames_and_reports_the_rest(name, fraction):
    truncate_file(write_video(name, 40, **CONTAINERS[name]), fraction)
    frames = read_frames(name)
    good_frames = [frame for frame in frames if not frame.error]
    assert 40 * fraction - 12 < len(good_frames) < 40
    assert_frames_match_indices(good_frames)
    assert frames[-1].is_remainder
    assert frames[-1].error.startswith(f"the video is truncated after {len(frames) - 1}")


def test_corrupt_video_continues_at_next_key_frame():
    path = write_video("a.mp4", 30)
    with av.open(path) as container:
        packet = next(packet for packet in container.demux() if packet.is_keyframe and packet.pts)
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    frames = read_frames(path)
    failed_indices = [frame.index for frame in frames if frame.error and frame.index != 9]  # the decoder may hold one
    assert failed_indices == list(range(KEY_FRAME_INTERVAL, 2 * KEY_FRAME_INTERVAL))
    assert_frames_match_indices([frame for frame in frames if not frame.error])
    assert len(frames) == 30


def test_open_video_rejects_file_without_index():
    truncate_file(write_video("a.mp4"), 0.5)
    with pytest.raises(ImageError, match="recording did not finish"):
        read_frames("a.mp4")


def test_open_video_does_not_follow_playlist():
    write_video("other.mp4")
    with pytest.raises(ImageError, match="not a video"):
        read_frames(write_lines("a.mp4", "ffconcat version 1.0", "file other.mp4"))
