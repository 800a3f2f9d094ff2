"""The engine for a GPU: workers queue their inputs, and two device threads run them in pinned batches."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from wsoldeploy.inference.cuda.driver import create_pinned_array
from wsoldeploy.inference.engine import NamedArrays, NetworkOutput, OnnxEngine, create_feeds
from wsoldeploy.inference.runtime import Session, import_onnxruntime
from wsoldeploy.inference.spec import OUTPUT_NAMES, ModelSpec
from wsoldeploy.utils.parallel import map_in_order, submit_ahead
from wsoldeploy.utils.pipelines import Batcher, Steps, map_steps_in_order
from wsoldeploy.vision.types import Pixels

BATCH_SIZE = 16

_DEVICE_THREAD_COUNT = 2  # one fills or empties its buffers while the other's batch runs
_MAX_QUEUED_COUNT = 2 * _DEVICE_THREAD_COUNT * BATCH_SIZE


class BatchingEngine(OnnxEngine):
    """Every batch has `BATCH_SIZE` rows, so that the same kernels run and a result does not depend on the load.

    Rows are unused only while the GPU is faster than the workers, so they cost no throughput.
    """

    extra_thread_count = _DEVICE_THREAD_COUNT * BATCH_SIZE

    def __init__(self, session: Session, spec: ModelSpec, model_name: str) -> None:
        super().__init__(session, spec, model_name)
        self._batcher = Batcher(_BatchRunner(session, spec).run_inputs, BATCH_SIZE, _DEVICE_THREAD_COUNT)

    def run_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Iterator[NetworkOutput]:
        all_pixels = map_in_order(inputs.__getitem__, range(len(inputs))) if len(inputs) != 1 else [inputs[0]]
        futures = submit_ahead(partial(self._batcher.submit, class_index), all_pixels, _MAX_QUEUED_COUNT)
        return (self._check_arrays(future.result) for future in futures)

    def start_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Steps[Iterator[NetworkOutput]]:
        if len(inputs) > BATCH_SIZE:  # they fill batches on their own, and may not fit in memory together
            return self.run_batch(inputs, class_index)
        futures = [self._batcher.submit(class_index, pixels) for pixels in inputs]
        yield from futures[-1:]
        return (self._check_arrays(future.result) for future in futures)

    def map_steps[Item, Output](
        self, function: Callable[[Item], Steps[Output]], items: Iterable[Item]
    ) -> Iterator[Output]:
        return map_steps_in_order(function, items, _MAX_QUEUED_COUNT)


class _BatchRunner(threading.local):
    """Each thread has its own buffers."""

    def __init__(self, session: Session, spec: ModelSpec) -> None:
        self._session, self._spec = session, spec
        self._buffers: NamedArrays = {}

    def run_inputs(self, class_index: int | None, inputs: list[Pixels]) -> list[NamedArrays]:
        self._buffers = self._buffers or self._create_buffers()
        output_names, batch = OUTPUT_NAMES[self._spec.kind], self._buffers["images"]
        np.stack(inputs, out=batch[: len(inputs)])
        binding, wrap_array = self._session.io_binding(), import_onnxruntime().OrtValue.ortvalue_from_numpy
        feeds = create_feeds(batch, class_index)  # bound by reference, so they must stay alive
        for name, array in feeds.items():
            binding.bind_ortvalue_input(name, wrap_array(array))  # `bind_cpu_input` rejects an input with a default
        for name in output_names:
            binding.bind_ortvalue_output(name, wrap_array(self._buffers[name]))
        self._session.run_with_iobinding(binding)
        return [{name: self._buffers[name][index].copy() for name in output_names} for index in range(len(inputs))]

    def _create_buffers(self) -> NamedArrays:
        """One ordinary run reveals the shapes of the outputs."""
        names = OUTPUT_NAMES[self._spec.kind]
        batch = np.zeros((BATCH_SIZE, self._spec.input_size, self._spec.input_size, 3), np.uint8)
        arrays = {"images": batch, **dict(zip(names, self._session.run(names, create_feeds(batch, None)), strict=True))}
        return {name: create_pinned_array(array.shape, array.dtype) for name, array in arrays.items()}
