"""Export of a network to a model file: the threshold, the ONNX graph, the export check and the manifest."""

from collections.abc import Sequence
from typing import NamedTuple

from wsoldeploy.evaluation.threshold import EpochMetrics, select_best_epoch
from wsoldeploy.inference.graph.quantization import calibrate_model
from wsoldeploy.inference.graph.serialization import SerializedModel, serialize_model
from wsoldeploy.inference.manifest import (
    AnomalyEntry,
    CorrectionsEntry,
    Curves,
    InputEntry,
    Manifest,
    MultiLabelEntry,
    ThresholdEntry,
    TissueEntry,
)
from wsoldeploy.training.export.check import check_export, check_token_merging, create_graph_engine
from wsoldeploy.training.validation import ValidationResult, Validator
from wsoldeploy.utils.sampling import subsample_evenly

_CALIBRATION_INPUT_COUNT = 32


class ModelMetadata(NamedTuple):
    name: str
    description: str
    license: str
    threshold_source: str = ""
    history: Sequence[EpochMetrics] = ()
    negative_class: str | None = None  # whose images must get no box, if the model has no background class
    has_synthetic_positives: bool = False  # among the validation images
    corrections: CorrectionsEntry | None = None


def export_model(
    validator: Validator, metadata: ModelMetadata, hub_repositories: Sequence[str] = ()
) -> tuple[SerializedModel, ValidationResult]:
    """Export the validator's network. The tensors that `hub_repositories` hold are omitted from the file."""
    network = validator.network.cpu()
    validation = check_token_merging(validator)
    threshold, mean_iou, threshold_curve = validation.estimate
    model = network.export_onnx(threshold)
    inputs = [pixels for prepared in validator.prepared_images for pixels in prepared.inputs]
    calibrate_model(model, subsample_evenly(inputs, _CALIBRATION_INPUT_COUNT))
    engine = create_graph_engine(model, validator)
    export_check = check_export(model, engine, validator, threshold)
    evidence = validator.collect_evidence(validation, engine, metadata.negative_class)
    del engine  # serializing needs its memory
    manifest = Manifest(
        kind=network.kind,
        name=metadata.name,
        description=metadata.description,
        classes=network.classes,
        input=InputEntry(
            size=network.input_size,
            resize="tile-bilinear" if network.task.tiling else "squash-bilinear",
            intensity_range=network.intensity_range,
        ),
        tissue=TissueEntry.from_task(network.task),
        anomaly=AnomalyEntry.from_task(network.task),
        multi_label=MultiLabelEntry(
            class_thresholds=[round(value, 4) for value in network.get_class_thresholds().tolist()],
            negative_class=network.task.negative_class,
        )
        if network.task.is_multi_label
        else None,
        map_scale=network.map_scale,
        ranking=network.ranking,
        threshold=ThresholdEntry(
            value=threshold,
            source=metadata.threshold_source,
            image_count=len(validator.samples),
            mean_iou=round(mean_iou, 2),
        ),
        corrections=metadata.corrections,
        epoch=select_best_epoch(metadata.history) if metadata.history else None,
        curves=Curves(
            selection=[(epoch, round(metrics.mean_iou, 2)) for epoch, metrics in enumerate(metadata.history, start=1)],
            threshold=[(candidate, round(score, 2)) for candidate, score in threshold_curve],
        ),
        method=network.method_name,
        backbone=network.backbone_name,
        license=metadata.license,
        export_check=export_check,
        evidence=evidence.model_copy(update={"has_synthetic_positives": metadata.has_synthetic_positives}),
    )
    return serialize_model(model, manifest, hub_repositories), validation
