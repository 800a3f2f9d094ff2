"""The batching of feature extraction, which a GPU uses."""

import numpy as np
import pytest
import torch

from tests.support.networks import create_shape_batch, write_tiny_vit
from wsoldeploy.nn import features
from wsoldeploy.nn.token_merging import CLASSIFICATION_SCHEDULE
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.utils.parallel import map_in_order

pytestmark = pytest.mark.slow


def test_batch_feature_extractor_pads_batches_and_keeps_each_result(monkeypatch):
    monkeypatch.setattr(features, "cpu_count", lambda: 4)
    batch_sizes = set()

    def encode_images(images):
        batch_sizes.add(len(images))
        return [image.sum() for image in images]

    extract_features = features.batch_feature_extractor(encode_images)
    images = [np.full((2, 2), index) for index in range(21)]
    assert list(map_in_order(extract_features, images)) == list(range(0, 84, 4))
    assert batch_sizes == {4}


def test_torch_feature_extractor_merges_tokens_in_bfloat16(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    vit, images = FrozenViT(write_tiny_vit(tmp_path / "vit"), 112, [9]).eval(), create_shape_batch(1, 112)
    vit.set_merge_schedule(CLASSIFICATION_SCHEDULE)
    tokens = features.create_torch_feature_extractor(vit, "cpu")(images[0].numpy())
    assert torch.cosine_similarity(torch.from_numpy(tokens), vit(images)[0], dim=1).mean() > 0.9
