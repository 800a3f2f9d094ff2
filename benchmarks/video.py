"""Frames per second of a 720p video beside the same frames as JPEG files, and peak memory by the video's length.

Usage: python benchmarks/video.py PHOTO_DIRECTORY [MEMORY_MODEL]

The video pans over the photos. MEMORY_MODEL is the model for the long video, which has 6,000 frames.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from command import measure_localize, print_header, print_row
from PIL import Image
from throughput import Throughput, Timer, compare_throughput, create_localize_timer

_SIZE, _FRAME_RATE, _FRAME_COUNT, _LONG_FRAME_COUNTS = (1280, 720), 30, 300, (600, 6000)


def iterate_frames(paths: list[Path], count: int) -> Iterator[Image.Image]:
    for index in range(count):
        if not (offset := index % _FRAME_RATE):
            photo = Image.open(paths[index // _FRAME_RATE % len(paths)]).convert("RGB").resize((1400, 840))
        yield photo.crop((4 * offset, 4 * offset, 4 * offset + _SIZE[0], 4 * offset + _SIZE[1]))


def write_video(path: Path, photo_paths: list[Path], frame_count: int, preset: str = "medium") -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", _FRAME_RATE, {"preset": preset})
        stream.codec_context.width, stream.codec_context.height = _SIZE
        for image in iterate_frames(photo_paths, frame_count):
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


def create_video_timer(path: Path, single_frame_path: Path, *options: str) -> Timer:
    """Start-up is excluded by subtracting a run on one frame."""

    def time_video(_: Path) -> Throughput:
        with TemporaryDirectory() as directory:
            single_usage = measure_localize(single_frame_path, Path(directory, "single"), *options)
            usage = measure_localize(path, Path(directory, "all"), *options)
        return Throughput((_FRAME_COUNT - 1) / (usage.seconds - single_usage.seconds), usage.peak_megabytes)

    return time_video


def measure_videos(photo_directory: Path, memory_model: str = "objects") -> None:
    photo_paths, overlays = sorted(photo_directory.rglob("*.jpg")), ("--save", "overlays")
    with TemporaryDirectory() as directory:
        (stills := Path(directory, "stills")).mkdir()
        for index, image in enumerate(iterate_frames(photo_paths, _FRAME_COUNT)):
            image.save(stills / f"{index:04}.jpg", quality=90)
        paths = [write_video(Path(directory, f"{count}.mp4"), photo_paths, count) for count in (_FRAME_COUNT, 1)]
        timers = {
            "JPEG files": create_localize_timer(),
            "Video": create_video_timer(*paths),
            "JPEG files, --save overlays": create_localize_timer(*overlays),
            "Video, --save overlays": create_video_timer(*paths, *overlays),
        }
        compare_throughput("frames of 720p", stills, timers, round_count=3)
        print()
        print_header("Frames, with --save overlays", "Peak MB")
        for count in _LONG_FRAME_COUNTS:
            path = write_video(Path(directory, f"long-{count}.mp4"), photo_paths, count, "ultrafast")
            usage = measure_localize(path, Path(directory, f"long-{count}"), "--model", memory_model, *overlays)
            print_row(count, round(usage.peak_megabytes))


if __name__ == "__main__":
    measure_videos(Path(sys.argv[1]), *sys.argv[2:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
