"""DiPS (Murtaza et al., 2023): a decoder on frozen DINO, trained on pixels sampled from discriminative proposals."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.nn.vit import DINO_MODEL, FrozenViT
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.crops import CROP_SIZE
from wsoldeploy.training.methods.base import Method, ScheduleConfig
from wsoldeploy.training.methods.network import MapBatch, normalize_min_max
from wsoldeploy.training.methods.published.dips_losses import IGNORE_INDEX, compute_crf_loss, sample_pixel_labels
from wsoldeploy.training.methods.published.dips_proposals import ProposalDataset, compute_attention_maps
from wsoldeploy.training.methods.published.trunks import BackboneOptions
from wsoldeploy.utils.schemas import UnitInterval

_OUT_BLOCKS = (-4, -3, -2, -1)  # the classifier uses their CLS tokens, and the decoder the last block's patches


class DipsOptions(BackboneOptions):
    backbone: str = DINO_MODEL
    proposal_count: int = Field(default=2, ge=1, le=10, alias="proposals")
    foreground_pixel_count: PositiveInt = Field(default=300, alias="foreground_pixels")
    background_pixel_count: PositiveInt = Field(default=300, alias="background_pixels")
    foreground_fraction: UnitInterval = Field(default=0.15, alias="foreground_share")
    background_fraction: UnitInterval = Field(default=0.8, alias="background_share")
    pixel_weight: NonNegativeFloat = 1.0
    crf_weight: NonNegativeFloat = 2e-9


class _Head(nn.Module):
    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(len(_OUT_BLOCKS) * width, class_count).requires_grad_(False)
        self.decoder = nn.Sequential()
        for stage_channels, out_channels in pairwise([width, width // 2, width // 4, width // 8, 2]):
            self.decoder.append(nn.Upsample(scale_factor=2))
            for in_channels in (stage_channels, out_channels):
                self.decoder.extend(
                    [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels), nn.ReLU()]
                )
        del self.decoder[-1]  # a ReLU on the logits would block their gradient


class Dips(Method[DipsOptions]):
    method_name = "dips"
    map_scale = "min-max"
    ranking = "largest"
    options_class = DipsOptions
    default_schedule = ScheduleConfig(epochs=6, batch_size=16, learning_rate=0.002)
    backbone: FrozenViT
    head: _Head

    def __init__(self, classes: Sequence[str], options: DipsOptions) -> None:
        super().__init__(classes, options)
        self.attach_backbone(FrozenViT(options.backbone, CROP_SIZE, _OUT_BLOCKS), options.backbone, CROP_SIZE)
        self.head = _Head(self.backbone.vit.embed_dim, len(classes))

    def build_dataset(self, context: TrainingContext) -> ProposalDataset:
        return ProposalDataset(context, self.backbone, self.classes, self.options.proposal_count)

    def initialize_weights(self, dataset: ProposalDataset, context: TrainingContext) -> None:
        self.head.classifier.load_state_dict(dataset.classifier.state_dict())

    def compute_loss(self, *batch: Tensor) -> Tensor:
        (images, box_masks, map_indices), options = batch, self.options
        with enable_autocast(images.device.type):
            tokens, attention = self.backbone.forward_with_attention(images)
            logits = self._decode_logits(tokens)
        maps = compute_attention_maps(attention, CROP_SIZE)[torch.arange(len(images)), map_indices]
        counts = options.foreground_pixel_count, options.background_pixel_count
        labels = sample_pixel_labels(
            maps, box_masks, counts, (options.foreground_fraction, options.background_fraction)
        )
        pixel_loss = functional.cross_entropy(logits, labels, ignore_index=IGNORE_INDEX)
        return options.pixel_weight * pixel_loss + options.crf_weight * compute_crf_loss(logits.softmax(dim=1), images)

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        scores = self.head.classifier(features[:, 0]).float().softmax(dim=1)
        foreground = self._decode_logits(features).softmax(dim=1)[:, 1:]
        return MapBatch(scores, self.select_map_classes(scores, class_index)[:, :1], normalize_min_max(foreground))

    def _decode_logits(self, tokens: Tensor) -> Tensor:
        last_block_patches = tokens[:, 1:, -self.backbone.vit.embed_dim :]
        feature_map = last_block_patches.unflatten(1, (self.backbone.grid_size,) * 2).permute(0, 3, 1, 2)
        logits = self.head.decoder(feature_map).float()
        return logits if logits.shape[-1] == CROP_SIZE else self.upsample_maps(logits)
