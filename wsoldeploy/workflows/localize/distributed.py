"""The Ray executor of `localize`. Workers run the same `ImageProcessor`, and the driver keeps the journal."""

import itertools
import logging
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

from joblib import cpu_count
from PIL import Image

from wsoldeploy import __version__
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.outputs.markers import LocalizeMarker
from wsoldeploy.utils.cache import get_cached_file
from wsoldeploy.utils.constants import LOCAL_RAY_ADDRESS
from wsoldeploy.utils.errors import InputError, RuntimeEnvironmentError, UsageError, format_exception
from wsoldeploy.utils.extras import require_extra
from wsoldeploy.workflows.localize.worker import ImageProcessor, ProcessorConfig, Task, TaskResult

if TYPE_CHECKING:
    from wsoldeploy.workflows.localize.scheduler import Executor

_IMAGES_PER_BATCH = 32
_MAX_CORES_PER_WORKER = 4  # more threads contend for the GIL
_MAX_RETRIES = 5  # bounds the attempts for an image that crashes every worker
_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory to its workers
}


class _WorkerConfig(NamedTuple):
    marker: LocalizeMarker
    processor_config: ProcessorConfig
    core_count: int
    max_image_pixels: int | None  # Pillow's limit in the driver
    shared_model_path: Path | None  # of a model with external data, which is too large to send


@contextmanager
def connect_to_ray(address: str) -> Iterator[Executor]:
    require_extra("ray")
    if "://" in address:
        raise InputError(
            "`ray` cannot be a ray:// client address, which Ray Data does not support: use auto on a node."
        )
    os.environ.update(_RAY_ENVIRONMENT)
    options: dict[str, Any] = {}
    if address == LOCAL_RAY_ADDRESS:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # the only setting that binds Ray to loopback
        options = {"num_cpus": cpu_count(), "resources": {"TPU": 0}, "include_dashboard": False}
    import ray

    # Even without the dashboard and usage statistics, Ray's API server queries three cloud metadata services.
    with mock.patch("ray._private.node.Node.start_api_server"):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # gRPC, the OS and Ray have separate exception types
            raise RuntimeEnvironmentError(
                f"Cannot connect to Ray at '{address}' ({format_exception(error)})."
            ) from error
    try:
        yield _process_on_cluster
    finally:
        ray.shutdown()


def _process_on_cluster(
    processor: ImageProcessor, tasks: Iterable[Task], on_progress: Callable[[float], None]
) -> Iterator[TaskResult]:
    """Yield the results in any order."""
    import ray.data

    batches = [{"tasks": pickle.dumps(batch)} for batch in _create_batches(processor, tasks)]
    if not batches:
        return
    config = processor.config
    marker = LocalizeMarker.read_file(config.output_directory)
    assert marker
    gpu_count = int(marker.device == "cuda")
    core_count, max_worker_count = _compute_worker_allocation(gpu_count)
    worker_count = min(len(batches), max_worker_count)
    config = replace(
        config, input_root=config.input_root.absolute(), output_directory=config.output_directory.absolute()
    )
    model = processor.localizer.model
    shared_model_path = model.path.absolute() if model.data_path else None
    worker_config = _WorkerConfig(marker, config, core_count, Image.MAX_IMAGE_PIXELS, shared_model_path)
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the retries have no other setting yet
    dataset = ray.data.from_items(batches, override_num_blocks=len(batches)).map_batches(
        _Worker,
        batch_size=1,
        fn_constructor_args=(worker_config, ray.put(model.path.read_bytes())),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=worker_count, initial_size=worker_count),
        num_cpus=core_count,
        num_gpus=gpu_count,
        max_restarts=_MAX_RETRIES,
        max_task_retries=_MAX_RETRIES,
    )
    try:
        for row in dataset.iter_rows():
            if isinstance(results := pickle.loads(row["results"]), Exception):
                raise results
            yield from results
            on_progress(len(results))
    except ray.exceptions.RayError as error:
        cause = " ".join(str(error).split())[-300:]  # the cause follows the remote traceback
        raise RuntimeEnvironmentError(f"The Ray job failed ({cause}). Run the same command to resume.") from error


def _compute_worker_allocation(gpu_count: int) -> tuple[int, int]:
    """Return the cores per worker, and the number of workers that fit on the cluster."""
    import ray

    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if not (nodes := [node for node in resources if node.get("CPU", 0) >= 1 and node.get("GPU", 0) >= gpu_count]):
        requirement = "a CPU and a GPU: set `device` to cpu" if gpu_count else "a CPU"
        raise RuntimeEnvironmentError(f"The Ray cluster has no node with {requirement}.")
    core_count = int(
        min(_MAX_CORES_PER_WORKER, *(node["CPU"] // (node["GPU"] if gpu_count else 1) or 1 for node in nodes))
    )
    return core_count, sum(int(node["GPU"] if gpu_count else node["CPU"] // core_count) for node in nodes)


def _create_batches(processor: ImageProcessor, tasks: Iterable[Task]) -> Iterator[tuple[Task, ...]]:
    for is_slide, group in itertools.groupby(tasks, lambda task: processor.is_slide(task.path)):
        yield from itertools.batched(group, 1 if is_slide else _IMAGES_PER_BATCH, strict=False)


class _Worker:
    def __init__(self, config: _WorkerConfig, model_reference: Any) -> None:
        self._config, self._model_reference = config, model_reference
        self._processor: ImageProcessor | None = None
        os.environ["LOKY_MAX_CPU_COUNT"] = str(config.core_count)  # limits `cpu_count`
        Image.MAX_IMAGE_PIXELS = config.max_image_pixels

    def __call__(self, rows: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"results": [pickle.dumps(self._process_batch(pickle.loads(batch))) for batch in rows["tasks"]]}

    def _process_batch(self, tasks: Iterable[Task]) -> list[TaskResult] | Exception:
        """Return expected errors as values, since Ray would retry them and wrap their messages."""
        try:
            self._processor = self._processor or self._create_processor()
            return list(self._processor.process_tasks(tasks))
        except (UsageError, OSError) as error:
            return error

    def _create_processor(self) -> ImageProcessor:
        import ray

        marker, config = self._config.marker, self._config.processor_config
        if marker.wsoldeploy != __version__:
            raise RuntimeEnvironmentError(
                f"A Ray worker has wsoldeploy {__version__}, and the driver has {marker.wsoldeploy}."
            )
        if LocalizeMarker.read_file(config.output_directory) != marker or not config.input_root.is_dir():
            raise RuntimeEnvironmentError(
                f"A Ray worker cannot access {config.input_root} and {config.output_directory}: "
                "put both on a file system that all nodes share."
            )
        model_path = self._config.shared_model_path or get_cached_file(
            f"models/{marker.checksum[:16]}.onnx", lambda: ray.get(self._model_reference)
        )
        options: dict[str, Any] = marker.model_dump(include={"threshold", "class_name", "device", "precision", "mpp"})
        return ImageProcessor(Localizer(model_path, **options), config)
