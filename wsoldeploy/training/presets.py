"""Resolution of the preset and of the background class from the arguments of `train`. This module imports no torch."""

from collections.abc import Iterable
from pathlib import Path

from wsoldeploy.data.dataset import TRAINING_SPLITS, Dataset
from wsoldeploy.data.preset_selection import PresetSelection, select_preset
from wsoldeploy.pseudo_labels.registry import ANOMALY_SOURCE, PATCH_SOURCE, SOURCES, TUMOR_SOURCE
from wsoldeploy.training.methods.registry import ANOMALY_METHOD, PATCH_METHOD, TUMOR_METHOD
from wsoldeploy.training.recipes.schemas import read_method_recipe
from wsoldeploy.utils.arguments import parse_names
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.constants import PresetName, StrPath


def resolve_preset(
    dataset: Dataset,
    *,
    preset: PresetName | None = None,
    method: StrPath | Iterable[StrPath] | None = None,
    pseudo: str | None = None,
    background: str | None = None,
) -> PresetSelection:
    """An explicit `preset` takes precedence over `method` and `pseudo`, and these over the dataset."""
    label_sets = {sample.labels for sample in dataset.load_split(TRAINING_SPLITS).samples}
    return select_preset(
        sort_class_names(label for labels in label_sets for label in labels or ()),
        is_histology=dataset.is_histology,
        has_unnamed_negatives=() in label_sets,
        is_multi_label=any(len(labels or ()) > 1 for labels in label_sets),
        preset=preset or _find_implied_preset(set(map(_read_method_name, parse_names(method))), pseudo),
        background=background,
    )


def _read_method_name(name: str) -> str:
    return (read_method_recipe(Path(name).expanduser()).method if name.lower().endswith(".toml") else name).lower()


def _find_implied_preset(method_names: set[str], pseudo: str | None) -> PresetName | None:
    source_name = (pseudo or "").lower()
    if method_names & {PATCH_METHOD, TUMOR_METHOD} or source_name in (PATCH_SOURCE, TUMOR_SOURCE):
        return "histology"
    if ANOMALY_METHOD in method_names or source_name == ANOMALY_SOURCE:
        return "anomaly"
    return "photos" if method_names or (source_name in SOURCES and SOURCES[source_name].target_type == "box") else None
