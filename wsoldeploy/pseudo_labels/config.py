"""The configuration of a pseudo-label source."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wsoldeploy.data.task_options import TaskOptions
from wsoldeploy.pseudo_labels.registry import ANOMALY_SOURCE, DEFAULT_SOURCE, SOURCE_NAMES, SOURCES
from wsoldeploy.utils.arguments import reject_arguments, to_optional_path, validate_choice
from wsoldeploy.utils.constants import PresetName, StrPath
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.vision.types import TargetType


@dataclass(frozen=True)
class SourceConfig:
    name: str = DEFAULT_SOURCE
    prompts: Path | None = None  # for `clip` and `multi-label`
    rpn_weights: Path | None = None  # for `rpn`
    backbone: str | None = None  # for the sources of masks
    scales: tuple[int, ...] = ()  # for `consensus`

    @property
    def target_type(self) -> TargetType:
        return SOURCES[self.name].target_type

    @property
    def preset(self) -> PresetName:
        """The preset whose task the source annotates."""
        return "anomaly" if self.name == ANOMALY_SOURCE else "histology" if self.target_type == "mask" else "photos"

    def get_marker_settings(self, task_options: TaskOptions) -> dict[str, Any]:
        """Return the settings under the keys that `wsoldeploy.json` stores."""
        return {
            "source": self.name,
            "prompts": self.prompts and compute_sha256(self.prompts),
            "weights": self.rpn_weights and compute_sha256(self.rpn_weights),
            "backbone": self.backbone,
            "background": task_options.background,
            "span": task_options.window,
            "mpp": task_options.mpp,
        }


def parse_source_configs(
    parameter: str,
    names: Sequence[str],
    prompts: StrPath | None = None,
    rpn_weights: StrPath | None = None,
    backbone: str | None = None,
) -> list[SourceConfig]:
    """Validate the source `names`, which the user passed as `parameter`, and give each the argument that it accepts."""
    for name in names:
        validate_choice(parameter, name, SOURCE_NAMES)
    paths = {"prompts": to_optional_path(prompts), "rpn_weights": to_optional_path(rpn_weights)}
    arguments: dict[str, Any] = {**paths, "backbone": backbone}
    for key, value in arguments.items():
        accepting_names = [name for name in SOURCES if SOURCES[name].parameter == key]
        if set(accepting_names).isdisjoint(names):
            reason = f"applies only to the source {' or '.join(accepting_names)}, not to {' or '.join(names)}"
            reject_arguments(reason, **{key: value})
    for name, path in paths.items():
        if path and not path.is_file():
            raise InputError(f"`{name}` {path} does not exist.")
    return [
        SourceConfig(name, **{key: value for key, value in arguments.items() if key == SOURCES[name].parameter})
        for name in names
    ]
