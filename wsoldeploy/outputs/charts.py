"""Line charts of percentages, which `templates/chart.html` renders as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from wsoldeploy.inference.manifest import Manifest

BLUE, ORANGE, GREEN = "#2f8fd0", "#d55e00", "#009e73"


class Line(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    color: str
    dash_pattern: str = "none"


class Chart(NamedTuple):
    x_label: str
    x_ticks: Sequence[float]  # the first and the last are the axis limits
    lines: Sequence[Line]
    markers: dict[str, float]  # x coordinates of vertical lines, by caption

    @property
    def y_ticks(self) -> Sequence[int]:
        min_y = min((y for line in self.lines for _, y in line.points), default=0)
        step = next((step for step in (2, 5, 10) if 100 - 4 * step <= min_y), 25)
        return range(100 - 4 * step, 101, step)


def create_threshold_chart(lines: Sequence[Line], markers: dict[str, float]) -> Chart:
    return Chart("Threshold", [0, 0.2, 0.4, 0.6, 0.8, 1], lines, markers)


def create_epoch_chart(lines: Sequence[Line], markers: dict[str, float]) -> Chart:
    last_epoch = max(2, len(lines[0].points))
    step = math.ceil(last_epoch / 10)
    return Chart("Epoch", range(1, last_epoch + step, step), lines, markers)


def plot_threshold_selection(manifest: Manifest) -> Chart:
    line = Line(f"Agreement with the {manifest.task.target_name}", manifest.curves.threshold, BLUE)
    return create_threshold_chart([line], {f"Selected: {manifest.threshold.value:g}": manifest.threshold.value})


def plot_epoch_selection(manifest: Manifest, accuracies: Sequence[float] = ()) -> Chart | None:
    """Return None for a classifier that was trained elsewhere."""
    if not manifest.epoch:
        return None
    lines = [Line(f"Agreement with the {manifest.task.target_name}", manifest.curves.selection, BLUE)]
    if accuracies:
        lines.append(Line("Classification accuracy", list(enumerate(accuracies, start=1)), ORANGE, "6 4"))
    return create_epoch_chart(lines, {f"Selected: {manifest.epoch}": manifest.epoch})
