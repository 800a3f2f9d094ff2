"""The registry of pseudo-label sources. `--help` imports this module, so each class is imported on use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from wsoldeploy.pseudo_labels.base import PseudoLabelSource
    from wsoldeploy.vision.types import TargetType

DEFAULT_SOURCE = "auto"
ANOMALY_SOURCE, MULTI_LABEL_SOURCE, PATCH_SOURCE, TUMOR_SOURCE = "anomaly", "multi-label", "tissue", "tumor"


class SourceEntry(NamedTuple):
    class_path: str  # within this package
    target_type: TargetType = "box"
    parameter: str | None = None  # the one field of `SourceConfig` that it accepts
    is_public: bool = True  # False if only a recipe can select it


SOURCES = {
    DEFAULT_SOURCE: SourceEntry("auto:AutoSource"),
    "selective-search": SourceEntry("proposals:SelectiveSearchSource"),
    "rpn": SourceEntry("detectors:RpnSource", parameter="rpn_weights"),
    "detr": SourceEntry("detectors:DetrSource"),
    "clip": SourceEntry("semantic.clip:ClipSource", parameter="prompts"),
    "lost": SourceEntry("discovery:LostSource"),
    "tokencut": SourceEntry("discovery:TokenCutSource"),
    "dino-seg": SourceEntry("discovery:DinoSegSource"),
    MULTI_LABEL_SOURCE: SourceEntry("semantic.multi_label:MultiLabelSource", parameter="prompts"),
    PATCH_SOURCE: SourceEntry("patch:PatchSource", "mask", "backbone"),
    TUMOR_SOURCE: SourceEntry("patch:TumorSource", "mask", "backbone"),
    ANOMALY_SOURCE: SourceEntry("anomaly.source:AnomalySource", "mask", "backbone"),
    "consensus": SourceEntry("consensus:ConsensusSource", is_public=False),
    "instances": SourceEntry("semantic.instances:InstanceSource", is_public=False),
}
SOURCE_NAMES = [name for name, entry in SOURCES.items() if entry.is_public]
# The default of `study`. `rpn` is omitted because its weights are not on the Hub.
STUDY_SOURCE_NAMES = [
    name for name in SOURCE_NAMES if SOURCES[name].target_type == "box" and name not in ("rpn", MULTI_LABEL_SOURCE)
]


def load_source_class(name: str) -> type[PseudoLabelSource]:
    source_class: type[PseudoLabelSource] = resolve_name(f"{__package__}.{SOURCES[name].class_path}")
    return source_class
