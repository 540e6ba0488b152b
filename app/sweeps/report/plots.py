"""One panel of learning curves as an interactive Plotly figure."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go

from app.reporting.plots import apply_style, make_band_trace
from app.sweeps.report.curves import MeanCurve


def plot_mean_curves(curves: Sequence[MeanCurve], height: int) -> go.Figure:
    figure = go.Figure()
    for series, steps, mean, error in curves:
        name, x = escape(series.name), steps.tolist()  # Plotly reads the name as HTML.
        figure.add_trace(make_band_trace(x, (mean - error).tolist(), (mean + error).tolist(), series.color, name))
        style = {"color": series.color, "dash": "dash" if series.is_baseline else "solid"}
        figure.add_scatter(x=x, y=mean.tolist(), mode="lines", line=style, name=name, legendgroup=name)
    figure.update_layout(xaxis_title="Simulator steps", yaxis_title="Return", showlegend=True, hoverlabel_namelength=-1)
    return apply_style(figure, height).update_layout(legend_tracegroupgap=0)
