"""The built-in `imagenet`, and the reuse of the mask head of `objects`."""

import pytest
import torch
from PIL import Image

from tests.support.files import EXAMPLES
from wsoldeploy import Localizer
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.training.methods.objects import ObjectsMethod, ObjectsOptions, extend_instance_masks
from wsoldeploy.training.methods.pretrained_head import load_pretrained_head
from wsoldeploy.vision.images import load_model_input

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.fixture(scope="module")
def localizer():
    return Localizer("imagenet", device="cpu")


@pytest.fixture(scope="module")
def photo_pair():
    image = Image.new("RGB", (800, 400))
    for left, name in ((0, "cat"), (400, "coffee")):
        image.paste(Image.open(EXAMPLES / f"{name}.jpg").resize((400, 400)), (left, 0))
    return image


@pytest.mark.parametrize(("class_name", "left"), [("tabby", 0), ("espresso", 400)])
def test_imagenet_boxes_named_photo_of_pair(localizer, photo_pair, class_name, left):
    x0, _, x1, _ = localizer(photo_pair, class_name).boxes[0].xyxy
    assert min(x1, left + 400) - max(x0, left) >= 0.8 * (x1 - x0)


def test_imagenet_gives_absent_class_no_box(localizer, photo_pair):
    assert localizer(photo_pair, "school bus").boxes == []


def test_imagenet_file_omits_both_backbones(localizer):
    assert localizer.model.path.stat().st_size < 4_000_000
    assert (len(localizer.classes), len(localizer.model.manifest.other_hub_weights)) == (1000, 1)


def test_load_pretrained_head_reproduces_built_in_map():
    network, path = ObjectsMethod([], ObjectsOptions()).eval(), EXAMPLES / "birds.jpg"
    load_pretrained_head(network.head, network.backbone, "objects")
    network.set_token_merging(True)
    with torch.no_grad():
        maps = network(torch.tensor(load_model_input(path, network.input_size)[None]), torch.tensor(0.5))[2]
    assert abs(maps[0, 0].numpy() - Localizer(precision="float")(path).model_map).max() < 0.01


def test_load_pretrained_head_skips_other_tokens():
    head = ObjectsMethod([], ObjectsOptions(out_blocks=(1, 2))).head
    expected = head.positions.clone()
    load_pretrained_head(head, FrozenViT(DINOV2_MODEL, 182, (1, 2)), "objects")
    assert torch.equal(head.positions, expected)


def test_extend_instance_masks_adds_adjacent_foreground_to_nearest_instance():
    masks, foreground = torch.zeros(1, 2, 52, 52), torch.zeros(1, 52, 52)
    masks[0, 0, :12, :12] = masks[0, 1, :12, 40:] = 1
    foreground[0, 12:20, 4:6] = foreground[0, 48:, 24:28] = 1
    assert extend_instance_masks(masks, foreground).sum(dim=(2, 3)).tolist() == [[144 + 16, 144]]
