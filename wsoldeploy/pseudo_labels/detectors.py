"""Proposals from detectors that were trained on COCO's ground-truth boxes. Their classes are ignored."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.models import detection
from torchvision.ops import box_convert
from torchvision.transforms.functional import to_tensor

from wsoldeploy.nn.pretrained import read_state_dict, wrap_load_errors
from wsoldeploy.pseudo_labels.proposals import ProposalSource
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.vision.images import downscale_image
from wsoldeploy.vision.types import FloatArray

_DETR_REPOSITORY = "facebook/detr-resnet-50"
_SHORT_SIDE, _MAX_LONG_SIDE = 400, 666
_MAX_SOURCE_SIDE = 1000  # bounds the memory of the float tensor that is resized
_MIN_OBJECTNESS = 0.5  # DETR always outputs 100 boxes
_RPN_ARCHITECTURES = (
    detection.fasterrcnn_mobilenet_v3_large_fpn,
    detection.fasterrcnn_resnet50_fpn,
    detection.fasterrcnn_resnet50_fpn_v2,
)
_RPN_OPTIONS = {
    "min_size": _SHORT_SIDE,
    "max_size": _MAX_LONG_SIDE,
    "rpn_post_nms_top_n_test": 100,
    "rpn_score_thresh": 0.0,
}


class DetrSource(ProposalSource):
    """DETR (Carion et al., ECCV 2020)."""

    version = 2

    def load_models(self) -> None:
        import transformers  # slow to import

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        size = {"shortest_edge": _SHORT_SIDE, "longest_edge": _MAX_LONG_SIDE}
        with wrap_load_errors(_DETR_REPOSITORY, "check the network"):
            self._processor = transformers.AutoImageProcessor.from_pretrained(_DETR_REPOSITORY, size=size)
            self._detector = (
                transformers.DetrForObjectDetection.from_pretrained(_DETR_REPOSITORY).eval().to(self.device)
            )

    @torch.inference_mode()
    def propose_boxes(self, image: Image.Image) -> FloatArray:
        inputs = self._processor(downscale_image(image, _MAX_SOURCE_SIDE), return_tensors="pt")
        output = self._detector(**inputs.to(self.device))
        objectness, order = (1 - output.logits[0].softmax(dim=1)[:, -1]).sort(descending=True, stable=True)
        indices = order[: max(1, int((objectness >= _MIN_OBJECTNESS).sum()))]
        return np.asarray(box_convert(output.pred_boxes[0, indices], "cxcywh", "xyxy").clamp(0, 1).cpu())


class RpnSource(ProposalSource):
    """The region proposal network of torchvision's Faster R-CNN."""

    def get_cache_key(self) -> object:
        return super().get_cache_key(), self.config.rpn_weights and compute_sha256(self.config.rpn_weights)

    def load_models(self) -> None:
        if self.config.rpn_weights:
            state_dict = read_state_dict(self.config.rpn_weights)
        else:
            coco_weights = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1
            with wrap_load_errors("Faster R-CNN", f"download {coco_weights.url} and pass it as `rpn_weights`"):
                state_dict = coco_weights.get_state_dict(check_hash=True, weights_only=True)
        self._detector = _build_detector(state_dict, self.config.rpn_weights).to(self.device)

    @torch.inference_mode()
    def propose_boxes(self, image: Image.Image) -> FloatArray:
        images, _ = self._detector.transform([to_tensor(downscale_image(image, _MAX_SOURCE_SIDE)).to(self.device)])
        (boxes,), _ = self._detector.rpn(images, self._detector.backbone(images.tensors))
        return np.asarray(boxes.cpu().numpy() / (images.image_sizes[0][::-1] * 2), np.float32)


def _build_detector(state_dict: dict[str, Tensor], path: Path | None) -> Any:
    """Return the architecture that `state_dict` matches, without the layers after the proposals."""
    for build_architecture in _RPN_ARCHITECTURES:
        detector = build_architecture(weights=None, weights_backbone=None, **_RPN_OPTIONS)
        detector.roi_heads = None
        try:
            # A plain dict has no version metadata, so torchvision migrates the keys of its older releases.
            missing_keys, _ = detector.load_state_dict(dict(state_dict), strict=False)
        except RuntimeError:  # mismatched shapes
            continue
        if not missing_keys:
            return detector.eval()
    names = ", ".join(architecture.__name__ for architecture in _RPN_ARCHITECTURES)
    raise InputError(f"`rpn_weights` {path} matches none of {names}.")
