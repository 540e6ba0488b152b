"""Learning curves as a static figure for a paper, with a row for each task and a column for each level."""

import threading
from collections.abc import Sequence
from io import BytesIO

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from app.sweeps.report.curves import CurvePanel, MeanCurve

PANEL_WIDTH_INCHES, PANEL_HEIGHT_INCHES, LEGEND_ROW_INCHES = 3.2, 2.4, 0.25
_STYLE = matplotlib.RcParams(
    {
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "text.parse_math": False,  # A name may contain a dollar sign.
        "svg.fonttype": "none",
        "svg.hashsalt": "preflab",  # Together with omitting the date, it makes the file reproducible.
    }
)
_matplotlib_lock = threading.Lock()  # Matplotlib's settings are global, and the server has many threads.


def render_curve_image(panels: Sequence[tuple[CurvePanel, Sequence[MeanCurve]]], image_format: str) -> bytes:
    """Return the contents of an image file. `image_format` is `svg` or `png`."""
    tasks = list(dict.fromkeys(panel.task for panel, _ in panels))
    columns = list(dict.fromkeys(panel.column for panel, _ in panels))
    names = {series.name for panel, _ in panels for series in panel.series}
    width = PANEL_WIDTH_INCHES * max(len(columns), 1.6)
    legend_columns = max(1, int(width / (0.6 + 0.075 * max(map(len, names)))))
    height = PANEL_HEIGHT_INCHES * len(tasks) + LEGEND_ROW_INCHES * (1 + len(names) // legend_columns)
    with _matplotlib_lock, matplotlib.rc_context(_STYLE):
        figure, handles = Figure((width, height), layout="constrained"), {}
        grid = figure.subplots(len(tasks), len(columns), sharey="row", squeeze=False)
        for axes in grid.flat:
            axes.set_visible(False)
        for panel, curves in panels:
            axes = grid[tasks.index(panel.task), columns.index(panel.column)]
            for series, steps, mean, error in curves:
                axes.fill_between(steps, mean - error, mean + error, color=series.color, alpha=0.15, linewidth=0)
                line_style = "--" if series.is_baseline else "-"
                (handles[series.name],) = axes.plot(steps, mean, line_style, color=series.color, linewidth=1.3)
            axes.set(visible=True, xmargin=0, title=panel.title.replace(", vlm:", "\nvlm:"))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for axes in grid[:, 0]:
            axes.set_ylabel("Return")
        for axes in grid[-1]:
            axes.set_xlabel("Simulator steps")
        figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=legend_columns, frameon=False)
        metadata = {"Date": None} if image_format == "svg" else None
        figure.savefig(image := BytesIO(), format=image_format, dpi=200, metadata=metadata)
    return image.getvalue()
