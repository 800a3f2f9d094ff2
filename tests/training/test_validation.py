from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.support.files import save_image
from tests.support.images import RED_BOX, create_color_image
from tests.support.training import create_sample
from wsoldeploy import InputError
from wsoldeploy.evaluation.threshold import BoxTarget
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.training.methods.network import LocalizationNetwork, MapBatch, gather_class_maps
from wsoldeploy.training.validation import ValidationSample, Validator, create_validation_samples

pytestmark = pytest.mark.slow

GREEN_BOX = (0, 0, 16, 8)


class ColorNetwork(LocalizationNetwork):
    """A class's map is its color channel, and its score is that channel's mean."""

    def __init__(self):
        super().__init__(["red", "green", "blue"])
        self.attach_backbone(nn.Identity(), "none", 32)
        self.scale, self.folds = nn.Parameter(torch.tensor(255.0)), []

    def predict(self, features, class_index):
        maps = features.permute(0, 3, 1, 2) / self.scale
        class_indices = self.select_map_classes(scores := maps.mean(dim=(2, 3)), class_index)
        return MapBatch(scores, class_indices, gather_class_maps(maps, class_indices))

    def predict_out_of_fold(self, features, class_index, fold):
        self.folds.append(fold)
        return self.predict(features, class_index)


def create_validation_sample(label, box, fold=None):
    path = save_image(create_color_image(("red", RED_BOX), ("lime", GREEN_BOX)), "image.png")
    return ValidationSample(replace(create_sample(0, label, size=(128, 64)), path=path, fold=fold), BoxTarget(box))


@pytest.mark.parametrize(
    ("label", "box", "expected_accuracy"), [("red", RED_BOX, 100), ("green", GREEN_BOX, 0), ("unknown", RED_BOX, None)]
)
def test_validator_scores_map_of_label_or_else_of_top_class(label, box, expected_accuracy):
    result = Validator(ColorNetwork(), [create_validation_sample(label, box)]).validate()
    assert result.metrics.mean_iou == 100
    assert result.metrics.accuracy == expected_accuracy


def test_validator_uses_head_of_each_samples_fold():
    network = ColorNetwork()
    Validator(network, [create_validation_sample("red", RED_BOX, fold) for fold in (2, 0, 1)]).validate()
    assert network.folds == [2, 0, 1]


def test_create_validation_samples_omits_images_without_box():
    labels = [PseudoLabel(create_sample(index), box, 1, Path()) for index, box in enumerate([None, RED_BOX])]
    assert create_validation_samples(labels, TaskConfig()) == [(create_sample(1), BoxTarget(RED_BOX))]


def test_create_validation_samples_rejects_labels_without_any_box():
    with pytest.raises(InputError, match="No validation image has a pseudo box"):
        create_validation_samples([PseudoLabel(create_sample(0), None, 1, Path())], TaskConfig())
