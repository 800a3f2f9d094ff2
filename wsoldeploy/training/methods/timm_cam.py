"""A trained timm classifier as a localizer, through its class activation map (Zhou et al., CVPR 2016)."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from torch import Tensor

from wsoldeploy.nn.external_weights import read_checkpoint_tensors, select_state_dict
from wsoldeploy.nn.pretrained import InputNormalizer, load_timm_model, wrap_load_errors
from wsoldeploy.training.methods.network import LocalizationNetwork, MapBatch, gather_class_maps, normalize_min_max
from wsoldeploy.utils.errors import InputError, format_exception, format_truncated_list


class ClassifierBackbone(InputNormalizer):
    """Computes the classifier's last feature map, channels first."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier
        self._is_channels_last = getattr(classifier, "output_fmt", None) == "NHWC"
        self.register_statistics(classifier.pretrained_cfg)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.classifier.forward_features(self.normalize_images(images))
        return features.permute(0, 3, 1, 2) if self._is_channels_last else features

    def compute_logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.classifier.forward_head(
            features.permute(0, 2, 3, 1) if self._is_channels_last else features
        )
        return logits


class TimmCam(LocalizationNetwork):
    """Applies the classifier's head at each position instead of to their mean. For a linear head, that is CAM."""

    method_name = "cam"
    map_scale = "min-max"
    backbone: ClassifierBackbone

    def __init__(self, classifier: Any, name: str, classes: Sequence[str]) -> None:
        super().__init__(classes)
        self.attach_backbone(ClassifierBackbone(classifier), name, classifier.pretrained_cfg["input_size"][-1])
        self.eval().requires_grad_(False)

    @property
    def pretrained_config(self) -> Any:
        return self.backbone.classifier.pretrained_cfg

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        scores = self.backbone.compute_logits(features).softmax(dim=1)
        class_indices = self.select_map_classes(scores, class_index)
        channel_count, row_count, column_count = features.shape[1:]
        logits = self.backbone.compute_logits(features.permute(0, 2, 3, 1).reshape(-1, channel_count, 1, 1))
        maps = logits.reshape(-1, row_count, column_count, len(self.classes)).permute(0, 3, 1, 2)
        return MapBatch(
            scores, class_indices, normalize_min_max(self.upsample_maps(gather_class_maps(maps, class_indices)))
        )


def load_timm_cam(name: str, weights_path: Path | None = None, classes: Sequence[str] | None = None) -> TimmCam:
    """Without `weights_path`, load the pretrained weights. Without `classes`, use the pretrained model's names."""
    classifier = load_timm_model(name, pretrained=False, exportable=True).eval()
    _validate_architecture(classifier, name)  # before any download
    if weights_path:
        tensors, head_name = read_checkpoint_tensors(weights_path), classifier.pretrained_cfg["classifier"]
        with wrap_load_errors(str(weights_path), f"`weights` must match timm's {name}", InputError):
            classifier.reset_classifier(1)  # the default configuration may have no head
            state_dict = select_state_dict(tensors, classifier.state_dict(), head_name)
            classifier.reset_classifier(len(state_dict[f"{head_name}.weight"]))
            classifier.load_state_dict(state_dict)
    else:
        classifier = load_timm_model(name, exportable=True)
    if not classifier.num_classes:
        raise InputError(f"{name} has no classifier head: use a fine-tuned model, or pass `weights`.")
    classes = _get_pretrained_class_names(classifier) if classes is None else classes
    if len(classes) != classifier.num_classes:
        raise InputError(
            f"Pass `classes`, with one name per line in the model's order: {weights_path or name} has "
            f"{classifier.num_classes} classes, but {len(classes)} names were found."
        )
    if duplicates := [class_name for class_name, count in Counter(classes).items() if count > 1]:
        raise InputError(f"`classes` must be distinct, but these are repeated: {format_truncated_list(duplicates)}.")
    return TimmCam(classifier, name, classes)


def _validate_architecture(classifier: Any, name: str) -> None:
    try:
        network = TimmCam(classifier, name, [""] * classifier.num_classes)
        features = network.backbone(torch.zeros(1, network.input_size, network.input_size, 3, dtype=torch.uint8))
        if features.ndim != 4:
            raise ValueError("it classifies from tokens")
        # Only a head that starts with average pooling has the same output for a feature map and for its mean.
        features = torch.rand(features.shape, generator=torch.Generator().manual_seed(0))
        logits, pooled_logits = map(
            network.backbone.compute_logits, (features, features.mean(dim=(2, 3), keepdim=True))
        )
        if (logits - pooled_logits).abs().max() > 1e-3 * logits.abs().max():
            raise ValueError("its head does not start with average pooling")
    except Exception as error:  # each architecture fails differently
        raise InputError(
            f"{name} cannot be converted to a CAM localizer: {format_exception(error, 200)}. "
            "Use a model that averages a feature map, such as a ResNet, ConvNeXt, EfficientNet or Swin."
        ) from error


def _get_pretrained_class_names(classifier: Any) -> list[str]:
    if names := classifier.pretrained_cfg.get("label_names"):
        return list(map(str, names))
    if not (subset := infer_imagenet_subset(classifier)):
        return []
    imagenet = ImageNetInfo(subset)
    synonyms = {label: imagenet.label_name_to_description(label).split(", ") for label in imagenet.label_names()}
    counts = Counter(words[0].casefold() for words in synonyms.values())
    # ImageNet has two classes each named crane, maillot and cardigan.
    return [
        words[0] if counts[words[0].casefold()] == 1 else f"{words[0]} ({words[1] if words[1:] else label})"
        for label, words in synonyms.items()
    ]
