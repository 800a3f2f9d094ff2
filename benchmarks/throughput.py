"""Images per second through each interface, alternating with the baselines on the same files."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from command import measure_command, measure_localize, print_header, print_row, start_demo

from wsoldeploy.utils.cache import get_cache_directory

# torch is much faster if glibc keeps freed memory instead of returning it to the kernel.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(10**9), "MALLOC_TRIM_THRESHOLD_": str(2 * 10**9)}
_MAX_DEMO_IMAGE_COUNT = 30


class Throughput(NamedTuple):
    images_per_second: float
    peak_megabytes: float = 0  # 0 if it is not measured


Timer = Callable[[Path], Throughput]  # its argument is a directory of images


def copy_images(paths: Iterable[Path], directory: Path) -> Path:
    directory.mkdir()
    for index, path in enumerate(paths):
        shutil.copy(path, directory / f"{index:04}{path.suffix}")
    return directory


def create_baseline_timer(name: str, max_image_count: int | None = None, **environment: str) -> Timer:
    def time_baseline(directory: Path) -> Throughput:
        command = [sys.executable, Path(__file__).with_name("baselines.py"), name, directory]
        command += [str(max_image_count)] if max_image_count else []
        return Throughput(float(subprocess.check_output(command, env=os.environ | environment)))

    return time_baseline


def create_localize_timer(*options: str, **environment: str) -> Timer:
    """Start-up is excluded by subtracting a run on one image."""

    def time_localize(directory: Path) -> Throughput:
        first_path, *other_paths = sorted(directory.iterdir())
        with TemporaryDirectory() as work_directory:
            warmup_options = (option for option in options if option != "--ray")
            measure_localize(first_path, Path(work_directory, "warmup"), *warmup_options, **environment)
            single_usage = measure_localize(first_path, Path(work_directory, "single"), *options, **environment)
            usage = measure_localize(directory, Path(work_directory, "all"), *options, **environment)
        return Throughput(len(other_paths) / (usage.seconds - single_usage.seconds), usage.peak_megabytes)

    return time_localize


def create_annotate_timer(source: str) -> Timer:
    def measure_seconds(directory: Path) -> float:
        with TemporaryDirectory() as work_directory:
            # No pseudo box is cached, but the graphs that are derived once per machine are.
            cache_directory, models_directory = Path(work_directory, "cache"), get_cache_directory() / "models"
            models_directory.mkdir(parents=True, exist_ok=True)
            cache_directory.mkdir()
            (cache_directory / "models").symlink_to(models_directory)
            options = ("--source", source, "--out", Path(work_directory, "boxes"))
            return measure_command("annotate", directory, *options, WSOLDEPLOY_CACHE=str(cache_directory)).seconds

    def time_annotate(directory: Path) -> Throughput:
        first_path, *other_paths = sorted(directory.iterdir())
        with TemporaryDirectory() as work_directory:
            single_directory = copy_images([first_path], Path(work_directory, "single"))
            startup_seconds = min(measure_seconds(single_directory) for _ in range(2))
            return Throughput(len(other_paths) / (measure_seconds(directory) - startup_seconds))

    return time_annotate


def time_demo_api(directory: Path) -> Throughput:
    """One client sends the images sequentially, on the same cores as the server."""
    from gradio_client import Client, handle_file

    paths = sorted(directory.iterdir())[:_MAX_DEMO_IMAGE_COUNT]
    with start_demo() as url:
        client = Client(url, verbose=False, analytics_enabled=False)
        start_time = time.perf_counter()
        for path in paths:
            client.predict(handle_file(path), api_name="/localize")
        return Throughput(len(paths) / (time.perf_counter() - start_time))


def compare_throughput(title: str, directory: Path, timers: dict[str, Timer], round_count: int = 1) -> dict[str, float]:
    """Print a table with ratios to the first row, and return the median images per second of each timer."""
    rounds = [{name: timer(directory) for name, timer in timers.items()} for _ in range(round_count)]
    rates = {name: [results[name].images_per_second for results in rounds] for name in timers}
    medians = {name: median(values) for name, values in rates.items()}
    print()
    print_header(f"{len(list(directory.iterdir()))} {title}", "Images/s", "Range", "Ratio", "Peak MB")
    for name, values in rates.items():
        ratio, peak = (
            medians[name] / next(iter(medians.values())),
            max(results[name].peak_megabytes for results in rounds),
        )
        print_row(name, medians[name], f"{min(values):.1f} to {max(values):.1f}", f"{ratio:.2f}x", round(peak) or "")
    return medians
