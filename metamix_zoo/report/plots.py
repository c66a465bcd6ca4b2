"""Line plots and heat maps, drawn by matplotlib."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, product

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from metamix_zoo.documents import Matrix
from metamix_zoo.report.grouping import Estimate
from metamix_zoo.report.tables import SIGNATURE
from metamix_zoo.text import printable

Curve = dict[float, Estimate]

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_DASHES = ("solid", "dashed", "dotted", "dashdot")
_MOST_MARKERS = 25
_MOST_WRITTEN_CELLS = 20  # along one side
_WIDTH, _AXES_HEIGHT = 4.6, 2.3  # in inches
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b949e",
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "font.size": 8,
    "savefig.dpi": 200,
    "text.parse_math": False,  # a user's "$" stays text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "metamix-zoo",  # the same results give the same bytes
}
_METADATA = {
    "png": {"Software": SIGNATURE},
    "pdf": {"Creator": SIGNATURE, "CreationDate": None},
    "svg": {"Creator": SIGNATURE, "Date": None},
}


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str

    def render(self, *formats: str) -> list[bytes]:
        files = [io.BytesIO() for _ in formats]
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = self._draw()
            for file, format in zip(files, formats, strict=True):
                figure.savefig(file, format=format, metadata=_METADATA[format])
        return [file.getvalue() for file in files]

    def _draw(self) -> Figure:
        raise NotImplementedError

    def _figure(self, left: float, below: float) -> Figure:
        """Margins are in inches. They are set, not fitted, which would draw everything twice."""
        height = _AXES_HEIGHT + below + 0.1
        figure = Figure(figsize=(_WIDTH, height))
        figure.subplots_adjust(left / _WIDTH, below / height, 0.97, 1 - 0.1 / height)
        figure.add_subplot(xlabel=printable(self.x_label), ylabel=printable(self.y_label))
        return figure


@dataclass(frozen=True)
class LinePlot(Plot):
    """Each curve's mean, with one standard deviation either way."""

    curves: dict[str, Curve]
    dividers: Sequence[int] = ()
    ticks: Sequence[str] = ()  # names for x = 0, 1, ...

    def _draw(self) -> Figure:
        figure = self._figure(left=0.65, below=0.55 + 0.15 * sum(map(bool, self.curves.values())))
        axes, styles, legend = figure.axes[0], cycle(product(_DASHES, _COLOURS)), {}
        for (label, curve), (dash, colour) in zip(self.curves.items(), styles, strict=False):
            if not curve:
                continue  # but its style is used up, so a row looks the same in every plot
            x, marker = list(curve), "o" if len(curve) <= _MOST_MARKERS else ""
            mean, spread = np.array([(y.mean, y.spread or 0) for y in curve.values()]).T
            (line,) = axes.plot(x, mean, color=colour, linestyle=dash, marker=marker, ms=3.5)
            legend[printable(label)] = line
            if self.ticks:
                axes.vlines(x, mean - spread, mean + spread, color=colour, linewidth=1)
            else:
                axes.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.14, lw=0)
        for divider in self.dividers:
            axes.axvline(divider, color="#8b949e", linewidth=0.6, linestyle="dotted")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if self.ticks:
            axes.set_xticks(range(len(self.ticks)), [printable(tick) for tick in self.ticks])
        axes.grid(axis="y")
        figure.legend(legend.values(), legend, loc="lower left", frameon=False, fontsize=7)
        return figure


@dataclass(frozen=True)
class HeatMap(Plot):
    """Percentages, on one scale for every map, so that maps can be compared by eye."""

    columns: Sequence[str]
    rows: Sequence[str]
    matrix: Matrix

    def _draw(self) -> Figure:
        width = len(self.columns)
        is_large = max(width, len(self.rows)) > _MOST_WRITTEN_CELLS
        figure = self._figure(0.7 if is_large else 0.5 + 0.06 * max(map(len, self.rows)), 0.45)
        axes = figure.axes[0]
        values = np.array([[*row, *[None] * (width - len(row))] for row in self.matrix], float)
        image = axes.imshow(values, "Blues", vmin=0, vmax=100, aspect="auto", interpolation="none")
        if is_large:
            figure.colorbar(image, label="%")
            return figure
        axes.set_xticks(range(width), self.columns)
        axes.set_yticks(range(len(self.rows)), [printable(name) for name in self.rows])
        for y, x in np.argwhere(np.isfinite(values)):
            ink = "white" if values[y, x] > 60 else "black"
            axes.text(x, y, f"{values[y, x]:.0f}", color=ink, size=7, ha="center", va="center")
        return figure
