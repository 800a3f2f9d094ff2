"""Feature extraction with a frozen backbone."""

import copy
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from joblib import cpu_count

from wsoldeploy.inference.graph.external_data import create_graph_session
from wsoldeploy.inference.graph.quantization import calibrate_model, quantize_model
from wsoldeploy.inference.runtime import get_max_weight_bits
from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.nn.encoders import WindowEncoder
from wsoldeploy.nn.onnx_export import export_module
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.utils.pipelines import Batcher
from wsoldeploy.vision.images import ImageSource, load_model_input
from wsoldeploy.vision.types import FloatArray, Pixels

FeatureExtractor = Callable[[Pixels], FloatArray]  # thread-safe; from one image to its tokens
FrozenBackbone = FrozenViT | WindowEncoder

_MAX_BATCH_SIZE = 16


def create_feature_extractor(
    backbone: FrozenBackbone, calibration_images: Iterable[ImageSource], device: str
) -> FeatureExtractor:
    """On a CPU, use the int8 graph: it is several times as fast as torch, and rounds like the deployed model."""
    if device == "cuda":
        return create_torch_feature_extractor(backbone, device)
    image = torch.zeros(1, backbone.input_size, backbone.input_size, 3, dtype=torch.uint8)
    model = export_module(backbone, {"images": image}, {}, ["tokens"])  # a fixed batch size exports faster
    calibrate_model(model, (load_model_input(image, backbone.input_size) for image in calibration_images))
    quantize_model(model, get_max_weight_bits())
    session = create_graph_session(model)
    return lambda pixels: session.run(None, {"images": pixels[None]})[0][0]


def create_torch_feature_extractor(backbone: FrozenBackbone, device: str) -> FeatureExtractor:
    # With these as its memo, `deepcopy` does not duplicate the frozen weights in the CPU's memory.
    parameters = {
        id(parameter): torch.nn.Parameter(parameter.detach().to(device), requires_grad=False)
        for parameter in backbone.parameters()
    }
    network = copy.deepcopy(backbone, parameters).to(device)

    def encode_images(images: Sequence[Pixels]) -> list[FloatArray]:
        with torch.no_grad(), enable_autocast(device):
            return list(network(torch.tensor(np.stack(images), device=device)).float().cpu().numpy())

    return (lambda pixels: encode_images([pixels])[0]) if device == "cpu" else batch_feature_extractor(encode_images)


def batch_feature_extractor(encode_images: Callable[[Sequence[Pixels]], list[FloatArray]]) -> FeatureExtractor:
    """Combine the calls of concurrent workers. All batches have one size, so that no token depends on the load."""
    batch_size = min(cpu_count(), _MAX_BATCH_SIZE)

    def encode_batch(shape: tuple[int, ...], images: list[Pixels]) -> list[FloatArray]:
        return encode_images(images + images[:1] * (batch_size - len(images)))[: len(images)]

    batcher = Batcher(encode_batch, batch_size)
    return lambda pixels: batcher.submit(pixels.shape, pixels).result()
