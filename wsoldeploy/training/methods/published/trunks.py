"""The pretrained CNNs and vision transformers that the published methods fine-tune."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from timm.models.resnet import ResNet
from timm.models.vgg import VGG
from torch import Tensor, nn

from wsoldeploy.nn.pretrained import InputNormalizer, load_timm_model
from wsoldeploy.nn.vit import load_vit, run_block
from wsoldeploy.training.datasets.crops import CROP_SIZE
from wsoldeploy.training.methods.base import MethodOptions
from wsoldeploy.utils.errors import InputError

_CLASSIFIER_MAP_SIZE = 7


class BackboneOptions(MethodOptions):
    backbone: str  # a timm name


class ConvOptions(BackboneOptions):
    backbone: str = "resnet50.tv_in1k"
    frozen_stage_count: int = Field(default=3, ge=0, le=4, alias="frozen")  # of five; three halve the step time
    # With ImageNet's batch norm statistics, an object has stronger activations than its background.
    freezes_batch_norms: bool = Field(default=True, alias="fixed_norms")
    map_size: Literal[14, 28] = Field(default=14, alias="cells")
    # Added to all initial classifier weights. Softmax is invariant to it, but it restores the object in the maps,
    # where it would otherwise cancel out between a few similar classes.
    shared_weight: NonNegativeFloat = 0.03


class VitOptions(BackboneOptions):
    backbone: str = "deit_small_patch16_224.fb_in1k"
    frozen_block_count: NonNegativeInt = Field(default=8, alias="frozen")  # also freezes the embedding
    drop_path: float = Field(default=0.1, ge=0, lt=1)


class ConvTrunk(InputNormalizer):
    """A ResNet or VGG as five stages of blocks, with reduced stride. Its input is normalized images."""

    def __init__(self, options: ConvOptions) -> None:
        super().__init__()
        network = load_timm_model(options.backbone)
        split_stages = {ResNet: _split_resnet_stages, VGG: _split_vgg_stages}.get(type(network))
        if not split_stages:
            raise InputError(
                f"`backbone` must be one of timm's ResNets or VGGs for this method, not {options.backbone}."
            )
        self.register_statistics(network.pretrained_cfg)
        self.stages: Any = nn.ModuleList(split_stages(network, options.map_size // (2 * _CLASSIFIER_MAP_SIZE)))
        self.channel_counts: list[int] = [entry["num_chs"] for entry in network.feature_info[: len(self.stages)]]
        frozen_stages = self.stages[: options.frozen_stage_count].requires_grad_(False)
        batch_norms = [module for module in self.stages.modules() if isinstance(module, nn.BatchNorm2d)]
        self._eval_modules: list[nn.Module] = [*frozen_stages, *(batch_norms if options.freezes_batch_norms else [])]
        self.stages.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._eval_modules:
            module.eval()
        return self

    def forward(self, features: Tensor) -> Tensor:
        for stage in self.stages:
            features = stage(features)
        return features


class VitTrunk(InputNormalizer):
    def __init__(self, options: VitOptions) -> None:
        super().__init__()
        self.vit = load_vit(options.backbone, num_classes=0, img_size=CROP_SIZE, drop_path_rate=options.drop_path)
        self.register_statistics(self.vit.pretrained_cfg)
        self.depth, self.grid_size = len(self.vit.blocks), self.vit.patch_embed.grid_size[0]
        if options.frozen_block_count >= self.depth:
            raise InputError(
                f"The setting 'frozen' must be below {self.depth}, the depth of {options.backbone}, "
                f"not {options.frozen_block_count}."
            )
        if options.frozen_block_count:
            self.vit.requires_grad_(False)
            for module in (self.vit.blocks[options.frozen_block_count :], self.vit.norm):
                module.requires_grad_(True)

    def embed_images(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(self.normalize_images(images))))
        return tokens

    def forward(self, tokens: Tensor, normalize_attention: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Return the last feature map. `normalize_attention` receives each block's index and attention logits."""
        for block_index, block in enumerate(self.vit.blocks):
            tokens, _ = run_block(block, tokens, partial(normalize_attention, block_index))
        return self.reshape_to_grid(self.vit.norm(tokens).transpose(1, 2))

    def reshape_to_grid(self, tensor: Tensor) -> Tensor:
        """Replace a last axis of tokens with the rows and columns of the patches."""
        grid: Tensor = tensor[..., -(self.grid_size**2) :].unflatten(-1, (self.grid_size, self.grid_size))
        return grid


def _split_resnet_stages(network: Any, unstrided_count: int) -> list[nn.Sequential]:
    layers = [network.layer1, network.layer2, network.layer3, network.layer4]
    for first_block in (layer[0] for layer in layers[-unstrided_count:]):
        for module in first_block.modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
        if isinstance(first_block.downsample[0], nn.AvgPool2d):  # the ResNet-D variants stride there
            first_block.downsample[0] = nn.Identity()
    return [nn.Sequential(network.conv1, network.bn1, network.act1, network.maxpool), *layers]


def _split_vgg_stages(network: Any, unstrided_count: int) -> list[nn.Sequential]:
    stages: list[Any] = [nn.Sequential()]
    for module in network.features:
        if isinstance(module, nn.Conv2d):
            stages[-1].append(nn.Sequential())
        stages[-1][-1].append(module)
        if isinstance(module, nn.MaxPool2d):
            stages.append(nn.Sequential())
    for stage in stages[-1 - unstrided_count : -1]:
        del stage[-1][-1]  # the pooling layer
    return stages[:-1]
