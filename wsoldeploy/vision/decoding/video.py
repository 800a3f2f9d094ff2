"""Decoding the frames of a video file."""

import heapq
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from PIL import Image

from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.vision.decoding.sources import convert_decoder_errors
from wsoldeploy.vision.images import DecodedImage

# FFmpeg selects a format by the content, and its playlist formats would open other files and URLs.
_CONTAINER_OPTIONS = {
    "format_whitelist": "asf,avi,flv,h264,hevc,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg",
    "protocol_whitelist": "none",
}
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_DURATION_TOLERANCE = 0.25  # seconds
_DEFAULT_FRAME_RATE = 25
_TIMESTAMP_DIGITS = 6
# By whether the display matrix swaps the axes, and the signs with which it maps x and y.
_TRANSPOSITIONS = {
    (False, -1, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (False, 1, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (False, -1, -1): Image.Transpose.ROTATE_180,
    (True, 1, 1): Image.Transpose.TRANSPOSE,
    (True, -1, 1): Image.Transpose.ROTATE_90,
    (True, 1, -1): Image.Transpose.ROTATE_270,
    (True, -1, -1): Image.Transpose.TRANSVERSE,
}

_thread_state = threading.local()


@dataclass(frozen=True)
class Frame:
    """A frame that has either `source` or `error`."""

    index: int
    timestamp: float  # seconds since the first frame
    source: av.VideoFrame | None = None
    error: str | None = None
    is_remainder: bool = False  # whether it stands for all frames that a truncated file lacks

    @property
    def pixel_count(self) -> int:
        return self.source.width * self.source.height if self.source else 0

    @cached_property
    def image(self) -> DecodedImage:
        """The upright RGB image. For a frame with `error`, this raises `ImageError`."""
        if self.source is None:
            raise ImageError(self.error)
        with convert_decoder_errors():
            rgb = get_reformatter("input").reformat(self.source, format="rgb24", threads=1)
            image = Image.fromarray(rgb.to_ndarray())
            if (transposition := _TRANSPOSITIONS.get(self._get_orientation())) is not None:
                image = image.transpose(transposition)
        return DecodedImage(image, image.size)

    @property
    def swaps_axes(self) -> bool:
        return self._get_orientation()[0]

    def _get_orientation(self) -> tuple[bool, int, int]:
        if self.source is None or (matrix := self.source.side_data.get("DISPLAYMATRIX")) is None:
            return False, 1, 1
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        swaps_axes = abs(b) > abs(a)
        x_factor, y_factor = (b, c) if swaps_axes else (a, d)
        return swaps_axes, -1 if x_factor < 0 else 1, -1 if y_factor < 0 else 1


def get_reformatter(purpose: str) -> VideoReformatter:
    """Return this thread's converter, which is slow to set up and is not thread-safe."""
    reformatter: VideoReformatter = vars(_thread_state).setdefault(purpose, VideoReformatter())
    return reformatter


class Video:
    def __init__(self, container: InputContainer, stream: VideoStream, file_size: int) -> None:
        self._container, self._stream, self._file_size = container, stream, file_size
        self._format_name, self._duration = container.format.name.partition(",")[0], (container.duration or 0) / 1e6
        self.frame_rate = _convert_to_fraction(stream.guessed_rate or stream.average_rate, _DEFAULT_FRAME_RATE)
        self.pixel_aspect_ratio = _convert_to_fraction(stream.sample_aspect_ratio, 1)
        self.estimated_frame_count = stream.frames or round(self._duration * self.frame_rate)  # 0 if it is unknown
        self._end_time, self._is_last_packet_partial = 0.0, False  # of the packets that were read

    def iterate_frames(self) -> Iterator[Frame]:
        """Yield the frames in display order. If the file is truncated, an error stands for the missing rest."""
        count, interval, origin = 0, float(1 / self.frame_rate), None
        timestamp = -interval
        for count, (time, source) in enumerate(self._decode_frames(), start=1):
            # A raw stream has no times, and those of a broadcast may start again.
            if time is not None and (origin is None or time - origin <= timestamp):
                origin = time - timestamp - interval
            timestamp = timestamp + interval if time is None or origin is None else time - origin
            error = None if source else "the frame is corrupt, or depends on a corrupt frame"
            yield Frame(count - 1, round(abs(timestamp), _TIMESTAMP_DIGITS), source, error)
        if not count:
            raise ImageError("the video has no frame that can be decoded")
        if self._is_truncated():
            total = f" of about {self.estimated_frame_count}" if self.estimated_frame_count > count else ""
            error = f"the video is truncated after {count}{total} frames"
            yield Frame(count, round(timestamp + interval, _TIMESTAMP_DIGITS), error=error, is_remainder=True)

    def _decode_frames(self) -> Iterator[tuple[float | None, av.VideoFrame | None]]:
        """Yield each frame with its time. From a decoding error up to the next key frame, the frame is None."""
        decoder, pending_times, is_avi = self._stream.codec_context, list[float](), self._format_name == "avi"
        decoder.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
        decoder.thread_count = 1  # the other cores run the model
        max_next_time, has_failed, is_damaged = None, False, False
        for packet in self._read_packets():
            if packet and not packet.is_discard and (ticks := packet.dts if is_avi else packet.pts) is not None:
                heapq.heappush(pending_times, self._convert_to_seconds(ticks))
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                frames, has_failed = [], max_next_time is not None  # a recording may start between key frames
            for frame in frames:
                time = None if frame.pts is None else self._convert_to_seconds(frame.pts)
                if is_avi and pending_times:  # it stores no display times
                    time = pending_times[0]
                # The decoder still holds frames that are displayed after those which truncation removed.
                if packet is None and (is_avi or (time or 0) > (max_next_time or math.inf)) and self._is_truncated():
                    return
                if is_damaged and time is not None and time not in pending_times:  # it was reported as lost
                    continue
                while time is not None and pending_times and pending_times[0] <= time:
                    if (pending_time := heapq.heappop(pending_times)) < time and (has_failed or is_damaged):
                        yield pending_time, None
                        has_failed, is_damaged = False, True
                is_damaged = frame.is_corrupt or (is_damaged and not frame.key_frame)
                yield time, None if is_damaged else frame
                max_next_time = (time or 0) + 1.5 * (self._convert_to_seconds(frame.duration) or 1 / self.frame_rate)
        if has_failed and not self._is_truncated():
            yield from ((time, None) for time in sorted(pending_times)) if pending_times else [(None, None)]

    def _read_packets(self) -> Iterator[av.Packet[Any] | None]:
        """Yield the video's packets, and then None to drain the decoder. A partial last packet is omitted."""
        partial_packet = None
        try:
            for packet in self._container.demux():  # the sound may be longer than the picture
                if packet.pts is not None and packet.time_base:
                    end_time = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._end_time = max(self._end_time, end_time)
                if packet.size and packet.stream_index == self._stream.index:
                    yield from filter(None, (partial_packet, None if packet.is_corrupt else packet))
                    partial_packet = packet if packet.is_corrupt else None
        except av.FFmpegError:
            self._is_last_packet_partial = True
        self._is_last_packet_partial |= partial_packet is not None
        yield None

    def _is_truncated(self) -> bool:
        """Valid once all packets have been read."""
        entries, frame_count = self._stream.index_entries, self._stream.frames
        if self._is_last_packet_partial or (len(entries) and entries[-1].pos + entries[-1].size > self._file_size):
            return True
        if self._format_name == "mpegts":
            return all(self._file_size % packet_size for packet_size in _TRANSPORT_PACKET_SIZES)
        if self._format_name == "avi":  # FFmpeg estimates its duration from the size of the file
            return self._end_time + _DURATION_TOLERANCE < self._convert_to_seconds(frame_count)
        # Only these formats store a duration. The index of an MP4 file that is not fragmented is exact.
        has_duration = self._format_name in ("flv", "matroska") or (self._format_name == "mov" and not frame_count)
        return has_duration and self._end_time + _DURATION_TOLERANCE < self._duration

    def _convert_to_seconds(self, tick_count: int | None) -> float:
        return float((tick_count or 0) * (self._stream.time_base or 0))


def _convert_to_fraction(ratio: av.AVRational | None, default: int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(default)


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    """Raise `ImageError` if `path` is not a video that can be decoded."""
    with convert_decoder_errors():
        if not path.is_file() and path.exists():
            raise ValueError("it is not a regular file")
        file = path.open("rb")
    with file:
        try:
            container = av.open(file, "r", container_options=_CONTAINER_OPTIONS)
        except (av.FFmpegError, OSError) as error:
            raise ImageError(
                "not a video, or its header is corrupt or missing, as in an MP4 file whose recording did not finish"
            ) from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
                raise ImageError("it has no video stream")
            if stream.codec_context is None:
                raise ImageError("its video codec is not supported")
            yield Video(container, stream, os.fstat(file.fileno()).st_size)
