"""The `Engine` of a torch network, on which validation runs the deployed predictors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from wsoldeploy.inference.engine import DetectorOutput, MapOutput, MultiLabelOutput, NetworkOutput
from wsoldeploy.nn.devices import limit_torch_threads
from wsoldeploy.training.methods.network import TOP1_CLASS_INDEX, DetectionBatch, LocalizationNetwork
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.vision.types import Pixels


class _CachedFeatures(NamedTuple):
    inputs: Sequence[Pixels]  # keeps the ID that is the cache key in use
    features: list[Tensor]


@dataclass(frozen=True)
class TorchEngine:
    """Caches the frozen backbone's features for each `inputs` object. Masks are not suppressed by class score.

    `fold` selects the head of a cross-validated network. Copies from `dataclasses.replace` share the cache.
    """

    network: LocalizationNetwork
    fold: int | None = None
    feature_cache: dict[tuple[int, torch.device, bool], _CachedFeatures] = field(default_factory=dict)

    def cache_features(self, all_inputs: Iterable[Sequence[Pixels]]) -> None:
        """Run the backbone on one image per core, which is faster than `run_batch` on all cores."""
        self.network.eval()
        with limit_torch_threads():
            list(map_in_order(self._get_features, all_inputs))

    @torch.no_grad()
    def run_batch(self, inputs: Sequence[Pixels], class_index: int | None) -> Iterator[NetworkOutput]:
        network, device = self.network.eval(), next(self.network.parameters()).device
        class_tensor = torch.tensor(TOP1_CLASS_INDEX if class_index is None else class_index, device=device)
        for input_features in self._get_features(inputs):
            batch = network.predict_out_of_fold(input_features.to(device), class_tensor, self.fold)
            scores = batch.scores[0].cpu().numpy()
            if isinstance(batch, DetectionBatch):
                yield DetectorOutput(scores, batch.detections[0].cpu().numpy())
            elif network.task.is_multi_label:
                tensors = batch.class_indices, batch.maps, network.find_present_maps(batch)
                yield MultiLabelOutput(scores, *(tensor[0].cpu().numpy() for tensor in tensors))
            else:
                yield MapOutput(scores, int(batch.class_indices[0, 0]), batch.maps[0, 0].cpu().numpy().copy())

    @torch.no_grad()
    def _get_features(self, inputs: Sequence[Pixels]) -> list[Tensor]:
        device = next(self.network.parameters()).device
        # A GPU rounds differently from the CPU, on which the export is checked.
        key = id(inputs), device, self.network.merges_tokens
        if key not in self.feature_cache:
            features = [self.network.backbone(torch.tensor(pixels[None], device=device)).cpu() for pixels in inputs]
            self.feature_cache[key] = _CachedFeatures(inputs, features)
        return self.feature_cache[key].features
