"""`wsoldeploy serve` with eight loopback clients on the same cores: speed beside `localize`, and memory.

Usage: python benchmarks/server.py PHOTO_DIRECTORY [--model M] [--memory-model M] [--count N] [--rounds N] [--only PART]
"""

import argparse
import http.client
import os
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from command import measure_localize, print_header, print_row
from PIL import Image
from throughput import copy_images

CLIENT_COUNT = 8
REQUEST_COUNT, SAMPLE_COUNT = 10_000, 10

_LARGE_SIZE, _LARGEST_SIZE = (4000, 3000), (8660, 5773)  # a phone's photo, and just within the limit
_LARGE_FRACTION = 0.5  # of the number of small photos
_BURST_SIZE = 32
_MULTIPART_HEADER = b'--boundary\r\nContent-Disposition: form-data; name="file"; filename="photo"\r\n\r\n'


class Timing(NamedTuple):
    images_per_second: float
    cpu_milliseconds: float  # per image, without the clients


class Server(NamedTuple):
    process_id: int
    port: int

    def read_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process_id}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def read_megabytes(self, field: str) -> float:
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process_id}/status").read_text())[1]) * 1024 / 1e6

    def post_images(
        self, contents: Sequence[bytes], *, is_multipart: bool = False, client_count: int = CLIENT_COUNT
    ) -> Counter[int]:
        """Return the number of responses per status. Each client keeps one connection."""
        remaining_contents = iter(contents)
        headers = {"Content-Type": "multipart/form-data; boundary=boundary"} if is_multipart else {}

        def run_client(_: int) -> Counter[int]:
            statuses: Counter[int] = Counter()
            with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
                for content in remaining_contents:
                    body = _MULTIPART_HEADER + content + b"\r\n--boundary--\r\n" if is_multipart else content
                    connection.request("POST", "/localize", body, headers)
                    with connection.getresponse() as response:
                        response.read()
                        statuses[response.status] += 1
            return statuses

        with ThreadPoolExecutor(client_count) as executor:
            return sum(executor.map(run_client, range(client_count)), Counter())


@contextmanager
def start_server(model: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "wsoldeploy", "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            match = re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())
            yield Server(process.pid, int(match[1])) if match else sys.exit("The server did not start.")
        finally:
            process.terminate()


def time_localize(directory: Path, model: str) -> Timing:
    """Start-up is excluded by subtracting a run on one image."""

    def measure_seconds(input_path: Path) -> tuple[float, float]:
        start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with TemporaryDirectory() as output_directory:
            seconds = measure_localize(input_path, Path(output_directory), "--model", model).seconds
        return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds

    first_path, *other_paths = sorted(directory.iterdir())
    single, total = measure_seconds(first_path), measure_seconds(directory)
    return Timing(len(other_paths) / (total[0] - single[0]), 1000 * (total[1] - single[1]) / len(other_paths))


def time_server(server: Server, contents: Sequence[bytes], *, is_multipart: bool) -> Timing:
    start_time, start_cpu_seconds = time.perf_counter(), server.read_cpu_seconds()
    statuses = server.post_images(contents, is_multipart=is_multipart)
    seconds, cpu_seconds = time.perf_counter() - start_time, server.read_cpu_seconds() - start_cpu_seconds
    if statuses != {200: len(contents)}:
        sys.exit(f"Requests failed: {statuses}")
    return Timing(len(contents) / seconds, 1000 * cpu_seconds / len(contents))


def compare_speed(title: str, directory: Path, model: str, round_count: int) -> None:
    contents = [path.read_bytes() for path in sorted(directory.iterdir())]
    with start_server(model) as server:
        server.post_images(contents[:2])
        timers = {
            "`localize`": lambda: time_localize(directory, model),
            "`serve`, raw body": lambda: time_server(server, contents, is_multipart=False),
            "`serve`, multipart": lambda: time_server(server, contents, is_multipart=True),
        }
        rounds = [{name: timer() for name, timer in timers.items()} for _ in range(round_count)]
    print_header(f"{len(contents)} {title}", "Images/s", "Range", "Ratio", "CPU ms per image")
    rates = {name: [timings[name].images_per_second for timings in rounds] for name in timers}
    for name, values in rates.items():
        ratio = median(values) / median(rates["`localize`"])
        cpu_milliseconds = median(timings[name].cpu_milliseconds for timings in rounds)
        print_row(name, median(values), f"{min(values):.1f} to {max(values):.1f}", f"{ratio:.2f}x", cpu_milliseconds)
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}\n")


def measure_memory_growth(paths: Sequence[Path], model: str) -> None:
    """One request in ten is a truncated file, and raw bodies alternate with multipart ones."""
    contents = [path.read_bytes() for path in paths]
    contents = [content[:2000] if index % 10 == 9 else content for index, content in enumerate(contents)]
    batch = list(islice(cycle(contents), REQUEST_COUNT // SAMPLE_COUNT))
    print_header("Requests", "Statuses", "Resident MB", "Open files")
    with start_server(model) as server:
        for index in range(SAMPLE_COUNT):
            statuses = dict(sorted(server.post_images(batch, is_multipart=bool(index % 2)).items()))
            file_count = len(os.listdir(f"/proc/{server.process_id}/fd"))
            print_row(f"{(index + 1) * len(batch):,}", statuses, server.read_megabytes("VmRSS"), file_count)
    print()


def measure_peak_memory(work_directory: Path, photo_path: Path, model: str) -> None:
    print_header(f"{_BURST_SIZE} clients at once, {_LARGEST_SIZE[0]} x {_LARGEST_SIZE[1]}", "Statuses", "Peak MB")
    image = Image.open(photo_path).convert("RGB").resize(_LARGEST_SIZE, Image.Resampling.NEAREST)
    for suffix in (".jpg", ".png"):
        image.save(path := work_directory / f"largest{suffix}", compress_level=1)
        with start_server(model) as server:
            statuses = server.post_images([path.read_bytes()] * _BURST_SIZE, client_count=_BURST_SIZE)
            title = f"{suffix} of {path.stat().st_size / 1e6:.1f} MB"
            print_row(title, dict(statuses), round(server.read_megabytes("VmHWM")))


def write_large_photos(paths: Sequence[Path], directory: Path) -> Path:
    directory.mkdir()
    for index, path in enumerate(paths):
        Image.open(path).convert("RGB").resize(_LARGE_SIZE).save(directory / f"{index:04}.jpg", quality=95)
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo_directory", type=Path, help="searched recursively for .jpg files")
    parser.add_argument("--model", default="objects")
    parser.add_argument("--memory-model", help="for the memory tables, instead of --model")
    parser.add_argument("--count", type=int, default=300, help="the number of photos")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("speed", "growth", "peak"))
    options = parser.parse_args()
    paths = sorted(options.photo_directory.rglob("*.jpg"))[: options.count]
    memory_model = options.memory_model or options.model
    with TemporaryDirectory() as directory:
        if options.only in (None, "speed"):
            compare_speed("photos", copy_images(paths, Path(directory, "small")), options.model, options.rounds)
            large_directory = write_large_photos(paths[: int(len(paths) * _LARGE_FRACTION)], Path(directory, "large"))
            compare_speed("photos of 12 megapixels", large_directory, options.model, options.rounds)
        if options.only in (None, "growth"):
            measure_memory_growth(paths, memory_model)
        if options.only in (None, "peak"):
            measure_peak_memory(Path(directory), paths[0], memory_model)


if __name__ == "__main__":
    main()
