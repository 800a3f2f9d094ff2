"""Any timm or transformers image model as a frozen encoder."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional

from wsoldeploy.inference.hub import download_file
from wsoldeploy.nn.pretrained import InputNormalizer, wrap_load_errors
from wsoldeploy.nn.vit_checkpoint import Tensors, assign_tensors, infer_vit_arguments, is_timm_vit, map_tensors
from wsoldeploy.utils.errors import InputError

logger = logging.getLogger(__name__)

_PREFIXES = ("hf:", "hf-hub:", "hf_hub:", "local-dir:")
_CONFIG_FILENAME, _PREPROCESSOR_FILENAME = "config.json", "preprocessor_config.json"
_WEIGHTS_FILENAMES = ("model.safetensors", "pytorch_model.bin")
_INPUT_SIZE = 224
_MAX_GRID_SIZE = 16
_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_H_OPTIMUS_STATISTICS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_H_OPTIMUS_SIGNATURE = ("vit_giant_patch14_reg4_dinov2", 224)  # DINOv2's own weights are for 518 pixels


class PretrainedEncoder(InputNormalizer):
    """Any timm or transformers image model, as a grid of tokens from two thirds of its depth and from its last stage.

    `name` is a timm name, `hf:owner/repo` or a directory. No code from a repository is executed.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        with wrap_load_errors(name, "check its files" if Path(name).is_dir() else "check the name and the network"):
            self.network, config = _load_network(name)
            self.network.requires_grad_(False).eval()
            self.input_size: int = config["size"]
            self.register_statistics(config)
            stages = self._compute_stages(torch.zeros(1, self.input_size, self.input_size, 3))
        self.grid_size = min(_MAX_GRID_SIZE, stages[0].shape[-1])
        self.channel_count = sum(stage.shape[1] for stage in stages)

    def forward(self, images: Tensor) -> Tensor:
        grid_shape = (self.grid_size, self.grid_size)
        stages = (functional.interpolate(stage, grid_shape, mode="bilinear") for stage in self._compute_stages(images))
        stage_tokens = (stage.flatten(2).transpose(1, 2) for stage in stages)
        return torch.cat([functional.layer_norm(tokens, tokens.shape[-1:]) for tokens in stage_tokens], dim=-1)

    def _compute_stages(self, images: Tensor) -> list[Tensor]:
        """Return two feature maps, channels first."""
        pixels = self.normalize_images(images)
        if hasattr(self.network, "feature_info"):
            stages = zip(self.network(pixels), self.network.feature_info.channels(), strict=True)
            return [stage if stage.shape[1] == channels else stage.permute(0, 3, 1, 2) for stage, channels in stages]
        hidden_states = self.network(pixel_values=pixels, output_hidden_states=True).hidden_states
        return [_reshape_to_feature_map(hidden_states[index]) for index in _select_stage_indices(len(hidden_states))]


def _load_network(name: str) -> tuple[Any, dict[str, Any]]:
    """Return the network, and its input `size`, `mean` and `std`."""
    repository = next((name.removeprefix(prefix) for prefix in _PREFIXES if name.startswith(prefix)), name)
    if Path(repository).is_dir():
        config_path, timm_name = Path(repository, _CONFIG_FILENAME), f"local-dir:{repository}"
        if not config_path.is_file():
            raise InputError(f"`backbone` {repository} has no {_CONFIG_FILENAME}: copy it too from the repository.")
    elif "/" in repository:
        if repository.count("/") > 1 or repository.startswith(("/", ".", "~")):
            raise InputError(f"`backbone` {repository} is neither a directory nor hf:owner/repo.")
        config_path = download_file(repository, _CONFIG_FILENAME, "Check the name and the network.")
        timm_name = f"hf-hub:{repository}"
    else:
        return _load_timm_network(repository, _create_skeleton(repository))
    config = json.loads(config_path.read_bytes())
    if "architecture" in config:
        return _load_timm_repository(timm_name, repository, config)
    return _load_transformers_network(repository)


def _load_transformers_network(repository: str) -> tuple[Any, dict[str, Any]]:
    from transformers import AutoModel  # slow to import

    # The default is the checkpoint's type, and ONNX Runtime has few kernels for bfloat16.
    network = AutoModel.from_pretrained(repository, dtype=torch.float32, trust_remote_code=False)
    statistics = _IMAGENET_STATISTICS | _read_preprocessor_statistics(repository)
    return getattr(network, "vision_model", network), {"size": _INPUT_SIZE, **statistics}


def _load_timm_repository(name: str, repository: str, config: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    skeleton = _create_skeleton(name)
    is_plain_vit = not skeleton.pretrained_cfg.get("hf_hub_filename") and type(skeleton) is VisionTransformer
    weights_path = _find_weights_file(repository) if is_plain_vit else None
    tensors = map_tensors(weights_path) if weights_path else {}
    if not is_timm_vit(tensors):
        return _load_timm_network(name, skeleton)
    arguments = infer_vit_arguments(tensors, skeleton, config)
    network, input_config = _load_timm_network(name, skeleton, arguments, tensors)
    has_default_statistics = all(tuple(input_config[key]) == value for key, value in _IMAGENET_STATISTICS.items())
    if has_default_statistics and (config["architecture"], arguments.get("img_size")) == _H_OPTIMUS_SIGNATURE:
        statistics = _read_preprocessor_statistics(repository)
        if not statistics:
            logger.info("Normalizing the input of %s with the mean and std of H-optimus", repository)
        input_config |= statistics or _H_OPTIMUS_STATISTICS
    return network, input_config


def _load_timm_network(
    name: str, skeleton: Any, arguments: Mapping[str, Any] | None = None, tensors: Tensors | None = None
) -> tuple[Any, dict[str, Any]]:
    """`arguments` override those with which `skeleton` was created. `tensors` are the weights, if they are known."""
    config, options = skeleton.pretrained_cfg, dict(arguments or {})
    size = _INPUT_SIZE
    if config.get("fixed_input_size"):
        size = config["input_size"][-1]
        options.pop("img_size", None)  # timm takes it from `config`, and resamples the position embedding if needed
    elif "img_size" in options and not skeleton.dynamic_img_size:
        size = options["img_size"]
    if size > 2 * _INPUT_SIZE:  # DINOv2's 518 pixels would cost five times as much, for context that is not needed
        size = options["img_size"] = _INPUT_SIZE
    stage_count = options.get("depth", len(skeleton.feature_info))
    options["out_indices"] = [index - stage_count for index in _select_stage_indices(stage_count)]
    input_config = {**config, "size": size}
    if tensors:  # timm would initialize up to a billion parameters at random, and read a second copy of them
        network = _create_skeleton(name, features_only=True, **options)
        if assign_tensors(network.model, tensors):
            return network, input_config
    return timm.create_model(name, pretrained=True, features_only=True, **options), input_config


def _create_skeleton(name: str, **options: Any) -> Any:
    with torch.device("meta"):
        return timm.create_model(name, **options)


def _find_weights_file(repository: str) -> Path | None:
    if Path(repository).is_dir():
        return next(filter(Path.is_file, (Path(repository, filename) for filename in _WEIGHTS_FILENAMES)), None)
    for filename in _WEIGHTS_FILENAMES:
        with suppress(huggingface_hub.errors.EntryNotFoundError):
            return Path(huggingface_hub.hf_hub_download(repository, filename))
    return None


def _read_preprocessor_statistics(repository: str) -> dict[str, Any]:
    """Return `mean` and `std`, as far as the repository has a preprocessor configuration that states them."""
    from transformers.utils.hub import cached_file  # slow to import

    path = cached_file(repository, _PREPROCESSOR_FILENAME, _raise_exceptions_for_missing_entries=False)
    config = json.loads(Path(path).read_bytes()) if path else {}
    return {key: config[f"image_{key}"] for key in _IMAGENET_STATISTICS if f"image_{key}" in config}


def _select_stage_indices(stage_count: int) -> list[int]:
    return [min(stage_count - 2, 2 * stage_count // 3), stage_count - 1]


def _reshape_to_feature_map(features: Tensor) -> Tensor:
    """A transformer's patch tokens follow its class and register tokens."""
    if features.ndim == 4:
        return features
    grid_size = int(features.shape[1] ** 0.5)
    return features[:, -(grid_size**2) :].transpose(1, 2).reshape(-1, features.shape[2], grid_size, grid_size)
