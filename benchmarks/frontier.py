"""The plot of speed against accuracy. The section `photos` of `speed.py` draws it."""

from pathlib import Path

from accuracy import measure_accuracy
from matplotlib import pyplot

MODELS = ("objects-fast", "objects", "objects-large")

_PLOT_PATH = Path(__file__).parents[1] / "docs/images/frontier.svg"
# Mean CorLoc and images/s with their authors' code, on the same sets but in a separate run.
_BASELINES = {"torch-cam": (45.7, 30), "LOST": (65.7, 3.9), "TokenCut": (72.7, 3.4)}


def update_plot(data_directory: Path, throughputs: dict[str, float], torch_cam_throughput: float) -> None:
    """`throughputs` has the images per second of each model."""
    points = {}
    for model, throughput in throughputs.items():
        print(f"\n{model}\n")
        points[model] = throughput / torch_cam_throughput, measure_accuracy(data_directory, "--model", model)
    draw_plot(points)


def draw_plot(model_points: dict[str, tuple[float, float]]) -> None:
    """Each point is a speed relative to torch-cam, and a mean CorLoc."""
    _, reference_throughput = _BASELINES["torch-cam"]
    baseline_points = {name: (rate / reference_throughput, corloc) for name, (corloc, rate) in _BASELINES.items()}
    pyplot.rcParams |= {
        "svg.fonttype": "none",
        "svg.hashsalt": "frontier",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    figure, axes = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    series = (model_points, {"color": "#0072b2"}), (baseline_points, {"color": "#777777", "linestyle": ""})
    for points, style in series:
        axes.plot(*zip(*points.values(), strict=True), marker="o", **style)
        for name, point in points.items():
            axes.annotate(name, point, xytext=(5, 6), textcoords="offset points", color=style["color"])
    max_ratio = max(ratio for ratio, _ in model_points.values())
    axes.set(
        xlabel="Images per second, as a multiple of torch-cam's",
        ylabel="Mean CorLoc, %",
        xlim=(0, 1.15 * max_ratio),
        ylim=(40, 85),
    )
    axes.grid(alpha=0.3)
    figure.savefig(_PLOT_PATH, metadata={"Date": None, "Creator": None})
