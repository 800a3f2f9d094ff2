import numpy as np
import pytest
import torch

from wsoldeploy.pseudo_labels.semantic.instances import extract_instances, split_foreground

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("second_token", "expected_indices"), [((0, 1), [0, 1, 2]), ((1, 0.1), [0, 0, 1])])
def test_split_foreground_separates_categories_unless_tokens_match(second_token, expected_indices):
    logits = 20 * torch.eye(4)[[0, 2, 3]]  # the patches have the first category, the third, and the background
    tokens = torch.tensor([(1, 0), second_token, (-1, 0)]).float()
    assert split_foreground(logits, torch.tensor([1.0, 1, 0]), tokens).argmax(dim=1).tolist() == expected_indices


def test_extract_instances_splits_touching_parts_and_boxes_larger():
    foreground, parts = np.zeros((40, 40), np.float32), np.zeros((3, 40, 40), np.float32)
    foreground[10:30, :30], parts[0, :, :10], parts[1, :, 10:] = 1, 1, 1
    box, masks = extract_instances(foreground, parts)
    assert box == [0.25, 0.25, 0.75, 0.75]
    assert masks.sum(axis=(1, 2)).tolist() == [400, 200]
