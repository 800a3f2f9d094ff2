"""Base classes of the published methods that fine-tune a classifier, and normalize its maps per image."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.crops import CROP_SIZE, CropDataset
from wsoldeploy.training.methods.base import Method, ScheduleConfig
from wsoldeploy.training.methods.network import MapBatch, gather_class_maps, normalize_min_max
from wsoldeploy.training.methods.published.trunks import BackboneOptions, ConvOptions, ConvTrunk, VitOptions, VitTrunk


class ClassifierOutput(NamedTuple):
    logits: Tensor  # image, class
    maps: Tensor  # image, channel, row, column; the input of `compute_cam`


class ClassifierMethod[Options: BackboneOptions](Method[Options]):
    """The whole network is trainable, so the frozen `backbone` is the identity."""

    map_scale = "min-max"
    ranking = "largest"  # as in the papers; a transformer's map has small peaks on the background
    has_single_map: ClassVar[bool] = False  # for a map that is class-agnostic, or costs a pass per class

    def __init__(self, classes: Sequence[str], options: Options) -> None:
        super().__init__(classes, options)
        self.attach_backbone(nn.Identity(), options.backbone, CROP_SIZE)

    @abstractmethod
    def forward_classifier(self, images: Tensor) -> ClassifierOutput: ...

    def compute_cam(self, output: ClassifierOutput, class_indices: Tensor) -> Tensor:
        return gather_class_maps(output.maps, class_indices)

    def compute_classifier_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        return functional.cross_entropy(self.forward_classifier(images).logits, class_indices)

    def get_trainable_module(self) -> nn.Module:
        return self

    def build_dataset(self, context: TrainingContext) -> CropDataset:
        return CropDataset(context, self.classes)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        with enable_autocast(batch[0].device.type):
            return self.compute_classifier_loss(*batch)

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        output = self.forward_classifier(features)
        scores = output.logits.float().softmax(dim=1)
        class_indices = self.select_map_classes(scores, class_index)
        class_indices = class_indices[:, :1] if self.has_single_map else class_indices
        maps = self.upsample_maps(self.compute_cam(output, class_indices).float())
        return MapBatch(scores, class_indices, normalize_min_max(maps))


class ConvClassifierMethod[Options: ConvOptions](ClassifierMethod[Options]):
    default_schedule = ScheduleConfig(epochs=6, batch_size=16, learning_rate=0.0002, optimizer="sgd", weight_decay=1e-4)

    def __init__(self, classes: Sequence[str], options: Options) -> None:
        super().__init__(classes, options)
        self.trunk = ConvTrunk(options)

    def get_high_lr_modules(self) -> Sequence[nn.Module]:
        return [self.trunk.stages[-1], self.head]


class VitClassifierMethod[Options: VitOptions](ClassifierMethod[Options]):
    """Classifies from the patch tokens."""

    # At the papers' 5e-5, a short schedule leaves the pretrained attention on background patches.
    default_schedule = ScheduleConfig(epochs=8, batch_size=8, learning_rate=2e-4)
    head: nn.Conv2d

    def __init__(self, classes: Sequence[str], options: Options) -> None:
        super().__init__(classes, options)
        self.trunk = VitTrunk(options)
        self.head = nn.Conv2d(self.trunk.vit.embed_dim, len(classes), 3, padding=1)


def pool_globally(maps: Tensor) -> Tensor:
    return maps.float().mean(dim=(2, 3))
