"""Finding and verifying a model file, and caching the graphs that are derived from it."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from pydantic import ValidationError

from wsoldeploy.inference.hub import DATA_SUFFIX, HUB_PREFIX, download_model
from wsoldeploy.inference.manifest import METADATA_KEY, Manifest, parse_manifest
from wsoldeploy.inference.runtime import get_max_weight_bits
from wsoldeploy.utils.cache import get_cache_directory, get_cached_file
from wsoldeploy.utils.constants import Precision, StrPath
from wsoldeploy.utils.errors import ModelError, format_validation_error
from wsoldeploy.utils.files import compute_sha256, get_resource_path, write_file

MAX_FILE_BYTES = 2**31  # protobuf's limit

_GRAPH_FIELD, _METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 7, 14, 1, 2  # field numbers in onnx.proto
_INT8_VERSION, _CUDA_VERSION = 3, 1  # part of the cache keys: increment when a rewrite in `graph/` changes


@dataclass(frozen=True)
class ModelFile:
    path: Path
    manifest: Manifest
    sha256: str  # of the whole file, whose manifest has the checksum of any external data

    @property
    def data_path(self) -> Path | None:
        """The external data file, if the model has one."""
        return self.path.with_name(data.filename) if (data := self.manifest.external_data) else None


def list_built_in_models() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in get_resource_path("models").glob("*.onnx")))


def load_model_file(model: StrPath) -> ModelFile:
    """Read and verify `model`: a built-in name, the path of an ONNX file, or `hf:owner/repo[@revision]`."""
    name, built_in_models = os.fspath(model), list_built_in_models()
    if name in built_in_models:
        return _read_model_file(built_in_models[name])
    if name.startswith(HUB_PREFIX):
        model_file = _read_model_file(download_model(name))
        if model_file.data_path:
            download_model(name, model_file.data_path.name)
    elif (path := Path(name).expanduser()).is_file():
        model_file = _read_model_file(path)
    else:
        raise ModelError(
            f"`model` '{name}' does not exist. Expected an .onnx file, hf:owner/repo, or one of "
            f"{', '.join(built_in_models)}."
        )
    _verify_external_data(model_file)
    return model_file


def get_float32_model_path(model: ModelFile) -> Path:
    if model.manifest.hub_weights or _has_data_in_other_directory(model):
        return _get_derived_model_path(model, "float", None)
    return model.path


def get_cuda_model_path(model: ModelFile, precision: Precision) -> Path:
    """Return a graph whose outputs hold only what an engine reads."""
    weight_bits = 16 if precision == "half" else None
    return _get_derived_model_path(model, f"cuda-{precision}-v{_CUDA_VERSION}", weight_bits, is_compact=True)


def get_int8_model_path(model: ModelFile) -> Path:
    weight_bits = get_max_weight_bits()
    return _get_derived_model_path(model, f"int{weight_bits}-v{_INT8_VERSION}", weight_bits)


@contextmanager
def convert_protobuf_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        raise ModelError(f"{path} is not a wsoldeploy model: it is not an ONNX file, or it is corrupt.") from error


def _read_model_file(path: Path) -> ModelFile:
    if path.stat().st_size >= MAX_FILE_BYTES:
        raise ModelError(f"{path} is not a wsoldeploy model: an ONNX file is smaller than 2 GB.")
    content = path.read_bytes()
    with ThreadPoolExecutor(1) as executor, convert_protobuf_errors(path):
        file_hash = executor.submit(hashlib.sha256, content)  # concurrently with the graph's hash
        fields = _parse_fields(content)
        manifest = _read_manifest(fields, path)
        if manifest.graph_sha256:
            graph = b"".join(_get_field_values(fields, _GRAPH_FIELD))
            if hashlib.sha256(graph).hexdigest() != manifest.graph_sha256:
                raise ModelError(
                    f"{path} is corrupt or was modified: its graph does not match the SHA-256 checksum in its "
                    "manifest. Copy or export it again."
                )
    return ModelFile(path, manifest, file_hash.result().hexdigest())


def _verify_external_data(model: ModelFile) -> None:
    data, path = model.manifest.external_data, model.data_path
    if not (data and path):
        return
    if not path.is_file():
        raise ModelError(
            f"{model.path} stores its weights in the external data file {path}, which is missing. "
            "Copy both files into one directory, and keep the data file's name."
        )
    if compute_sha256(path) != data.sha256:
        raise ModelError(
            f"{path} is corrupt or belongs to another model: it does not match the SHA-256 checksum in the manifest "
            f"of {model.path}. Copy or export both files again."
        )


def _has_data_in_other_directory(model: ModelFile) -> bool:
    """ONNX Runtime follows a symbolic link to external data only into the directory of the model or of its target."""
    directories = (model.path.parent.resolve(), model.path.resolve().parent)
    return model.data_path is not None and model.data_path.resolve().parent not in directories


def _read_manifest(model_fields: UnknownFieldSet, path: Path) -> Manifest:
    for entry in map(_parse_fields, _get_field_values(model_fields, _METADATA_FIELD)):
        if _get_field_values(entry, _KEY_FIELD) == [METADATA_KEY.encode()]:
            try:
                return parse_manifest(b"".join(_get_field_values(entry, _VALUE_FIELD)), str(path))
            except ValidationError as error:
                raise ModelError(f"{path} is corrupt: invalid manifest ({format_validation_error(error)}).") from error
    raise ModelError(f"{path} is not a wsoldeploy model: it has no '{METADATA_KEY}' metadata entry.")


def _parse_fields(message: bytes) -> UnknownFieldSet:
    """Parse without ONNX's schema, since importing `onnx` would nearly double the time of a run on one image."""
    return UnknownFieldSet(Empty.FromString(message))


def _get_field_values(fields: UnknownFieldSet, field_number: int) -> list[bytes]:
    return [field.data for field in fields if field.field_number == field_number and isinstance(field.data, bytes)]


def _get_derived_model_path(
    model: ModelFile, variant: str, weight_bits: int | None, *, is_compact: bool = False
) -> Path:
    name = f"models/{model.sha256[:16]}-{variant}.onnx"
    path = get_cache_directory() / name
    # These two exist only for a derived graph that is over the size limit too.
    data_path, checksum_path = (path.with_name(path.name + suffix) for suffix in (DATA_SUFFIX, ".sha256"))

    def serialize_variant() -> bytes:
        from wsoldeploy.inference.graph.serialization import serialize_standalone_model  # imports onnx

        derived_model = serialize_standalone_model(model, weight_bits, is_compact=is_compact).link_data_file(path.name)
        derived_model.write_data_file(path.parent)
        if data := derived_model.manifest.external_data:
            write_file(checksum_path, data.sha256.encode())
        return derived_model.content

    if checksum_path.is_file() and not (
        data_path.is_file() and compute_sha256(data_path).encode() == checksum_path.read_bytes()
    ):
        path.unlink(missing_ok=True)  # so that both files are written again
    return get_cached_file(name, serialize_variant)
