import pytest
import torch

from wsoldeploy.nn.affinity import compute_local_affinity, compute_spatial_logits
from wsoldeploy.nn.multiple_instance import fit_instance_detectors

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("folds", [None, [0, 1, 2] * 20])
def test_fit_instance_detectors_finds_instance_of_each_label(folds):
    generator = torch.Generator().manual_seed(0)
    bags, labels = torch.randn(60, 50, 16, generator=generator), torch.rand(60, 2, generator=generator) < 0.4
    for class_index in range(2):
        bags[labels[:, class_index], 10 * class_index, class_index] += 7
    best_indices = fit_instance_detectors(bags.__getitem__, labels, folds).score_instances(bags).argmax(dim=1)
    assert [best_indices[labels[:, index], index].unique().tolist() for index in range(2)] == [[0], [10]]


def test_fit_instance_detectors_omits_own_fold():
    bags, labels = torch.randn(8, 20, 4, generator=torch.Generator().manual_seed(0)), torch.arange(8)[:, None] < 2
    bags[:2, :, 0] += 10  # both positive bags are in fold 0
    detectors = fit_instance_detectors(bags.__getitem__, labels, [0, 0, 1, 1, 1, 1, 1, 1])
    own_score, other_score = (detectors.score_instances(bags[0], fold).mean() for fold in (0, 1))
    assert own_score < 0.5 * other_score


def test_local_affinity_smooths_within_region_and_keeps_its_edge():
    is_left = (torch.arange(64) % 8 < 4).float()
    scores = is_left + torch.tensor([0.3, -0.3]).repeat(32)
    smoothed = compute_local_affinity(torch.stack([is_left, 1 - is_left], dim=1), compute_spatial_logits(8, 3)) @ scores
    assert (smoothed - is_left).abs().max() < 0.05
