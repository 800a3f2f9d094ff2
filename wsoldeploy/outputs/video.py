"""Encoding the overlay of a video as H.264 in MP4, which every browser plays."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image

from wsoldeploy.vision.decoding.video import get_reformatter

MAX_VIDEO_SIDE = 1920

_TIME_BASE = Fraction(1, 90_000)
_ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "24"}  # it has no B-frames, which complicate a variable frame rate
_KEY_FRAME_INTERVAL = 60


def convert_to_video_frame(image: Image.Image) -> av.VideoFrame:
    """The sides are made even, as chroma subsampling needs. Thread-safe."""
    width, height = (side + side % 2 for side in image.size)
    return get_reformatter("output").reformat(
        av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24"),
        width,
        height,
        "yuv420p",
        dst_colorspace=Colorspace.ITU709,
        dst_color_range=ColorRange.MPEG,
        threads=1,
    )


class VideoEncoder:
    def __init__(self, container: OutputContainer, frame_rate: Fraction) -> None:
        self._container, self._last_pts, self._interval = container, -1, round(1 / frame_rate / _TIME_BASE)
        self._stream = container.add_stream("libx264", frame_rate.limit_denominator(10_000), _ENCODER_OPTIONS)
        self.frame_count = 0

    def add_frame(self, frame: av.VideoFrame, timestamp: float, pixel_aspect_ratio: Fraction) -> None:
        """The first frame sets the size and the aspect ratio."""
        encoder = self._stream.codec_context
        if not self.frame_count:
            encoder.width, encoder.height, encoder.sample_aspect_ratio = frame.width, frame.height, pixel_aspect_ratio
            encoder.time_base, encoder.gop_size = _TIME_BASE, _KEY_FRAME_INTERVAL
            encoder.colorspace, encoder.color_range = Colorspace.ITU709, ColorRange.MPEG
            encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        frame.time_base = _TIME_BASE
        frame.pts = self._last_pts = max(self._last_pts + 1, round(timestamp / _TIME_BASE))
        self._write_packets(frame)
        self.frame_count += 1

    def flush_frames(self) -> None:
        if self.frame_count:
            self._write_packets(None)

    def _write_packets(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._interval  # the container uses it only for the last frame
            self._container.mux(packet)


@contextmanager
def open_video_encoder(path: Path, frame_rate: Fraction) -> Iterator[VideoEncoder]:
    """`path` is complete after the block, unless no frame was added."""
    with av.open(path.absolute(), "w", "mp4", container_options={"movflags": "faststart"}) as container:
        encoder = VideoEncoder(container, frame_rate)
        yield encoder
        encoder.flush_frames()
