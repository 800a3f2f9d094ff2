import numpy as np
import pytest

from wsoldeploy.pseudo_labels.pointing_game import mask_outside_box, select_proposal

LEFT, SMALL, LARGE, WHOLE = [0, 0, 0.3, 1], [0.4, 0.4, 0.6, 0.6], [0.3, 0.3, 0.8, 0.8], [0, 0, 1, 1]
CENTER = (0.5, 0.5)


def select_widest(proposals, cam_peak=CENTER):
    return select_proposal(np.reshape(proposals, (-1, 4)), cam_peak, lambda box: box[2] - box[0])


@pytest.mark.parametrize(
    ("proposals", "cam_peak", "expected"),
    [
        pytest.param([LEFT, SMALL, LARGE, WHOLE, *[LEFT] * 11], CENTER, LARGE, id="top-fifth"),
        pytest.param([*[LEFT] * 8, SMALL, LARGE], CENTER, LARGE, id="top-fifth-misses-peak"),
        pytest.param([SMALL, LEFT], (0.9, 0.9), SMALL, id="all-miss-peak"),
    ],
)
def test_select_proposal_returns_highest_score_at_peak(proposals, cam_peak, expected):
    assert select_widest(proposals, cam_peak).selected.tolist() == expected


def test_select_proposal_returns_none_without_proposals():
    assert select_widest([]).selected is None


def test_select_proposal_does_not_score_near_duplicates():
    selection = select_widest([LARGE, [0.3, 0.3, 0.85, 0.8], SMALL, *[LEFT] * 12])
    assert np.array(selection.scored).tolist() == [LARGE, SMALL]
    assert len(selection.rejected) == 13


def test_mask_outside_box_keeps_only_box():
    masked = mask_outside_box(np.ones((4, 8, 3), np.uint8), np.array([0.75, 0, 1, 0.25]))
    assert np.argwhere(masked[..., 0]).tolist() == [[0, 6], [0, 7]]
