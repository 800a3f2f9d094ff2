"""The engine for a CPU, which gives all cores to an input that has no others beside it."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from joblib import cpu_count

from wsoldeploy.inference.engine import NetworkOutput, OnnxEngine
from wsoldeploy.inference.runtime import Session, create_session
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.utils.files import get_file_signature
from wsoldeploy.utils.parallel import is_worker_thread
from wsoldeploy.vision.types import Pixels

_MAX_THREAD_COUNT = 8  # the operators of one image are too small for more
_MAX_FILE_BYTES = 200_000_000  # the second session holds another copy of the weights
_CONTENTION_SECONDS = 1.0  # after two calls overlap, the caller is assumed to occupy the cores for this long


class CpuEngine(OnnxEngine):
    """One input per core has the highest throughput, and all cores per input the lowest latency.

    Both sessions compute the same values. The second is created on the second call, since it would slow down a
    program that makes only one.
    """

    def __init__(self, path: Path, spec: ModelSpec, model_name: str) -> None:
        super().__init__(create_session(path, batch_size=1), spec, model_name)
        self._thread_count, self._path = min(cpu_count(), _MAX_THREAD_COUNT), path
        self._file_signature = get_file_signature(path)
        self._can_use_all_cores = self._thread_count > 1 and path.stat().st_size <= _MAX_FILE_BYTES
        self._lock, self._has_run = threading.Lock(), False
        self._contention_time = -math.inf

    def run_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Iterator[NetworkOutput]:
        if len(inputs) != 1 or is_worker_thread() or not self._can_use_all_cores:
            return super().run_batch(inputs, class_index)
        if not self._lock.acquire(blocking=False):
            self._contention_time = time.monotonic()
            return super().run_batch(inputs, class_index)
        try:
            is_alone = self._has_run and time.monotonic() > self._contention_time + _CONTENTION_SECONDS
            session, self._has_run = self._parallel_session if is_alone else self.session, True
            return iter([self._check_arrays(partial(self._run_session, session, inputs[0], class_index))])
        finally:
            self._lock.release()

    @cached_property
    def _parallel_session(self) -> Session:
        if get_file_signature(self._path) != self._file_signature:  # deleted, or replaced by another model
            return self.session
        return create_session(self._path, thread_count=self._thread_count, batch_size=1)
