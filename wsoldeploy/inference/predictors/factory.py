"""Selection of a model's predictor. Inference, validation and the export check all use it."""

from wsoldeploy.inference.predictors.anomaly import AnomalyPredictor
from wsoldeploy.inference.predictors.base import Predictor
from wsoldeploy.inference.predictors.multi_label import MultiLabelPredictor
from wsoldeploy.inference.predictors.tiled import TiledPredictor
from wsoldeploy.inference.predictors.whole_image import DetectorPredictor, MapPredictor
from wsoldeploy.inference.spec import ModelSpec


def create_predictor(spec: ModelSpec, mpp: float | None = None, max_window_count: int | None = None) -> Predictor:
    if spec.task.tiling:
        return TiledPredictor(spec, spec.task.tiling, mpp, max_window_count)
    if spec.task.multiscale:
        return AnomalyPredictor(spec, spec.task.multiscale, max_window_count)
    if spec.task.is_multi_label:
        return MultiLabelPredictor(spec)
    return DetectorPredictor(spec) if spec.kind == "detector" else MapPredictor(spec)
