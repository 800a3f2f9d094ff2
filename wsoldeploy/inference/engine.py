"""The interface between predictors and a network, and its implementation on an ONNX Runtime session."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.inference.runtime import Session
from wsoldeploy.inference.spec import OUTPUT_NAMES, ModelSpec
from wsoldeploy.utils.errors import ModelError, format_exception, is_allocation_failure
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.pipelines import Steps, run_steps
from wsoldeploy.vision.types import FloatArray, Mask, Pixels

NamedArrays = Mapping[str, NDArray[Any]]


class MapOutput(NamedTuple):
    """A map model's output for one input."""

    scores: FloatArray  # per class
    class_index: int  # of `score_map`
    score_map: FloatArray
    is_present: bool = True  # False if the graph suppresses the mask because the class score is too low


class MultiLabelOutput(NamedTuple):
    """A multi-label model's output for one input."""

    scores: FloatArray  # per class
    class_indices: NDArray[np.int64]  # per map
    maps: FloatArray
    is_present: Mask  # per map


class DetectorOutput(NamedTuple):
    """A detector's output for one input."""

    scores: FloatArray  # per class
    detections: FloatArray  # see `vision.regions` for the columns


NetworkOutput = MapOutput | MultiLabelOutput | DetectorOutput


class Engine(Protocol):
    def run_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Iterator[NetworkOutput]:
        """Yield the output for each of `inputs`, in order. None for `class_index` selects the top-1 class."""


class OnnxEngine:
    """Runs each input in its own session call, so that no dynamic int8 scale depends on another input."""

    extra_thread_count = 0

    def __init__(self, session: Session, spec: ModelSpec, model_name: str) -> None:
        self.session, self._spec, self._model_name = session, spec, model_name

    def run_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Iterator[NetworkOutput]:
        def run_input(index: int) -> NetworkOutput:
            pixels = inputs[index]  # indexing may read a window, so it is parallel too
            return self._check_arrays(partial(self._run_session, self.session, pixels, class_index))

        return self.map_in_order(run_input, range(len(inputs))) if len(inputs) != 1 else map(run_input, [0])

    def map_in_order[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """Map a `function` that calls `run_batch`, with enough threads to keep the device busy."""
        return map_in_order(function, items, self.extra_thread_count)

    def start_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Steps[Iterator[NetworkOutput]]:
        """Like `run_batch`, but the caller is suspended while a device computes. The CPU computes in its thread."""
        yield from ()
        return self.run_batch(inputs, class_index)

    def map_steps[Item, Output](
        self, function: Callable[[Item], Steps[Output]], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Like `map_in_order`, for a `function` that calls `start_batch`. It needs no extra threads."""
        return map_in_order(lambda item: run_steps(function(item)), items)

    def _run_session(self, session: Session, pixels: Pixels, class_index: int | None) -> NamedArrays:
        names = OUTPUT_NAMES[self._spec.kind]
        arrays = session.run(names, create_feeds(pixels[None], class_index))
        return {name: array[0] for name, array in zip(names, arrays, strict=True)}

    def _check_arrays(self, get_arrays: Callable[[], NamedArrays]) -> NetworkOutput:
        prefix = f"Invalid model {self._model_name}"
        try:
            arrays = get_arrays()
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            if is_allocation_failure(error):
                raise
            raise ModelError(f"{prefix}: inference failed ({format_exception(error)}).") from error
        scores, label_count = arrays["scores"], len(self._spec.labels)
        if len(scores) != label_count:
            raise ModelError(
                f"{prefix}: output 'scores' has {len(scores)} classes, but the manifest lists {label_count}."
            )
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not np.isfinite(array.sum()):
                raise ModelError(f"{prefix}: output '{name}' contains NaN or infinity.")
        if self._spec.kind == "detector":
            return DetectorOutput(scores, arrays["detections"])
        if self._spec.task.is_multi_label:
            return MultiLabelOutput(scores, arrays["map_classes"], arrays["maps"], arrays["masks"].any(axis=(1, 2)))
        # The copy frees the maps of the other classes.
        return MapOutput(
            scores, int(arrays["map_classes"][0]), arrays["maps"][0].copy(), bool(arrays["masks"][0].any())
        )


def create_feeds(batch: NDArray[np.uint8], class_index: int | None) -> NamedArrays:
    """At a threshold of 0, a mask is empty only if the graph suppresses it."""
    class_feed = {} if class_index is None else {"class_index": np.array(class_index, np.int64)}
    return {"images": batch, "threshold": np.array(0, np.float32), **class_feed}
