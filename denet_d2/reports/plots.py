"""The report's line charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator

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
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.2,
    "font.size": 10,
    "text.parse_math": False,
    "xtick.color": "#64748b",
    "ytick.color": "#64748b",
}
LEGEND_CHARACTERS = 58  # in a row, where a key and its gaps take six
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def line_chart(
    lines: Lines, x_label: str, y_label: str, mark: float | None = None, log: bool = False
) -> bytes:
    """The bytes of an SVG chart, with its legend below it.

    Args:
        lines: The x and y values of each line, by its name.
        x_label, y_label: The axes' titles.
        mark: The x of a dotted vertical line.
        log: Whether the y axis is logarithmic. If not, it starts at 0.
    """
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(4.4, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        for name, (x, y) in lines.items():
            axes.plot(x, y, "o-" if len(x) < 16 else "-", label=name, markersize=4)
        if mark is not None:
            axes.axvline(mark, color="#0f172a", linestyle=":", linewidth=1)
        axes.set_xlim(left=0)
        if log:
            axes.set_yscale("log")
            low, high = axes.get_ylim()
            if high < 1000 * low:  # powers of ten alone would be too few
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=9))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        else:
            axes.set_ylim(bottom=0)
        if lines:
            columns = max(LEGEND_CHARACTERS // (max(map(len, lines)) + 6), 1)
            figure.legend(loc="outside lower center", ncols=columns)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return svg.getvalue()
