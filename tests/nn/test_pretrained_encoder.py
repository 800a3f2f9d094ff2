import pytest
import torch

from wsoldeploy.nn.pretrained_encoder import PretrainedEncoder

pytestmark = [pytest.mark.slow, pytest.mark.network]


@pytest.mark.parametrize(
    ("name", "grid_size"), [("hf:timm/vit_small_patch16_224.dino", 14), ("hf:facebook/dinov2-small", 16)]
)
def test_pretrained_encoder_returns_patch_tokens_in_row_major_order(name, grid_size):
    image = torch.full((1, 224, 224, 3), 200)
    image[:, :112] = torch.randint(255, (112, 224, 3), generator=torch.Generator().manual_seed(0))
    tokens = PretrainedEncoder(name)(image)
    assert tokens.shape == (1, grid_size**2, 2 * 384)
    grid = tokens.reshape(grid_size, grid_size, -1)
    assert torch.dist(grid[-2, 2], grid[-2, -3]) < torch.dist(grid[-2, 2], grid[2, 2])
