"""The report's line charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

COLORS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2", "#a16207")
STYLE = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#cbd5e1",
    "axes.grid": True,
    "axes.labelcolor": "#475569",
    "grid.color": "#eef2f7",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "font.size": 9,
    "text.parse_math": False,
    "xtick.color": "#64748b",
    "ytick.color": "#64748b",
}
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def line_chart(
    lines: Lines, x_label: str, y_label: str, mark: float | None = None, log: bool = False
) -> bytes:
    """Named lines of x and y values, and a vertical line at `mark`."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(4.4, 3))
        axes = figure.add_axes((0.14, 0.15, 0.83, 0.82), xlabel=x_label, ylabel=y_label)
        for name, (x, y) in lines.items():
            axes.plot(x, y, "o-" if len(x) < 16 else "-", label=name, markersize=4)
        if mark is not None:
            axes.axvline(mark, color="#0f172a", linestyle=":", linewidth=1)
        axes.set_xlim(left=0)
        if log:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        else:
            axes.set_ylim(bottom=0)
        if lines:
            axes.legend()
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return svg.getvalue()
