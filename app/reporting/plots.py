"""The shared plot style. It is separate from the page theme so that commands need not import Gradio."""

from collections.abc import Sequence

import plotly.graph_objects as go

COLORS = ("#6366f1", "#0d9488", "#d97706", "#db2777", "#64748b")
"""Each has enough contrast on the light and on the dark background."""
# Dragging zooms and a double click resets, and each button would be one more stop for the Tab key.
_HIDDEN_BUTTONS = ("zoom", "pan", "select", "lasso", "zoomin", "zoomout", "autoscale", "resetscale")


def apply_style(figure: go.Figure, height: int = 300) -> go.Figure:
    """Give `figure` a transparent background and greys that suit both themes, and return it. `height` is in pixels."""
    grid = {"gridcolor": "rgba(128, 138, 160, 0.2)", "zeroline": False, "automargin": True}
    figure.update_layout(
        template="none",
        height=height,
        margin={"l": 8, "r": 8, "t": 28, "b": 8},
        paper_bgcolor="rgba(0, 0, 0, 0)",
        plot_bgcolor="rgba(0, 0, 0, 0)",
        font={"color": "#7b8699", "family": "system-ui, sans-serif"},
        colorway=COLORS,
        legend={"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0},
        modebar={"bgcolor": "rgba(0, 0, 0, 0)", "remove": _HIDDEN_BUTTONS},
    )
    return figure.update_xaxes(**grid).update_yaxes(**grid)


def make_band_trace(
    x: Sequence[float], low: Sequence[float], high: Sequence[float], color: str, group: str
) -> go.Scatter:
    """Return a shaded band from `low` to `high`, which toggles with the traces whose `legendgroup` is `group`."""
    outline = {"x": [*x, *x[::-1]], "y": [*high, *low[::-1]], "mode": "none", "fill": "toself"}
    return go.Scatter(**outline, fillcolor=color, opacity=0.17, hoverinfo="skip", showlegend=False, legendgroup=group)
