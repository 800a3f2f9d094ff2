"""The registry of training methods. `--help` imports this module, so each class is imported on use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from wsoldeploy.training.methods.base import Method

DEFAULT_METHOD, DETECTOR_METHOD, PATCH_METHOD, ANOMALY_METHOD = "frozen-vit", "detector", "tissue", "anomaly"
MULTI_LABEL_METHOD, TUMOR_METHOD = "multi-label", "tumor"


class MethodEntry(NamedTuple):
    class_path: str  # within this package
    availability: Literal["train", "train and study", "recipe"] = "train and study"


METHODS = {
    DEFAULT_METHOD: MethodEntry("frozen_vit:FrozenVitMethod"),
    "cam": MethodEntry("published.cam:Cam"),
    "has": MethodEntry("published.cam:HideAndSeek"),
    "acol": MethodEntry("published.acol:Acol"),
    "adl": MethodEntry("published.cam:Adl"),
    "nl-ccam": MethodEntry("published.nl_ccam:NlCcam"),
    "ts-cam": MethodEntry("published.ts_cam:TsCam"),
    "scm": MethodEntry("published.ts_cam:Scm"),
    "sat": MethodEntry("published.sat:Sat"),
    "dips": MethodEntry("published.dips:Dips"),
    DETECTOR_METHOD: MethodEntry("detector:DetectorMethod", "train"),
    MULTI_LABEL_METHOD: MethodEntry("multi_label:MultiLabelMethod", "train"),
    PATCH_METHOD: MethodEntry("patch:PatchMethod", "train"),
    TUMOR_METHOD: MethodEntry("patch:TumorMethod", "train"),
    ANOMALY_METHOD: MethodEntry("anomaly:AnomalyMethod", "train"),
    "objects": MethodEntry("objects:ObjectsMethod", "recipe"),
}
METHOD_NAMES = [name for name, entry in METHODS.items() if entry.availability != "recipe"]
STUDY_METHOD_NAMES = [name for name, entry in METHODS.items() if entry.availability == "train and study"]


def load_method_class(name: str) -> type[Method[Any]]:
    method_class: type[Method[Any]] = resolve_name(f"{__package__}.{METHODS[name].class_path}")
    return method_class
