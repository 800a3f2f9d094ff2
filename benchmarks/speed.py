"""The speed of each feature through each interface, beside the baselines. Run it on an otherwise idle machine."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import frontier
from command import measure_command, measure_localize, print_header, print_row
from demo import measure_demo
from joblib import cpu_count
from PIL import Image
from pseudo_boxes import measure_sources
from server import compare_speed
from slides import measure_slides
from sweeps import measure_sweeps
from throughput import (
    ALLOCATOR_ENVIRONMENT,
    Timer,
    compare_throughput,
    copy_images,
    create_annotate_timer,
    create_baseline_timer,
    create_localize_timer,
    time_demo_api,
)
from video import measure_videos

from wsoldeploy.outputs.writers import WRITERS

_TORCH_CAM = "torch-cam, ResNet-50"
_PHOTOS_TITLE = "photos of about 500 px"
# The training data and options of each preset, by the name of its model.
_TRAINING_ARGUMENTS = {
    "cub12": ("cub12",),
    "ocdc": ("ocdc/train", "--preset", "histology"),
    "magnetic_tile": ("magnetic_tile/train",),
    "coco_labels": ("coco_labels",),
}
_BASELINE_DATASETS = ("cub12", "ocdc")  # release 0.1.0 lacks the other presets


class Setup(NamedTuple):
    data: Path
    work_directory: Path  # empty for each section
    model_directory: Path
    baseline: Path | None

    def list_photos(self) -> list[Path]:
        names = "voc100", "coco128", "cub12/test"
        return [path for name in names for path in sorted((self.data / name).rglob("*.jpg"))]

    def copy_photos(self, step: int = 1) -> Path:
        return copy_images(self.list_photos()[::step], self.work_directory / "photos")

    def list_versions(self) -> dict[str, dict[str, str]]:
        """Return the environment that selects each version, the baseline first."""
        return ({"baseline": {"PYTHONPATH": str(self.baseline)}} if self.baseline else {}) | {"current": {}}

    def create_timers(self, title: str, create_timer: Callable[..., Timer], *arguments: object) -> dict[str, Timer]:
        versions = self.list_versions().items()
        return {f"{title}, {name}": create_timer(*arguments, **environment) for name, environment in versions}


def measure_photos(setup: Setup) -> None:
    models = {name: name for name in (*frontier.MODELS, "imagenet")}
    if (model_path := setup.model_directory / "cub12/model.onnx").is_file():
        models["cub12"] = str(model_path)
    timers = {
        _TORCH_CAM: create_baseline_timer("torch-cam", 64),
        "torch-cam, with glibc's allocator tuned": create_baseline_timer("torch-cam", 64, **ALLOCATOR_ENVIRONMENT),
        **{name: create_localize_timer("--model", model) for name, model in models.items()},
        "`Localizer.stream`": create_baseline_timer("stream"),
    }
    medians = compare_throughput(_PHOTOS_TITLE, setup.copy_photos(3), timers, round_count=3)
    frontier.update_plot(setup.data, {name: medians[name] for name in frontier.MODELS}, medians[_TORCH_CAM])


def measure_options(setup: Setup) -> None:
    option_pairs = [(f"--{writer.option}", name) for name, writer in WRITERS.items()] + [("--precision", "float")]
    timers = {
        "`localize`": create_localize_timer(),
        **{f"`{option} {value}`": create_localize_timer(option, value) for option, value in option_pairs},
        "pytorch-grad-cam, ResNet-50": create_baseline_timer("grad-cam", 32),
        "A plain float ONNX Runtime loop": create_baseline_timer("onnx-loop", 100),
        "The demo's API, one client": time_demo_api,
    }
    compare_throughput(_PHOTOS_TITLE, setup.copy_photos(3), timers)


def measure_sizes(setup: Setup) -> None:
    timers = {_TORCH_CAM: create_baseline_timer("torch-cam", 48), "`localize`": create_localize_timer()}
    small_paths = sorted((setup.data / "imagenet800/images").rglob("*.*"))[:200]
    compare_throughput("photos of 227 px", copy_images(small_paths, setup.work_directory / "small"), timers)

    (large_directory := setup.work_directory / "large").mkdir()
    for index, path in enumerate(setup.list_photos()[::10]):
        Image.open(path).convert("RGB").resize((4000, 3000)).save(large_directory / f"{index}.jpg", quality=92)
    compare_throughput("photos enlarged to 12 megapixels", large_directory, timers)


def measure_latency(setup: Setup) -> None:
    timers = setup.create_timers("One call at a time", create_baseline_timer, "calls")
    compare_throughput(_PHOTOS_TITLE, setup.copy_photos(12), timers, round_count=3)


def measure_histology(setup: Setup) -> None:
    paths = sorted(path for path in (setup.data / "glas").glob("testA_*") if "anno" not in path.name)
    timers = setup.create_timers("`--model glas`", create_localize_timer, "--model", "glas")
    compare_throughput("GlaS tiles", copy_images(paths, setup.work_directory / "tiles"), timers)
    for name, environment in setup.list_versions().items():
        print(f"\n{name}\n")
        (directory := setup.work_directory / name).mkdir()
        measure_slides(directory, paths[0], tile_counts=[32], **environment)


def measure_training(setup: Setup) -> None:
    """Each run starts with only the pretrained weights cached."""
    print_header("`train`", "Seconds", "Peak MB")
    for name, (path, *options) in _TRAINING_ARGUMENTS.items():
        versions = setup.list_versions() if name in _BASELINE_DATASETS else {"current": {}}
        for version, environment in versions.items():
            directory = setup.work_directory / f"{name}-{version}"
            arguments = setup.data / path, *options, "--out", directory / "run"
            usage = measure_command("train", *arguments, WSOLDEPLOY_CACHE=str(directory), **environment)
            print_row(f"{name}, {version}", round(usage.seconds), round(usage.peak_megabytes))
        (setup.model_directory / name).mkdir(parents=True, exist_ok=True)
        (directory / "run/model.onnx").copy_into(setup.model_directory / name)


def measure_trained_models(setup: Setup) -> None:
    for name in list(_TRAINING_ARGUMENTS)[1:]:
        if (model_path := setup.model_directory / name / "model.onnx").is_file():
            paths = sorted((setup.data / name / "test").rglob("*.jpg"))[::5]
            timers = {name: create_localize_timer("--model", str(model_path))}
            compare_throughput("test images", copy_images(paths, setup.work_directory / name), timers)


def measure_discovery(setup: Setup) -> None:
    paths = sorted((setup.data / "voc100/JPEGImages").iterdir())[:60]
    directory = copy_images(paths, setup.work_directory / "photos")
    for name in ("lost", "tokencut"):
        timers = {
            f"{name} in plain torch": create_baseline_timer(name),
            f"`annotate --source {name}`": create_annotate_timer(name),
        }
        compare_throughput("VOC photos", directory, timers)


def measure_startup(setup: Setup) -> None:
    commands = {
        "`--help`": lambda _: measure_command("--help"),
        "`localize`, one photo": lambda name: measure_localize(setup.list_photos()[0], setup.work_directory / name),
        "`evaluate --model objects`, 100 photos": lambda _: measure_command(
            "evaluate", setup.data / "voc100", "--model=objects"
        ),
    }
    print_header("Complete process", "Seconds")
    for title, run_command in commands.items():
        print_row(title, f"{median(run_command(f'output-{index}').seconds for index in range(3)):.2f}")


def measure_ray(setup: Setup) -> None:
    timers = {"`localize`": create_localize_timer(), "`localize --ray`": create_localize_timer("--ray")}
    compare_throughput(_PHOTOS_TITLE, setup.copy_photos(), timers)


SECTIONS: dict[str, Callable[[Setup], None]] = {
    "train": measure_training,
    "photos": measure_photos,
    "sizes": measure_sizes,
    "latency": measure_latency,
    "histology": measure_histology,
    "trained": measure_trained_models,
    "sweeps": lambda setup: measure_sweeps(setup.data / "imagenet800"),
    "start": measure_startup,
    "serve": lambda setup: compare_speed("photos", setup.copy_photos(3), "objects", 1),
    "demo": lambda setup: measure_demo(setup.list_photos()[:3]),
    "video": lambda setup: measure_videos(setup.data / "voc100"),
    "options": measure_options,
    "discovery": measure_discovery,
    "sources": lambda setup: measure_sources(setup.data / "cub12"),
    "ray": measure_ray,
}


def run_sections() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="all by default")
    parser.add_argument("--baseline", type=Path, help="a checkout of another version, such as release 0.1.0")
    parser.add_argument("--models", type=Path, help="where `train` leaves its models for `photos` and `trained`")
    arguments = parser.parse_args()
    print(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0], f"with {cpu_count()} cores")
    with TemporaryDirectory() as default_model_directory:
        model_directory = arguments.models or Path(default_model_directory)
        for section in arguments.sections or SECTIONS:
            print(f"\n## {section}", flush=True)
            with TemporaryDirectory() as work_directory:
                SECTIONS[section](Setup(arguments.data, Path(work_directory), model_directory, arguments.baseline))


if __name__ == "__main__":
    run_sections()
