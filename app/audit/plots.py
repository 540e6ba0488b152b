"""The audit's Plotly figures."""

import math
from html import escape

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from app.audit.findings import describe_reference, format_feature_name, sort_teachers
from app.reporting.plots import COLORS, apply_style, make_band_trace
from pbrl.audit.agreement import TeacherAgreement
from pbrl.audit.summary import Audit
from pbrl.audit.verdict import TIME
from pbrl.stats.curves import CurvePoint

MAX_PLOTTED_TEACHERS = 25
MAX_SUBPLOT_COLUMNS = 3
MIN_SHARED_PAIRS = 10
"""Kappa on fewer pairs is mostly sampling noise, and would get the strongest colors."""


def build_figures(audit: Audit) -> dict[str, go.Figure]:
    """Return the figures by title, without those that have no data."""
    all_names = sort_teachers(audit)
    with_error_rate = [name for name in all_names if audit.teachers[name].error_rate]
    with_curves = [name for name in all_names if audit.teachers[name].curves]
    compared_names = {name for agreement in _select_agreements(audit) for name in (agreement.a, agreement.b)}
    with_agreement = [name for name in all_names if name in compared_names]
    plots = [
        ("Error rate by feature, with 95% bands", _plot_error_curves, with_curves, len(COLORS)),
        ("Error rates, with 95% intervals", _plot_error_rates, with_error_rate, MAX_PLOTTED_TEACHERS),
        ("Agreement, as Cohen's kappa", _plot_agreement, with_agreement, MAX_PLOTTED_TEACHERS),
    ]
    return {
        title + (f" ({limit} of {len(names):,} teachers)" if len(names) > limit else ""): plot(audit, names[:limit])
        for title, plot, names, limit in plots
        if names
    }


def _plot_error_curves(audit: Audit, names: list[str]) -> go.Figure:
    features = list(dict.fromkeys(feature for name in names for feature in audit.teachers[name].curves))
    column_count = min(len(features), 2 if len(features) == 4 else MAX_SUBPLOT_COLUMNS)
    row_count = math.ceil(len(features) / column_count)
    spacing = {"vertical_spacing": 0.3 / row_count, "horizontal_spacing": 0.04}
    figure = make_subplots(row_count, column_count, shared_yaxes="all", **spacing)
    cells = {feature: (i // column_count + 1, i % column_count + 1) for i, feature in enumerate(features)}
    for feature, (row, column) in cells.items():
        title = "minutes since the first label" if feature == TIME else _escape_label(format_feature_name(feature))
        values = [point.feature for name in names for point in audit.teachers[name].curves.get(feature, [])]
        scale = {"type": "log", "dtick": 1} if 0 < 100 * min(values) < max(values) else {}
        figure.update_xaxes(title={"text": title, "standoff": 4}, row=row, col=column, **scale)
    for name, color in zip(names, COLORS, strict=False):
        for index, (feature, points) in enumerate(audit.teachers[name].curves.items()):
            band, line = _make_curve_traces(points, 1 / 60 if feature == TIME else 1, color)
            line.update(name=_escape_label(name), showlegend=index == 0)
            figure.add_traces([band, line], *cells[feature])
    figure.update_yaxes(tickformat=".0%", rangemode="tozero")
    return apply_style(figure, height=50 + 250 * row_count)


def _make_curve_traces(points: list[CurvePoint], x_scale: float, color: str) -> tuple[go.Scatter, go.Scatter]:
    """Return the confidence band and the line of one error curve."""
    x = [point.feature * x_scale for point in points]
    low, high = [point.error.low for point in points], [point.error.high for point in points]
    line = go.Scatter(
        x=x,
        y=[point.error.value for point in points],
        customdata=[point.error.count for point in points],
        hovertemplate="%{y:.1%} of %{customdata} labels near %{x:.3g}",
        mode="lines+markers",
        line_color=color,
        legendgroup=color,
    )
    return make_band_trace(x, low, high, color, group=color), line


def _plot_error_rates(audit: Audit, names: list[str]) -> go.Figure:
    teachers = [audit.teachers[name] for name in names]
    value, low, high = np.array([(rate.value, rate.low, rate.high) for t in teachers if (rate := t.error_rate)]).T
    trace = go.Scatter(
        x=value,
        y=list(map(_escape_label, names)),
        error_x={"array": high - value, "arrayminus": value - low},
        customdata=[_escape_label(describe_reference(audit, teacher.reference)) for teacher in teachers],
        hovertemplate="%{y}: %{x:.1%} against %{customdata}<extra></extra>",
        mode="markers",
        marker={"color": COLORS[0], "size": 9},
    )
    figure = go.Figure(trace).update_xaxes(tickformat=".0%", rangemode="tozero")
    return apply_style(figure.update_yaxes(type="category", autorange="reversed"), height=90 + 26 * len(names))


def _select_agreements(audit: Audit) -> list[TeacherAgreement]:
    return [entry for entry in audit.agreement if entry.kappa is not None and entry.pairs >= MIN_SHARED_PAIRS]


def _plot_agreement(audit: Audit, names: list[str]) -> go.Figure:
    kappas, pair_counts = np.full((2, len(names), len(names)), np.nan)
    for agreement in _select_agreements(audit):
        if agreement.a in names and agreement.b in names:
            indices = [names.index(agreement.a), names.index(agreement.b)]
            kappas[indices, indices[::-1]], pair_counts[indices, indices[::-1]] = agreement.kappa, agreement.pairs
    tick_labels = list(map(_escape_label, names))
    heatmap = go.Heatmap(
        z=kappas,
        x=tick_labels,
        y=tick_labels,
        customdata=pair_counts,
        text=[["" if np.isnan(kappa) or len(names) > 12 else f"{kappa:.2f}" for kappa in row] for row in kappas],
        texttemplate="%{text}",
        hovertemplate="%{x} and %{y}: %{z:.2f} on %{customdata} pairs<extra></extra>",
        hoverongaps=False,
        colorscale=["#f19a78", "#f7f7f7", "#74b3d8"],  # Light enough for dark text on every cell.
        textfont_color="#111827",
        zmin=-1,
        zmax=1,
    )
    figure = go.Figure(heatmap).update_xaxes(type="category", showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False)
    return apply_style(figure, height=200 + 20 * len(names))


def _escape_label(text: str) -> str:
    """Escape HTML tags, which Plotly would render as links and styles."""
    return escape(text, quote=False)
