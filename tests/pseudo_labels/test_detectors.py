from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

import wsoldeploy
from tests.support.files import save_image, write_metadata
from tests.support.images import create_shape_image
from wsoldeploy.pseudo_labels.detectors import _build_detector

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("reduce_extractor_setup")]


def overfit_rpn(images, boxes):
    """Return the weights of a random Faster R-CNN whose proposal head is fitted to `images`, in place of COCO's."""
    torch.manual_seed(0)
    detector = detection.fasterrcnn_mobilenet_v3_large_fpn(weights_backbone=None, min_size=400, max_size=666).eval()
    targets = [{"boxes": torch.tensor([box]).float()} for box in boxes]
    batch, targets = detector.transform(list(map(to_tensor, images)), targets)
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0  # with the initial statistics, the features vanish
    with torch.no_grad():
        features = detector.backbone(batch.tensors)
    optimizer = torch.optim.Adam(detector.rpn.train().parameters(), 1e-3)
    for _ in range(20):
        optimizer.zero_grad()
        sum(detector.rpn(batch, features, targets)[1].values()).backward()
        optimizer.step()
    return detector.state_dict()


@pytest.mark.network
def test_rpn_source_boxes_shapes_with_given_weights():
    rng, images, entries = np.random.default_rng(0), [], {}
    for index, name in enumerate(("disc", "triangle") * 2):
        image, (box,) = create_shape_image(rng, name)
        images.append(image.crop((0, 0, 240, 192)))  # not square, so that swapped axes would show
        save_image(images[-1], f"data/{name}/{index}.png")
        entries[f"{name}/{index}.png"] = (index % 2, box)
    write_metadata(Path("data/metadata"), entries)
    torch.save(overfit_rpn(images, [box for _, box in entries.values()]), "rpn.pth")
    wsoldeploy.annotate("data", "out", source="rpn", rpn_weights="rpn.pth")
    assert wsoldeploy.evaluate("data", boxes="out")["mean_iou"] > 50  # a box around the whole image scores 11


@pytest.mark.parametrize(
    "build_architecture", [detection.fasterrcnn_resnet50_fpn, detection.fasterrcnn_resnet50_fpn_v2]
)
def test_build_detector_selects_architecture_of_weights(build_architecture):
    state_dict = build_architecture(weights_backbone=None).state_dict()
    expected = {key: tensor for key, tensor in state_dict.items() if not key.startswith("roi_heads")}
    torch.testing.assert_close(dict(_build_detector(state_dict, None).state_dict()), expected, atol=0, rtol=0)


def test_build_detector_rejects_unknown_weights():
    with pytest.raises(wsoldeploy.InputError, match=r"`rpn_weights` other\.pth matches none of"):
        _build_detector({"weight": torch.zeros(1)}, Path("other.pth"))
