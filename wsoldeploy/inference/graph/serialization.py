"""Serializing a model with its manifest, with or without the weights that the Hub holds."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from safetensors import safe_open

from wsoldeploy.inference.graph.compact_outputs import compact_outputs
from wsoldeploy.inference.graph.external_data import (
    Weights,
    copy_without_weights,
    get_weights,
    iterate_data_chunks,
    link_external_data,
    read_external_data,
    requires_external_data,
    write_external_data,
)
from wsoldeploy.inference.graph.float16 import convert_to_float16
from wsoldeploy.inference.graph.quantization import quantize_model
from wsoldeploy.inference.hub import DATA_SUFFIX, MODEL_FILENAME, download_file, fetch_backbone_weights
from wsoldeploy.inference.manifest import METADATA_KEY, ExternalData, HubTensor, HubWeights, Manifest
from wsoldeploy.inference.model_file import ModelFile, convert_protobuf_errors
from wsoldeploy.utils.files import compute_sha256

_WEIGHTS_FILENAME = "model.safetensors"


class SerializedModel(NamedTuple):
    content: bytes
    manifest: Manifest  # as stored in `content`
    external_weights: Weights = MappingProxyType({})  # the content of the file that `manifest.external_data` names

    def link_data_file(self, model_filename: str) -> SerializedModel:
        """Return the model with its external data file, if it has one, named after `model_filename`."""
        if not (data := self.manifest.external_data):
            return self
        model = onnx.load_from_string(self.content)
        return _serialize_external_model(model, self.manifest, self.external_weights, model_filename, data.sha256)

    def write_data_file(self, directory: Path) -> None:
        """Write the external data file, if there is one. Call this first, so that no model file lacks its weights."""
        if data := self.manifest.external_data:
            write_external_data(directory / data.filename, self.external_weights)


def serialize_model(
    model: onnx.ModelProto, manifest: Manifest, hub_repositories: Sequence[str] = ()
) -> SerializedModel:
    """Store `manifest` and the graph's checksum in `model`. The tensors that `hub_repositories` hold are removed.

    A graph over protobuf's size limit refers to the external data file of `MODEL_FILENAME`.
    """
    entries = [_strip_hub_weights(model, repository) for repository in hub_repositories]
    manifest = manifest.model_copy(
        update={"hub_weights": next(iter(entries), None), "other_hub_weights": entries[1:], "external_data": None}
    )
    if not requires_external_data(model):
        return _serialize_with_manifest(model, manifest)
    weights, data_hash = get_weights(model), hashlib.sha256()
    for chunk in iterate_data_chunks(weights):
        data_hash.update(chunk)
    return _serialize_external_model(
        copy_without_weights(model), manifest, weights, MODEL_FILENAME, data_hash.hexdigest()
    )


def load_graph(model_file: ModelFile) -> onnx.ModelProto:
    """Return the model with all of its weights, including those in external data and on the Hub."""
    with convert_protobuf_errors(model_file.path):
        model = onnx.load_from_string(model_file.path.read_bytes())
    if model_file.data_path:
        read_external_data(model_file.data_path, model.graph.initializer)
    for hub_weights in filter(None, [model_file.manifest.hub_weights, *model_file.manifest.other_hub_weights]):
        _restore_hub_weights(model, hub_weights)
    return model


def serialize_standalone_model(
    model_file: ModelFile, weight_bits: int | None = None, *, is_compact: bool = False
) -> SerializedModel:
    """Include all weights: in float32, in float16 if `weight_bits` is 16, or in int8 if it is lower."""
    model = load_graph(model_file)
    if weight_bits == 16:
        convert_to_float16(model)
    elif weight_bits:
        quantize_model(model, weight_bits)
    if is_compact:
        compact_outputs(model, model_file.manifest.spec)
    return serialize_model(model, model_file.manifest)


def _serialize_with_manifest(model: onnx.ModelProto, manifest: Manifest) -> SerializedModel:
    graph_sha256 = hashlib.sha256(model.graph.SerializeToString()).hexdigest()
    format_version = max(manifest.format_version, manifest.required_format_version)
    manifest = manifest.model_copy(update={"format_version": format_version, "graph_sha256": graph_sha256})
    onnx.helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    return SerializedModel(model.SerializeToString(), manifest)


def _serialize_external_model(
    model: onnx.ModelProto, manifest: Manifest, weights: Weights, model_filename: str, data_sha256: str
) -> SerializedModel:
    """`model` has no data for `weights`."""
    data = ExternalData(filename=model_filename + DATA_SUFFIX, sha256=data_sha256)
    link_external_data(model, weights, data.filename)
    serialized_model = _serialize_with_manifest(model, manifest.model_copy(update={"external_data": data}))
    return serialized_model._replace(external_weights=weights)


def _strip_hub_weights(model: onnx.ModelProto, repository: str) -> HubWeights:
    """Clear each initializer that equals a tensor of `repository` or its transpose, and return their origins."""
    path = download_file(repository, _WEIGHTS_FILENAME, "Check the network and the backbone's name.")
    hub_tensors_by_hash, stripped_tensors = {}, {}
    with safe_open(path, "numpy") as weights_file:
        for key in weights_file.keys():  # noqa: SIM118 - not a dict
            array = weights_file.get_tensor(key)
            hub_tensors_by_hash[_hash_array(array.T)] = HubTensor(key=key, transposed=True)
            hub_tensors_by_hash[_hash_array(array)] = HubTensor(key=key, transposed=False)
    for initializer in model.graph.initializer:
        is_stored = initializer.HasField("raw_data")  # another repository may hold it already
        if is_stored and (hub_tensor := hub_tensors_by_hash.get(_hash_array(numpy_helper.to_array(initializer)))):
            stripped_tensors[initializer.name] = hub_tensor
            initializer.ClearField("raw_data")
    return HubWeights(
        repository=repository,
        filename=_WEIGHTS_FILENAME,
        sha256=compute_sha256(path),
        revision=path.parent.name,  # the Hub cache names a snapshot directory after its commit
        tensors=stripped_tensors,
    )


def _restore_hub_weights(model: onnx.ModelProto, hub_weights: HubWeights) -> None:
    with safe_open(fetch_backbone_weights(hub_weights), "numpy") as weights_file:
        for initializer in model.graph.initializer:
            if hub_tensor := hub_weights.tensors.get(initializer.name):
                array = weights_file.get_tensor(hub_tensor.key)
                initializer.raw_data = (array.T if hub_tensor.transposed else array).tobytes()


def _hash_array(array: NDArray[Any]) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()
