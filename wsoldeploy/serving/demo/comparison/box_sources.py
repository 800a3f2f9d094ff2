"""The pseudo boxes of one image. Those of the bundled photos are stored, so that they need no torch and no time.

`python -m wsoldeploy.serving.demo.comparison.box_sources` computes the stored ones again.
"""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import NamedTuple, cast

import cv2
from pydantic import BaseModel

from wsoldeploy.inference.predictions import WholeImagePrediction
from wsoldeploy.inference.predictors.multi_label import MultiLabelPrediction
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.base import ClassifierContext, SingleImageSource
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.pointing_game import mask_outside_box
from wsoldeploy.pseudo_labels.registry import load_source_class
from wsoldeploy.serving.demo.analysis import Analysis, AnalysisKey, Analyzer
from wsoldeploy.serving.demo.comparison.jobs import JobQueue, Outcome
from wsoldeploy.serving.demo.comparison.sources import convert_load_errors
from wsoldeploy.serving.demo.examples import DATA_DIRECTORY, list_featured_examples, list_photo_paths
from wsoldeploy.serving.model_pool import ModelPool
from wsoldeploy.utils.class_names import normalize_class_name
from wsoldeploy.utils.files import get_resource_path
from wsoldeploy.vision.boxes import denormalize_box
from wsoldeploy.vision.types import FloatArray, Xyxy

SOURCE_NAMES = ("selective-search", "lost", "tokencut", "clip", "detr")
FALLBACK_CLASSIFIER = "imagenet"  # for a model without named classes

_STORED_PATH = DATA_DIRECTORY / "pseudo_boxes.jsonl"
_MAX_REJECTED_BOX_COUNT = 25
_CAM_SIZE = 28


class Classification(BaseModel):
    class_name: str
    cam_peak: tuple[float, float]  # normalized x and y
    cam: list[list[int]]  # in percent


class PseudoBox(BaseModel):
    box: Xyxy | None
    scored_boxes: list[Xyxy]
    rejected_boxes: list[Xyxy]  # the first few
    proposal_count: int


class BoxOutcomes(NamedTuple):
    classification: Outcome[Classification]
    pseudo_boxes: dict[str, Outcome[PseudoBox]]  # by source
    classifier_name: str
    clip_name: str
    is_stored: bool


class _StoredEntry(BaseModel):
    photo: str
    requested_class: str
    classification: Classification
    pseudo_boxes: dict[str, PseudoBox]


class BoxSources:
    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer, self._jobs = analyzer, JobQueue[BaseModel]()
        self._stored_entries = {
            AnalysisKey(get_resource_path("examples") / entry.photo, FALLBACK_CLASSIFIER, entry.requested_class): entry
            for entry in map(_StoredEntry.model_validate_json, _STORED_PATH.read_bytes().splitlines())
        }

    def isolate_top_class(self, analysis: Analysis) -> Analysis:
        """A source gives one box, so a multi-label model is compared on one class."""
        prediction = analysis.prediction
        if not isinstance(prediction, MultiLabelPrediction) or len(prediction.present_indices) < 2:
            return analysis
        class_index = max(prediction.present_indices, key=lambda index: prediction.scores[index])
        return self._analyzer.analyze_image(analysis.key._replace(class_name=prediction.spec.classes[class_index]))

    def collect_outcomes(self, analysis: Analysis, clip_name: str, *, may_start: bool) -> BoxOutcomes:
        """Return at once with what is known. With `may_start`, the rest is computed in the background."""
        spec, key, clip_name = analysis.prediction.spec, analysis.key, " ".join(clip_name.split())
        if not spec.classes or spec.kind == "detector":
            key = AnalysisKey(key.path, FALLBACK_CLASSIFIER)

        def poll_job[Value: BaseModel](job_key: Hashable, function: Callable[[], Value]) -> Outcome[Value]:
            outcome = self._jobs.poll_job(job_key, function) if may_start else self._jobs.get_outcome(job_key)
            return cast(Outcome[Value], outcome)

        stored = self._stored_entries.get(key)
        classification = (
            Outcome(stored.classification) if stored else poll_job(key, partial(classify_image, self._analyzer, key))
        )
        pseudo_boxes: dict[str, Outcome[PseudoBox]] = {}
        for name in SOURCE_NAMES:
            prompt = clip_name if name == "clip" else ""
            if stored and not prompt:
                pseudo_boxes[name] = Outcome(stored.pseudo_boxes[name])
            elif classification.value:
                function = partial(find_pseudo_box, self._analyzer, key, name, prompt)
                pseudo_boxes[name] = poll_job((key, name, prompt), function)
            else:
                pseudo_boxes[name] = Outcome(error=classification.error)
        clip_name = clip_name or (classification.value.class_name if classification.value else "")
        return BoxOutcomes(classification, pseudo_boxes, key.model_name, clip_name, stored is not None)


def classify_image(analyzer: Analyzer, key: AnalysisKey) -> Classification:
    prediction = cast(WholeImagePrediction, analyzer.analyze_image(key).prediction)
    score_map, (height, width) = prediction.score_map, prediction.score_map.shape
    row, column = divmod(int(score_map.argmax()), width)
    return Classification(
        class_name=normalize_class_name(prediction.spec.labels[prediction.class_index]),
        cam_peak=((column + 0.5) / width, (row + 0.5) / height),
        cam=cv2.resize(100 * score_map, (_CAM_SIZE, _CAM_SIZE), interpolation=cv2.INTER_AREA).astype(int).tolist(),
    )


def find_pseudo_box(analyzer: Analyzer, key: AnalysisKey, source_name: str, prompt: str = "") -> PseudoBox:
    """`key` names the classifier of the pointing game. `prompt` replaces the name of its class."""
    analysis, classifier = analyzer.analyze_image(key), analyzer.load_localizer(key.model_name)
    prediction, classification = cast(WholeImagePrediction, analysis.prediction), classify_image(analyzer, key)

    def score_box(box: FloatArray) -> float:
        masked_prediction = classifier.predict_raw(mask_outside_box(prediction.model_input, box))
        return float(masked_prediction.class_scores[prediction.class_index])

    def scale_box(box: FloatArray) -> Xyxy:
        return denormalize_box(box.tolist(), prediction.image.size)

    context = ClassifierContext(prompt or classification.class_name, classification.cam_peak, score_box)
    selection = _load_source(source_name).annotate_image(analysis.image_source, context)
    return PseudoBox(
        box=None if selection.selected is None else scale_box(selection.selected),
        scored_boxes=list(map(scale_box, selection.scored)),
        rejected_boxes=list(map(scale_box, selection.rejected[:_MAX_REJECTED_BOX_COUNT])),
        proposal_count=len(selection.scored) + len(selection.rejected),
    )


@cache
def _load_source(name: str) -> SingleImageSource:
    with convert_load_errors():
        source = cast(SingleImageSource, load_source_class(name)(SourceConfig(name), [], TaskConfig(), "cpu"))
        source.load_models()
    return source


def _write_stored_entries() -> None:
    analyzer, lines = Analyzer(ModelPool([], "cpu")), []
    keys = [AnalysisKey(path, FALLBACK_CLASSIFIER) for path in list_photo_paths()]
    keys += [
        AnalysisKey(item.path, item.model, item.class_name) for item in list_featured_examples() if item.class_name
    ]
    for key in keys:
        entry = _StoredEntry(
            photo=key.path.name,
            requested_class=key.class_name,
            classification=classify_image(analyzer, key),
            pseudo_boxes={name: find_pseudo_box(analyzer, key, name) for name in SOURCE_NAMES},
        )
        lines.append(entry.model_dump_json() + "\n")
    _STORED_PATH.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    _write_stored_entries()
