import pytest
import torch

from wsoldeploy.nn.token_merging import OUTLINE_SCHEDULE, merge_tokens, scale_schedule

pytestmark = pytest.mark.slow

GROUP_INDICES = torch.tensor([0, 0, 1, 0, 2, 1, 0, 0, 1, 0, 3, 0])


def create_patches(seed=0):
    """Return one image whose patches are noisy copies of four tokens, of which two occur once."""
    generator = torch.Generator().manual_seed(seed)
    centers = torch.randn(4, 32, generator=generator)
    return (centers[GROUP_INDICES] + 0.05 * torch.randn(len(GROUP_INDICES), 32, generator=generator))[None]


def is_same_partition(indices, other_indices):
    return torch.equal(indices[:, None] == indices, other_indices[:, None] == other_indices)


def test_merge_tokens_keeps_one_token_per_group():
    merged, groups = merge_tokens(patches := create_patches(), None, 4)
    assert is_same_partition(groups.token_indices[0], GROUP_INDICES)
    assert sorted(groups.sizes[0].tolist()) == [1, 1, 3, 7]
    torch.testing.assert_close(merged[0, groups.token_indices[0]], patches[0], atol=0.25, rtol=0)


def test_expand_tokens_inverts_repeated_merging_and_keeps_prefix():
    patches, prefix = create_patches(), torch.ones(1, 2, 32)
    merged, groups = merge_tokens(*merge_tokens(patches, None, 8), 4)
    assert is_same_partition(groups.token_indices[0], GROUP_INDICES)
    assert groups.sizes.sum() == len(GROUP_INDICES)
    torch.testing.assert_close(groups.expand_tokens(torch.cat([prefix, merged], 1)), torch.cat([prefix, patches], 1))


def test_merge_tokens_spends_remaining_tokens_on_salient_patches():
    is_salient = GROUP_INDICES == 1
    _, groups = merge_tokens(create_patches(), None, 6, 1 + 9 * is_salient[None])
    assert len(groups.token_indices[0, is_salient].unique()) == 3


def test_merge_tokens_is_independent_of_other_images():
    batch = torch.cat([create_patches(0), create_patches(1).flip(1)])
    torch.testing.assert_close(merge_tokens(batch, None, 6)[0][1:], merge_tokens(batch[1:], None, 6)[0])


def test_merge_tokens_is_finite_for_identical_patches():
    merged, groups = merge_tokens(torch.ones(1, 9, 8), None, 4)
    assert merged.isfinite().all()
    assert groups.compute_attention_bias(1).isfinite().all()


@pytest.mark.parametrize(("grid_size", "depth"), [(1, 1), (2, 3), (13, 12), (24, 24)])
def test_token_counts_decrease_within_bounds(grid_size, depth):
    counts = scale_schedule(OUTLINE_SCHEDULE, grid_size, depth)
    assert set(counts) <= set(range(1, depth + 1))
    values = [grid_size**2, *(step.kept_count for step in counts.values()), 1]
    assert values == sorted(values, reverse=True)
