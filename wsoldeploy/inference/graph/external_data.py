"""Graphs over protobuf's size limit, whose weights are stored in an ONNX external data file.

The limit applies only to serialization, so a model in memory always contains its weights. They are written and read
one tensor at a time, which avoids a second copy of several gigabytes.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import Message
from onnx import TensorProto, helper

from wsoldeploy.inference.model_file import MAX_FILE_BYTES
from wsoldeploy.inference.runtime import Session, create_session
from wsoldeploy.utils.cache import get_cache_directory
from wsoldeploy.utils.files import TEMPORARY_FILE_PATTERN, write_atomically

Weights = Mapping[str, TensorProto]  # by initializer name, in graph order

_MAX_EMBEDDED_BYTES = MAX_FILE_BYTES - 2**20  # the remainder is reserved for the manifest
_MIN_EXTERNAL_BYTES = 1024  # shape inference needs the values of small tensors
_ALIGNMENT = 4096  # ONNX recommends offsets that are multiples of the page size, for mmap


def get_weights(model: onnx.ModelProto) -> Weights:
    """Return the initializers that are large enough for external storage. They are references into `model`."""
    return {
        tensor.name: tensor
        for tensor in model.graph.initializer
        if tensor.HasField("raw_data") and _count_bytes(tensor) >= _MIN_EXTERNAL_BYTES
    }


def copy_without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy in which the tensors of `get_weights` have a name, a type and a shape, but no data."""
    copy, weights = onnx.ModelProto(), get_weights(model)
    _copy_fields(model, copy, "graph")
    _copy_fields(model.graph, copy.graph, "initializer")
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            copy.graph.initializer.add(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        else:
            copy.graph.initializer.append(tensor)
    return copy


def requires_external_data(model: onnx.ModelProto) -> bool:
    """`model.ByteSize()` cannot decide this, since it serializes the model."""
    weight_bytes = sum(map(_count_bytes, get_weights(model).values()))
    return bool(weight_bytes + copy_without_weights(model).ByteSize() > _MAX_EMBEDDED_BYTES)


def link_external_data(model: onnx.ModelProto, weights: Weights, filename: str) -> None:
    """Point the initializers of `model` that `weights` names to the output of `iterate_data_chunks` in `filename`."""
    initializers, offset = {tensor.name: tensor for tensor in model.graph.initializer}, 0
    for name in weights:
        tensor, length = initializers[name], _count_bytes(weights[name])
        tensor.data_location = TensorProto.EXTERNAL
        del tensor.external_data[:]
        for key, value in {"location": filename, "offset": offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += length + _count_padding_bytes(tensor)


def iterate_data_chunks(weights: Weights) -> Iterator[bytes]:
    for tensor in weights.values():
        yield tensor.raw_data
        yield bytes(_count_padding_bytes(tensor))


def write_external_data(path: Path, weights: Weights) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(iterate_data_chunks(weights))


def read_external_data(path: Path, initializers: Iterable[TensorProto]) -> None:
    """Load the external `initializers` from `path`. ONNX's own loader rejects the symbolic links of the Hub cache."""
    with path.open("rb") as file:
        for tensor in initializers:
            if tensor.data_location == TensorProto.EXTERNAL:
                file.seek(next((int(entry.value) for entry in tensor.external_data if entry.key == "offset"), 0))
                tensor.raw_data = file.read(_count_bytes(tensor))
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")


def create_graph_session(model: onnx.ModelProto, thread_count: int = 1) -> Session:
    """Create a CPU session for a model of any size."""
    if not requires_external_data(model):
        return create_session(model.SerializeToString(), thread_count=thread_count)
    linked_model, weights = copy_without_weights(model), get_weights(model)
    parent = get_cache_directory()  # the system's temporary directory may be in memory
    parent.mkdir(parents=True, exist_ok=True)
    prefix = TEMPORARY_FILE_PATTERN.removesuffix("*")
    # A session's memory map outlives the file's name. Windows cannot delete a mapped file.
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as directory:
        model_path, data_path = Path(directory, "graph"), Path(directory, "weights")
        link_external_data(linked_model, weights, data_path.name)
        write_external_data(data_path, weights)
        model_path.write_bytes(linked_model.SerializeToString())
        return create_session(model_path, thread_count=thread_count)


def _copy_fields(source: Message, target: Message, excluded_name: str) -> None:
    for field, value in source.ListFields():
        if field.name == excluded_name:
            continue
        if field.is_repeated:
            getattr(target, field.name).extend(value)
        else:
            setattr(target, field.name, value)


def _count_bytes(tensor: TensorProto) -> int:
    """Reading `raw_data` would copy it."""
    return int(math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


def _count_padding_bytes(tensor: TensorProto) -> int:
    return -_count_bytes(tensor) % _ALIGNMENT
