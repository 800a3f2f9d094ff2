"""`checkpoint.pt`: the trained weights of the selected epoch, and the validation samples that `export` needs.

Every stored key is spelled out here. Format 2 marks what release 0.1.0 would misread: a transformer backbone with
optional normalization layers, the key `intensity_range`, or a method or option that it lacks.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.multi_label import ClassBoxTarget
from wsoldeploy.evaluation.threshold import BoxTarget, EpochMetrics, MaskTarget
from wsoldeploy.inference.manifest import CorrectionsEntry
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.training.export.model import ModelMetadata
from wsoldeploy.training.methods.base import Method
from wsoldeploy.training.methods.registry import load_method_class
from wsoldeploy.training.state_dicts import get_stored_state, load_stored_state, serialize_with_torch
from wsoldeploy.training.validation import ValidationSample
from wsoldeploy.utils.errors import InputError, ModelError, UsageError, format_exception
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.vision.bit_depth import IntensityRange

CHECKPOINT_FILE = "checkpoint.pt"

_VERSION_KEY, _MAX_VERSION = "wsoldeploy_checkpoint", 2
_FORMAT_2_METHODS, _FORMAT_2_OPTIONS = (
    {"anomaly", "multi-label", "tumor"},
    {"anomaly", "is_shallow", "separates_instances"},
)


@dataclass(frozen=True)
class Checkpoint:
    network: Method[Any]
    metadata: ModelMetadata
    validation_samples: list[ValidationSample]

    def serialize(self) -> bytes:
        """Store only plain values and tensors, which load without executing code."""
        network, metadata = self.network, self.metadata
        optional_metadata = {
            "negative_class": metadata.negative_class,
            "has_synthetic_positives": metadata.has_synthetic_positives,
            "corrections": metadata.corrections and metadata.corrections.model_dump(),
        }
        options = network.options.model_dump()
        is_new = network.method_name in _FORMAT_2_METHODS or not _FORMAT_2_OPTIONS.isdisjoint(options)
        contents = {
            _VERSION_KEY: 2 if is_new or _find_optional_norms(network) or network.intensity_range else 1,
            "method": network.method_name,
            "classes": network.classes,
            "options": options,
            "weights": get_stored_state(network.get_trainable_module()),
            "about": {
                "name": metadata.name,
                "description": metadata.description,
                "licence": metadata.license,
                "threshold_source": metadata.threshold_source,
                "history": [tuple(metrics) for metrics in metadata.history],
                **{key: value for key, value in optional_metadata.items() if value},
            },
            "held_out": list(map(_serialize_sample, self.validation_samples)),
        }
        if network.intensity_range:
            contents["intensity_range"] = tuple(network.intensity_range)
        if network.merges_tokens:  # release 0.1.0 ignores it, and exports a valid but slower model
            contents["merges_tokens"] = True
        return serialize_with_torch(contents)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        try:
            contents = torch.load(path, map_location="cpu", weights_only=True)
            version = int(contents[_VERSION_KEY])
        except Exception as error:  # pickle, zipfile and torch have separate exception types
            raise ModelError(
                f"{path} is not a checkpoint of wsoldeploy train. For a timm classifier, pass its architecture as "
                "the source and this file as `weights`."
            ) from error
        if version > _MAX_VERSION:
            raise ModelError(f"{path} has checkpoint format {version}, so it needs a newer wsoldeploy.")
        try:
            method_class = load_method_class(contents["method"])
            network = method_class(contents["classes"], method_class.options_class.model_validate(contents["options"]))
            load_stored_state(network.get_trainable_module(), contents["weights"])
            if "intensity_range" in contents:
                network.intensity_range = IntensityRange(*contents["intensity_range"])
            network.set_token_merging(contents.get("merges_tokens", False))
            about = contents["about"]
            history = [EpochMetrics(*metrics) for metrics in about["history"]]
            metadata = ModelMetadata(
                about["name"],
                about["description"],
                about["licence"],
                about["threshold_source"],
                history,
                about.get("negative_class"),
                about.get("has_synthetic_positives", False),
                CorrectionsEntry.model_validate(about["corrections"]) if "corrections" in about else None,
            )
            validation_samples = [_deserialize_sample(entry, network.intensity_range) for entry in contents["held_out"]]
        except UsageError:
            raise
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(f"{path} is a corrupt checkpoint ({format_exception(error, 200)}).") from error
        for parent, name in _find_optional_norms(network) if version == 1 else ():
            setattr(parent, name, nn.Identity())  # the weights were trained without this layer
        return cls(network, metadata, validation_samples)

    def verify_images(self) -> None:
        for sample, _ in self.validation_samples:
            if not sample.path.is_file() or compute_sha256(sample.path) != sample.sha256:
                raise InputError(
                    f"The checkpoint's validation image {sample.path} is missing or changed: "
                    "pass a dataset as `calibrate`."
                )


def _serialize_sample(validation_sample: ValidationSample) -> dict[str, Any]:
    sample, target = validation_sample
    return {
        "id": sample.id,
        "path": str(sample.path.absolute()),
        "label": sample.labels if isinstance(target, ClassBoxTarget) else sample.label,
        "group": None,  # a patient ID is not stored
        "size": sample.size,
        "sha256": sample.sha256,
        "fold": sample.fold,
        "target": torch.tensor(target.soft_mask) if isinstance(target, MaskTarget) else target[0],
    }


def _deserialize_sample(entry: dict[str, Any], intensity_range: IntensityRange | None) -> ValidationSample:
    labels, target = (entry["label"],) if isinstance(entry["label"], str) else entry["label"], entry["target"]
    sample = VerifiedSample(
        entry["id"],
        Path(entry["path"]),
        labels,
        size=entry["size"],
        sha256=entry["sha256"],
        fold=entry["fold"],
        intensity_range=intensity_range,
    )
    if isinstance(target, dict):
        return ValidationSample(sample, ClassBoxTarget(target))
    return ValidationSample(sample, BoxTarget(target) if isinstance(target, tuple) else MaskTarget(target.numpy()))


def _find_optional_norms(network: nn.Module) -> list[tuple[nn.Module, str]]:
    """Return the parent and the attribute name of each normalization layer that format 1 skips."""
    slots: list[tuple[Any, str]] = []
    for module in network.modules():
        if isinstance(module, FrozenViT):
            slots.append((module.vit, "norm_pre"))
        elif isinstance(module, VisionTransformer):
            slots += [(block.attn, name) for block in module.blocks for name in ("q_norm", "k_norm", "norm")]
    return [(parent, name) for parent, name in slots if not isinstance(getattr(parent, name), nn.Identity)]
