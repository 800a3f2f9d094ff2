"""The selection of candidates by the `auto` source, with its networks mocked."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.support.training import create_sample
from wsoldeploy.pseudo_labels import candidates
from wsoldeploy.pseudo_labels.auto import CandidateFeatures, ClassPrototypes, _find_object_support
from wsoldeploy.vision.regions import find_regions_with_min_size

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("peak_score", "peak_row_count", "expects_tokencut"), [(0.99, 8, False), (0.99, 2, True), (0.92, 8, True)]
)
def test_candidate_generator_uses_tokencut_for_unstable_or_weak_maps(
    monkeypatch, peak_score, peak_row_count, expects_tokencut
):
    model_map = np.zeros((20, 20), np.float32)
    model_map[:10, :10] = 0.2
    model_map[:peak_row_count, :10] = peak_score
    localizer, extractor_class = Mock(), Mock()
    localizer.stream.return_value = [SimpleNamespace(score=peak_score, model_map=model_map)]
    monkeypatch.setattr(candidates, "Localizer", Mock(return_value=localizer))
    monkeypatch.setattr(candidates, "DinoKeyExtractor", extractor_class)
    candidates.CandidateGenerator([create_sample(0)], "cpu")
    assert extractor_class.called == expects_tokencut


@pytest.mark.parametrize(("labels", "expected_index"), [("abababab", 1), ("aaaaaaaa", 0), ("aabbccdd", 0)])
def test_class_prototypes_select_labeled_candidate_given_enough_labels(labels, expected_index):
    samples, directions = [create_sample(index, label) for index, label in enumerate(labels)], torch.eye(12)
    # The first candidate has the higher score, but is unlike any other. The second is typical of the class.
    features = [
        CandidateFeatures(directions[[4 + index, "abcd".index(label)]], torch.tensor([0.9, 0.8]))
        for index, label in enumerate(labels)
    ]
    prototypes = ClassPrototypes(samples, features)
    assert list(map(prototypes.select_candidate, samples, features, strict=True)) == [expected_index] * 8


@pytest.mark.parametrize(
    ("rows", "columns", "is_expected"),
    [
        (slice(44, 54), slice(20, 25), True),
        (slice(80, 90), slice(20, 25), False),
        (slice(44, 74), slice(10, 40), False),
    ],
    ids=["occluded-part", "distant-response", "adjacent-object"],
)
def test_object_support_includes_only_small_nearby_regions(rows, columns, is_expected):
    score_map = np.zeros((100, 100), np.float32)
    score_map[10:40, 10:40], score_map[rows, columns] = 1, 0.6
    regions = find_regions_with_min_size(score_map, 0.5, 1, (100, 100))
    support = _find_object_support(regions[0], regions, 100)
    assert support[10:40, 10:40].all()
    assert np.unique(support[rows, columns]).tolist() == [is_expected]
