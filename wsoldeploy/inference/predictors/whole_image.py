"""The predictors that resize the whole image to one network input."""

from collections.abc import Iterable
from typing import cast

from wsoldeploy.inference.engine import DetectorOutput, MapOutput, NetworkOutput
from wsoldeploy.inference.predictions import DetectorPrediction, MapPrediction, MapPredictionWithBackground
from wsoldeploy.inference.predictors.base import Predictor, PreparedImage
from wsoldeploy.vision.regions import CLASS_COLUMN, rasterize_detections


class MapPredictor(Predictor):
    def postprocess(
        self, prepared: PreparedImage, outputs: Iterable[NetworkOutput], class_index: int | None
    ) -> MapPrediction:
        ((scores, map_class_index, score_map, is_present),) = cast(Iterable[MapOutput], outputs)
        model_input = prepared.inputs[0]
        prediction_class = MapPredictionWithBackground if self.spec.task.is_anomaly else MapPrediction
        return prediction_class(self.spec, prepared.image, score_map, model_input, scores, map_class_index, is_present)


class DetectorPredictor(Predictor):
    def postprocess(
        self, prepared: PreparedImage, outputs: Iterable[NetworkOutput], class_index: int | None
    ) -> DetectorPrediction:
        ((scores, detections),) = cast(Iterable[DetectorOutput], outputs)
        class_index = int(detections[0, CLASS_COLUMN]) if class_index is None else class_index
        score_map, model_input = rasterize_detections(detections, self.spec.input_size), prepared.inputs[0]
        return DetectorPrediction(self.spec, prepared.image, score_map, model_input, scores, class_index, detections)
