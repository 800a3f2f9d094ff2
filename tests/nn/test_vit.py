import pytest
import timm
import torch
from torch import nn

from tests.support.networks import create_shape_batch, record_inputs, write_backbone, write_tiny_vit
from wsoldeploy import InputError
from wsoldeploy.inference.runtime import create_session
from wsoldeploy.nn.onnx_export import export_image_model
from wsoldeploy.nn.token_merging import CLASSIFICATION_SCHEDULE
from wsoldeploy.nn.vit import DINO_MODEL, DINOV2_MODEL, FrozenViT, load_vit
from wsoldeploy.training.methods.published.trunks import VitOptions, VitTrunk

pytestmark = pytest.mark.slow

IMAGES = create_shape_batch(2)
VARIANTS = {
    "plain": {},
    "pre_norm": {"pre_norm": True},
    "qk_norm": {"qk_norm": True},
    "attention_norm": {"scale_attn_norm": True},
    "layer_scale": {"init_values": 0.5},
    "registers": {"reg_tokens": 2, "no_embed_class": True},
}


@pytest.fixture(params=VARIANTS)
def backbone_name(request, tmp_path):
    return write_tiny_vit(tmp_path / "vit", **VARIANTS[request.param])


def load_reference(name, **options):
    return timm.create_model(name, pretrained=True, **options).eval()


@torch.no_grad()
def compute_timm_tokens(reference, pixels):
    """Return the CLS token, followed by the patch tokens."""
    tokens = reference.forward_features(pixels)
    return torch.cat([tokens[:, :1], tokens[:, reference.num_prefix_tokens :]], dim=1)


def test_frozen_vit_equals_timm_forward_features(backbone_name):
    backbone = FrozenViT(backbone_name, 224, [-1])
    reference = load_reference(backbone_name)
    reference.norm = nn.LayerNorm(32, elementwise_affine=False)  # as `FrozenViT` normalizes each block's output
    expected = compute_timm_tokens(reference, backbone.normalize_images(IMAGES))
    torch.testing.assert_close(backbone(IMAGES), expected, atol=1e-4, rtol=0)


def test_vit_trunk_equals_timm_forward_features(backbone_name):
    trunk = VitTrunk(VitOptions(backbone=backbone_name)).eval()
    expected = compute_timm_tokens(load_reference(backbone_name), trunk.normalize_images(IMAGES))
    feature_map = trunk(trunk.embed_images(IMAGES), lambda block_index, logits: logits.softmax(dim=-1))
    torch.testing.assert_close(feature_map.flatten(2).transpose(1, 2), expected[:, 1:], atol=1e-4, rtol=0)


@pytest.mark.network
@pytest.mark.parametrize(("name", "size"), [(DINOV2_MODEL, 112), (DINO_MODEL, 128)])
def test_frozen_vit_equals_timm_at_resampled_size(name, size):
    backbone, images = FrozenViT(name, size, [12]), create_shape_batch(1, size)
    reference = load_reference(name, img_size=size)
    expected = compute_timm_tokens(reference, backbone.normalize_images(images))
    actual = backbone(images) * reference.norm.weight + reference.norm.bias
    torch.testing.assert_close(actual[:, 1:], expected[:, 1:], atol=0.02, rtol=0)


def test_frozen_vit_concatenates_out_blocks_in_depth_order(get_tiny_backbone):
    name = get_tiny_backbone("dips")
    expected = torch.cat([FrozenViT(name, 224, [block])(IMAGES) for block in (2, 9)], dim=2)
    torch.testing.assert_close(FrozenViT(name, 224, [-1, 2])(IMAGES), expected)


@pytest.mark.parametrize(("size", "out_blocks"), [(100, [9]), (224, [10]), (224, [-10])])
def test_frozen_vit_rejects_invalid_size_or_blocks(get_tiny_backbone, size, out_blocks):
    with pytest.raises(InputError, match="multiple of 16 and taps from 1 to 9"):
        FrozenViT(get_tiny_backbone("dips"), size, out_blocks)


@pytest.mark.parametrize(
    ("architecture", "model_arguments", "message"),
    [
        ("vit_tiny_patch16_224", {"class_token": False, "global_pool": "avg"}, "no CLS token"),
        ("vit_tiny_patch16_224", {"pos_embed": "none"}, "no position embedding"),
        ("vit_base_patch16_rpn_224", {"class_token": True, "init_values": 1.0}, "unsupported transformer variant"),
        ("vit_small_patch16_18x2_224", {}, "unsupported transformer variant"),
    ],
    ids=["no-cls-token", "no-position-embedding", "post-norm-blocks", "parallel-blocks"],
)
def test_load_vit_rejects_unsupported_variant(tmp_path, architecture, model_arguments, message):
    name = write_backbone(tmp_path / "vit", architecture, embed_dim=32, depth=2, num_heads=2, **model_arguments)
    with pytest.raises(InputError, match=message) as error_info:
        load_vit(name)
    assert error_info.value.parameter == "backbone"


def test_load_vit_rejects_block_whose_output_differs(get_tiny_backbone, monkeypatch):
    monkeypatch.setattr("timm.models.vision_transformer.Block.forward", lambda block, tokens: 2 * tokens)
    with pytest.raises(InputError, match="its outputs differ from timm's"):
        load_vit(get_tiny_backbone("dips"))


def test_frozen_vit_with_token_merging_runs_fewer_tokens_and_exports(tmp_path):
    vit = FrozenViT(write_tiny_vit(tmp_path / "vit", reg_tokens=2, no_embed_class=True), 112, [5, 9]).eval()
    unmerged, mlp_inputs = vit(IMAGES[:, ::2, ::2]), record_inputs(vit.vit.blocks[-1].mlp)
    vit.set_merge_schedule(CLASSIFICATION_SCHEDULE)
    merged = vit(IMAGES[:, ::2, ::2])
    assert merged.shape == unmerged.shape
    assert mlp_inputs[0].shape[1] == 3 + 17
    assert torch.cosine_similarity(merged, unmerged, dim=2).mean() > 0.9
    session = create_session(export_image_model(vit, 112, {}, ["tokens"]).SerializeToString())
    (actual,) = session.run(None, {"images": IMAGES[:, ::2, ::2].numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), merged, atol=1e-3, rtol=0)
