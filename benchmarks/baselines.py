"""The tools that wsoldeploy is compared with, each in its fastest configuration.

Usage: python benchmarks/baselines.py BASELINE DIRECTORY [MAX_IMAGE_COUNT]

Prints the images per second on a directory of JPEGs, including decoding, after a warm-up. No file is written.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from wsoldeploy import Localizer  # before onnxruntime, so that its telemetry is off

BATCH_SIZE = 8
Runner = Callable[[list[Path]], object]


def load_resnet() -> tuple:
    """Return ResNet-50, channels last, and the mean and the standard deviation of its 8-bit input."""
    import timm
    import torch

    model = timm.create_model("resnet50.tv_in1k", pretrained=True).eval().to(memory_format=torch.channels_last)
    return model, *(255 * torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))


def _create_resnet_runner(create_cam_function: Callable) -> Runner:
    import torch

    model, mean, std = load_resnet()
    compute_cams = create_cam_function(model)

    def process_images(paths: list[Path]) -> None:
        for batch in batched(paths, BATCH_SIZE, strict=False):
            images = [cv2.resize(cv2.imread(str(path)), (224, 224))[..., ::-1] for path in batch]
            compute_cams(((torch.from_numpy(np.stack(images)) - mean) / std).permute(0, 3, 1, 2))

    return process_images


def create_torch_cam(model) -> Callable:
    import torch
    from torchcam.methods import CAM

    extractor = CAM(model, "layer4", "fc")

    @torch.inference_mode()
    def compute_cams(batch):
        scores = model(batch)
        return extractor(scores.argmax(dim=1).tolist(), scores)

    return compute_cams


def _create_grad_cam(model) -> Callable:
    from pytorch_grad_cam import GradCAM

    return partial(GradCAM(model, [model.layer4[-1]]), targets=None)


def _create_onnx_runner() -> Runner:
    """Run the default model in float32, in a plain ONNX Runtime session on all cores."""
    import onnxruntime
    from joblib import cpu_count

    from wsoldeploy.inference.model_file import get_float32_model_path, load_model_file

    model, options = load_model_file("objects"), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cpu_count(), 3
    session = onnxruntime.InferenceSession(get_float32_model_path(model), options, providers=["CPUExecutionProvider"])

    def process_images(paths: list[Path]) -> None:
        for path in paths:
            pixels = cv2.resize(cv2.imread(str(path)), (model.manifest.input.size,) * 2)[None, ..., ::-1]
            cv2.connectedComponentsWithStats(session.run(["masks"], {"images": pixels.copy()})[0][0, 0].view(np.uint8))

    return process_images


def _create_discovery_runner(method: str) -> Runner:
    """Run LOST or TokenCut in float32 torch on all cores, up to the scores of the patches."""
    import scipy.linalg
    import timm
    import torch

    vit, outputs = timm.create_model("vit_small_patch16_224.dino", pretrained=True, dynamic_img_size=True).eval(), []
    vit.blocks[-1].attn.qkv.register_forward_hook(lambda _, inputs, output: outputs.append(output))
    mean, std = (255 * torch.tensor(vit.pretrained_cfg[name]) for name in ("mean", "std"))

    @torch.inference_mode()
    def process_images(paths: list[Path]) -> None:
        for path in paths:
            pixels = ((torch.from_numpy(cv2.imread(str(path))).flip(2) - mean) / std).permute(2, 0, 1)
            vit(torch.nn.functional.pad(pixels, (0, -pixels.shape[2] % 16, 0, -pixels.shape[1] % 16))[None])
            keys = outputs.pop()[0, 1:].chunk(3, dim=1)[1]
            if method == "lost":
                similarity = keys @ keys.T
                candidates = (similarity > 0).sum(dim=1).argsort()[:100]
                similarity[candidates[similarity[candidates[0], candidates] > 0]].sum(dim=0)
            else:
                unit_keys = torch.nn.functional.normalize(keys)
                adjacency = np.where((unit_keys @ unit_keys.T).numpy() > 0.2, 1, 1e-5)
                degrees = np.diag(adjacency.sum(axis=1))
                scipy.linalg.eigh(degrees - adjacency, degrees, subset_by_index=[1, 2])

    return process_images


def _create_stream_runner() -> Runner:
    localizer = Localizer()
    return lambda paths: sum(1 for _ in localizer.stream(paths))


def _create_call_runner() -> Runner:
    localizer = Localizer()
    return lambda paths: sum(1 for _ in map(localizer, paths))


RUNNER_FACTORIES: dict[str, Callable[[], Runner]] = {
    "torch-cam": partial(_create_resnet_runner, create_torch_cam),
    "grad-cam": partial(_create_resnet_runner, _create_grad_cam),
    "onnx-loop": _create_onnx_runner,
    "lost": partial(_create_discovery_runner, "lost"),
    "tokencut": partial(_create_discovery_runner, "tokencut"),
    "stream": _create_stream_runner,  # wsoldeploy's Python API, timed in the same way
    "calls": _create_call_runner,
}


def measure_throughput(name: str, directory: Path, max_image_count: int | None = None) -> float:
    process_images, paths = RUNNER_FACTORIES[name](), sorted(directory.iterdir())[:max_image_count]
    process_images(paths[:BATCH_SIZE])
    start_time = time.perf_counter()
    process_images(paths)
    return len(paths) / (time.perf_counter() - start_time)


if __name__ == "__main__":
    if not sys.argv[2:]:
        sys.exit(__doc__)
    print(measure_throughput(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])))
