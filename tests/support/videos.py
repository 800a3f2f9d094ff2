"""Synthetic videos, in which a red box moves to the right."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.support.images import create_color_image

FRAME_RATE, KEY_FRAME_INTERVAL = 25, 10


def compute_frame_box(index):
    left = 4 * (index % 20)
    return left, 16, left + 32, 48


def write_video(path, timestamps=20, codec="libx264", rotation=None, is_mirrored=False, **container_options):
    """`timestamps` is the number of frames, or the time of each in seconds. `rotation` is counterclockwise."""
    timestamps = np.arange(timestamps) / FRAME_RATE if isinstance(timestamps, int) else timestamps
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(Path(path).absolute(), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, FRAME_RATE, {"sc_threshold": "0"} if codec == "libx264" else {})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.gop_size, encoder.bit_rate = 128, 64, KEY_FRAME_INTERVAL, 2_000_000
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.time_base = Fraction(1, FRAME_RATE if Path(path).suffix == ".avi" else 1000)
        if rotation is not None:
            stream.set_display_rotation(rotation, hflip=is_mirrored)
        for index, timestamp in enumerate(timestamps):
            # The noise makes the frames similar in size.
            noise = np.random.default_rng(index).integers(0, 30, (64, 128, 3), np.uint8)
            pixels = np.maximum(create_color_image(("red", compute_frame_box(index))), noise)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = round(timestamp / encoder.time_base), encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def truncate_file(path, fraction):
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    return content
