"""A pretrained classifier that names the objects which the built-in `objects` model outlines. Nothing is trained.

The classifier's coarse class activation map selects among the instances of the mask head, and adds foreground where
that head finds none.
"""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers.norm_act import freeze_batch_norm_2d
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.nn.token_merging import OUTLINE_SCHEDULE
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.training.methods.mask_head import EPSILON, MaskHead, MaskHeadOutput, render_instances
from wsoldeploy.training.methods.network import LocalizationNetwork, MapBatch
from wsoldeploy.training.methods.pretrained_head import PRETRAINED_OUT_BLOCKS, load_pretrained_head
from wsoldeploy.training.methods.timm_cam import ClassifierBackbone
from wsoldeploy.utils.errors import InputError

_FOREGROUND_BOOST, _BOOST_ONSET = 6.0, 0.5  # logits at the peak of the CAM; and the fraction of it from which they rise
_MIN_Z_SCORE, _FULL_Z_SCORE = 2.4, 3.4  # of a class among all classes, under its CAM; its map fades in between
_MIN_CLASS_COUNT = 100  # among fewer, no class can reach such a z-score


class _DualBackbone(nn.Module):
    """Returns the outline tokens and the classifier's feature map of each image, as one vector."""

    def __init__(self, classifier: Any, name: str, input_size: int) -> None:
        super().__init__()
        self.outliner = FrozenViT(name, input_size, PRETRAINED_OUT_BLOCKS)
        # The exporter would fold batch norms into the weights, which then differ from the Hub's.
        self.classifier = ClassifierBackbone(freeze_batch_norm_2d(classifier))

    def forward(self, images: Tensor) -> Tensor:
        size = self.outliner.input_size
        resized = functional.interpolate(images.permute(0, 3, 1, 2).float(), (size, size), mode="bilinear")
        tokens = self.outliner(resized.permute(0, 2, 3, 1))
        return torch.cat([tokens.flatten(1), self.classifier(images).flatten(1)], dim=1)


class NamedObjects(LocalizationNetwork):
    method_name = "named-objects"
    merge_schedule = OUTLINE_SCHEDULE
    backbone: _DualBackbone

    def __init__(self, classifier: Any, name: str, classes: Sequence[str], outline_model: str) -> None:
        super().__init__(classes)
        if (
            not isinstance(classifier.get_classifier(), nn.Linear)
            or classifier.head_hidden_size != classifier.num_features
        ):
            raise InputError(f"`outlines` needs a classifier whose head is one linear layer, unlike that of {name}.")
        if len(classes) < _MIN_CLASS_COUNT:
            raise InputError(
                f"`outlines` needs a classifier of {_MIN_CLASS_COUNT} classes, and {name} has {len(classes)}."
            )
        manifest, input_size = load_model_file(outline_model).manifest, classifier.pretrained_cfg["input_size"][-1]
        self.attach_backbone(_DualBackbone(classifier, manifest.backbone, manifest.input.size), name, input_size)
        self.head = MaskHead(self.backbone.outliner.channel_count, self.backbone.outliner.grid_size)
        load_pretrained_head(self.head, self.backbone.outliner, outline_model)
        self.eval().requires_grad_(False)

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        outliner, classifier = self.backbone.outliner, self.backbone.classifier.classifier
        token_value_count, linear = (1 + outliner.grid_size**2) * outliner.channel_count, classifier.get_classifier()
        tokens = features[:, :token_value_count].unflatten(1, (-1, outliner.channel_count))
        feature_map = features[:, token_value_count:].unflatten(1, (linear.in_features, -1))
        scores = linear(feature_map.mean(dim=2)).softmax(dim=1)
        class_indices = self.select_map_classes(scores, class_index)
        cams = (linear.weight[class_indices] @ feature_map).relu()
        cams = cams / (cams.amax(dim=2, keepdim=True) + EPSILON)

        # Another object may dominate the image's scores, so presence is judged under the class's own map.
        logits = linear(functional.normalize(cams, p=1, dim=2, eps=EPSILON) @ feature_map.transpose(1, 2))
        z_scores = functional.layer_norm(logits, logits.shape[2:]).gather(2, class_indices[..., None])
        presence = (z_scores - _MIN_Z_SCORE) / (_FULL_Z_SCORE - _MIN_Z_SCORE)

        map_count = class_indices.shape[1]
        output = MaskHeadOutput(*(tensor.repeat_interleave(map_count, dim=0) for tensor in self.head(tokens)))
        cams = cams.flatten(0, 1).unflatten(1, (1, round(cams.shape[2] ** 0.5), -1))
        maps = self._render_class(output, cams).unflatten(0, (-1, map_count))[:, :, 0]
        return MapBatch(scores, class_indices, self.upsample_maps(maps * presence.clamp(0, 1)[..., None]))

    def _render_class(self, output: MaskHeadOutput, cams: Tensor) -> Tensor:
        cams = functional.interpolate(cams, output.foreground_logits.shape[1:], mode="bilinear")
        boost = _FOREGROUND_BOOST * (cams[:, 0] - _BOOST_ONSET).relu() / (1 - _BOOST_ONSET)
        output = output._replace(foreground_logits=output.foreground_logits + boost)
        patch_masks, patch_cams = self.head.compute_patch_masks(output), self.head.pool_to_patches(cams).transpose(1, 2)
        masses = (patch_masks @ patch_cams**2)[..., 0] + EPSILON
        means = masses / (patch_masks.sum(dim=2) + 1)
        return render_instances(self.head, output, means * masses)
