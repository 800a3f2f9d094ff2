"""A network's weights in the checkpoint of another training framework. No code in the file is executed."""

import logging
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from wsoldeploy.nn.pretrained import wrap_load_errors
from wsoldeploy.utils.errors import InputError, format_truncated_list

logger = logging.getLogger(__name__)

StateDict = dict[str, Tensor]

# The types of hyperparameters and metrics. They are replaced with placeholders, and never imported.
_METADATA_TYPE_PATTERN = re.compile(
    r"(argparse|collections|datetime|easydict|fsspec|lightning|lightning_fabric|ml_collections|munch|numpy|omegaconf"
    r"|pathlib|pytorch_lightning|typing|yacs)\..+|types\.SimpleNamespace|torch\.torch_version\.TorchVersion"
    r"|builtins\.(bool|dict|float|frozenset|int|list|range|slice|str|tuple)"
)
_MAPPING_TYPE_PATTERN = re.compile(r"(?i)(dict|cfgnode|munch)$")
# Inserted at any depth by DataParallel, torch.compile, FSDP and activation checkpointing.
_WRAPPER_NAMES = frozenset(["module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"])
_EMA_PATTERN = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])", re.IGNORECASE)
_OPTIONAL_KEY_SUFFIX = "num_batches_tracked"  # absent in old files, and unused in inference


class _Placeholder:
    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def _create_mapping(*arguments: object) -> OrderedDict[Any, Any]:
    return OrderedDict()


class _MappingPlaceholder:
    """The restricted unpickler sets items only on plain dictionaries."""

    __new__ = staticmethod(_create_mapping)  # type: ignore[assignment]


def read_checkpoint_tensors(path: Path) -> StateDict:
    """Return all tensors in the nested dictionaries of the file, by their dotted path without wrapper names."""
    with wrap_load_errors(str(path), "expected a safetensors file, or a state dict from torch.save", InputError):
        contents = _load_contents(path)
        tensors: StateDict = {}
        for key, tensor in _iterate_tensors(contents):
            if tensors.setdefault(key, tensor) is not tensor and not torch.equal(tensors[key], tensor):
                raise InputError(f"{path} has two different tensors for {key!r}: save one network's state_dict().")
    return tensors


def select_state_dict(tensors: StateDict, expected_keys: Collection[str], head_name: str) -> StateDict:
    """Return the one network in `tensors` that has all `expected_keys`, under any prefix.

    Raises:
        ValueError: No prefix has all keys, or several have them with different values.
    """
    stored_keys = {_strip_wrappers(key): key for key in expected_keys}
    required_keys = [key for key in stored_keys if not key.endswith(_OPTIONAL_KEY_SUFFIX)]
    prefixes = [key.removesuffix(required_keys[0]) for key in tensors if f".{key}".endswith(f".{required_keys[0]}")]
    candidates = {prefix: _extract_prefix(tensors, prefix, head_name) for prefix in prefixes or [""]}
    missing_keys = {prefix: [key for key in required_keys if key not in state] for prefix, state in candidates.items()}
    if all(missing_keys.values()):
        prefix = min(missing_keys, key=lambda prefix: len(missing_keys[prefix]))
        other_keys = [key for key in tensors if key.removeprefix(prefix) not in stored_keys]
        surplus = f", and has {format_truncated_list(other_keys, 2)} instead" if other_keys else ""
        raise ValueError(f"it lacks {format_truncated_list(missing_keys[prefix], 2)}{surplus}")
    prefix = _select_prefix({key: state for key, state in candidates.items() if not missing_keys[key]}, required_keys)
    if len(candidates) > 1:
        logger.info("The checkpoint has several networks. Using the weights under %r.", prefix.rstrip("."))

    # An extra key inside a known module means another architecture, so it is kept for `load_state_dict` to reject.
    module_names = {key.partition(".")[0] for key in stored_keys}
    state = {stored_keys.get(key, key): tensor for key, tensor in candidates[prefix].items()}
    foreign_keys = [key for key in state if key.partition(".")[0] not in module_names]
    other_prefixes = tuple(other for other in candidates if len(other) > len(prefix))
    if names := [
        key for key in foreign_keys if key.endswith(".weight") and not (prefix + key).startswith(other_prefixes)
    ]:
        logger.warning(
            "These weights are not part of the architecture, and are ignored: %s", format_truncated_list(names)
        )
    return {key: state[key] for key in state.keys() - foreign_keys}


def _load_contents(path: Path) -> object:
    with path.open("rb") as file:
        header = file.read(9)
    if header[8:] == b"{":  # the JSON header of safetensors, after its length
        return load_file(path)
    if header.startswith(b"\x80"):
        raise InputError(
            f"{path} is a plain pickle, as PyTorch wrote before 1.6, and loading it could execute code. "
            "If you trust it, load it yourself, and save its state dict again with torch.save."
        )
    type_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if code_names := sorted(name for name in type_names if not _METADATA_TYPE_PATTERN.fullmatch(name)):
        raise InputError(
            f"{path} contains Python objects, and loading them could execute code: "
            f"{format_truncated_list(code_names, 3)}. Save only the weights, with torch.save(model.state_dict(), path)."
        )
    placeholders: list[Any] = [
        (_MappingPlaceholder if _MAPPING_TYPE_PATTERN.search(name) else _Placeholder, name) for name in type_names
    ]
    with torch.serialization.safe_globals(placeholders):
        return torch.load(path, map_location="cpu", weights_only=True)


def _iterate_tensors(value: object, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield _strip_wrappers(path.removeprefix(".")), value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iterate_tensors(item, f"{path}.{key}")


def _strip_wrappers(key: str) -> str:
    return ".".join(name for name in key.split(".") if name not in _WRAPPER_NAMES)


def _extract_prefix(tensors: StateDict, prefix: str, head_name: str) -> StateDict:
    """A head that was replaced with `Sequential(Dropout(), Linear())` gets the keys of a plain linear layer."""
    state = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    head_keys = sorted(key for key in state if key.startswith(f"{head_name}."))
    if re.fullmatch(rf"({re.escape(head_name)}\.\d+)\.bias \1\.weight", " ".join(head_keys)):
        state[f"{head_name}.bias"], state[f"{head_name}.weight"] = map(state.pop, head_keys)
    return state


def _select_prefix(candidates: Mapping[str, StateDict], keys: Collection[str]) -> str:
    """Prefer averaged weights, as timm does."""
    first_prefix, *other_prefixes = [prefix for prefix in candidates if _EMA_PATTERN.search(prefix)] or candidates
    if all(
        torch.equal(candidates[first_prefix][key], candidates[other][key]) for other in other_prefixes for key in keys
    ):
        return first_prefix
    names = format_truncated_list([prefix.rstrip(".") for prefix in (first_prefix, *other_prefixes)])
    raise ValueError(f"it has several such networks, under {names}: save the state_dict() of one")
