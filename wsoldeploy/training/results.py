"""What `train` returns and reports. This module does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wsoldeploy.inference.manifest import Manifest

if TYPE_CHECKING:
    from wsoldeploy.training.methods.network import LocalizationNetwork


class EpochResult(NamedTuple):
    """The argument of an `on_epoch_end` callback.

    Attributes:
        epoch: Counts from 1 in each trial.
        mean_iou: With the validation pseudo labels at the best threshold, in percent.
        accuracy: The validation classification accuracy in percent, or None without labels.
        network: The torch module that is being trained. The callback must not modify it.
    """

    epoch: int
    mean_iou: float
    accuracy: float | None
    network: LocalizationNetwork


@dataclass(frozen=True)
class TrainResult:
    """The result of `train`.

    Attributes:
        model_path: The exported model.
        report_path: The HTML report.
        manifest: The manifest of the exported model.
        warnings: All warnings about the data, the pseudo labels and the output directory.
        critical_warnings: The warnings for which the command exits with 1, since the model should not be trusted.
        skipped_paths: The images that could not be read.
    """

    model_path: Path
    report_path: Path
    manifest: Manifest
    warnings: list[str]
    critical_warnings: list[str]
    skipped_paths: list[Path]
