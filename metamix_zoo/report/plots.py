"""Line plots as SVG. The page draws the legends, so no user's text passes through matplotlib."""

import io
from collections.abc import Sequence
from itertools import cycle

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from metamix_zoo.report.curves import Curve

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("solid", "dashed", "dotted")
_MOST_MARKERS = 25
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b949e",
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "font.size": 9,
    "svg.hashsalt": "metamix-zoo",  # the same results give the same bytes
}


def line_styles(count: int) -> list[tuple[str, str]]:
    """A colour and a dash for each line. Both are valid CSS too."""
    styles = cycle((colour, dash) for dash in _DASHES for colour in _COLOURS)
    return [next(styles) for _ in range(count)]


def line_plot(
    curves: Sequence[Curve], x_label: str, y_label: str, dividers: Sequence[int] = ()
) -> bytes:
    """Each curve's mean, in a band of one standard deviation."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(3.9, 2.7))
        figure.subplots_adjust(left=0.17, right=0.96, bottom=0.17, top=0.96)
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        for curve, (colour, dash) in zip(curves, line_styles(len(curves)), strict=True):
            marker = "o" if len(curve) <= _MOST_MARKERS else ""
            means = [point.mean for point in curve.values()]
            axes.plot(list(curve), means, color=colour, linestyle=dash, marker=marker, ms=3.5)
            low, high = (
                [point.mean + sign * (point.spread or 0) for point in curve.values()]
                for sign in (-1, 1)
            )
            axes.fill_between(list(curve), low, high, color=colour, alpha=0.14, linewidth=0)
        for x in dividers:
            axes.axvline(x, color="#8b949e", linewidth=0.6, linestyle="dotted")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(False, axis="x")
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
