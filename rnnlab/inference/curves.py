"""Plots of the training and validation loss over the course of a run."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rnnlab.system.figures import new_figure
from rnnlab.system.terminal import escape_controls

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Metrics = dict[str, Any]  # The metrics of one evaluation during training, by name.
History = Sequence[Metrics]
# Maps each label of a legend to its curves. A curve is a run's history and the name of a metric.
Lines = Mapping[str, Sequence[tuple[History, str]]]


def loss_curve(history: History) -> "Figure":
    return plot_panels({"training": [(history, "loss")], "validation": [(history, "valid_loss")]})


def plot_panels(*panels: Lines) -> "Figure":
    """Return a figure with one panel below another, for losses that are on different scales."""
    figure = new_figure(6.4, 3.6 * len(panels))
    for axes, lines in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        draw_panel(axes, lines)
    return figure


def draw_panel(axes: "Axes", lines: Lines) -> None:
    legend = {}
    for n, (label, histories) in enumerate(lines.items()):
        style = f"C{n % 10}o" + ["-", "--", ":"][n // 10 % 3]
        for history, key in histories:
            if points := [
                (record["sentences"], record[key]) for record in history if key in record
            ]:
                (legend[label],) = axes.plot(*zip(*points, strict=True), style, markersize=3)
    axes.set(xlabel="sentences seen", ylabel="loss (nats per target)")
    axes.grid(alpha=0.3)
    box = axes.legend(legend.values(), [""] * len(legend), ncols=1 + len(legend) // 8)
    # The labels are set afterwards, since Matplotlib gives $ and a leading _ a special meaning.
    for text, label in zip(box.get_texts(), legend, strict=True):
        text.set(text=escape_controls(label), parse_math=False)
