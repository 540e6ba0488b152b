"""A comparison's figures. The error curves and the agreement matrix come from the audit's plots."""

from dataclasses import replace
from html import escape, unescape
from statistics import fmean
from textwrap import wrap

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from app.audit import plots
from app.reporting.plots import COLORS, apply_style
from app.studies.comparison.builder import StudyComparison
from pbrl.audit.agreement import TeacherAgreement
from pbrl.stats.intervals import IntervalEstimate, ProportionEstimate

_ROW_HEIGHT = 54


def build_figures(comparison: StudyComparison) -> dict[str, go.Figure]:
    """Return the figures by title."""
    agreement = [
        TeacherAgreement(entry.a, entry.b, entry.pairs, entry.agreed, entry.kappa.value if entry.kappa else None)
        for entry in comparison.statistics.agreement
    ]
    # Error rates are omitted, because the first figure shows them.
    teachers = {name: replace(teacher, error_rate=None) for name, teacher in comparison.audit.teachers.items()}
    audit = replace(comparison.audit, teachers=teachers, agreement=agreement)
    figures = {"Side by side": _plot_metrics(comparison), **plots.build_figures(audit)}
    for figure in figures.values():
        if figure.data[0].type == "heatmap":  # A model's name is too long for one line of an axis.
            names = figure.data[0].x
            ticks = {"tickvals": names, "ticktext": [_wrap_tick_label(unescape(name)) for name in names]}
            figure.update_xaxes(**ticks).update_yaxes(**ticks).update_layout(height=160 + _ROW_HEIGHT * len(names))
    return figures


def _wrap_tick_label(name: str) -> str:
    """Return `name` wrapped and escaped, because Plotly interprets HTML tags in labels."""
    return "<br>".join(escape(line, quote=False) for line in wrap(name, 28))


def summarize_reward_accuracies(comparison: StudyComparison) -> dict[str, IntervalEstimate]:
    """Return each group's mean, minimum and maximum accuracy over the splits."""
    accuracies = comparison.reward_models.accuracies if comparison.reward_models else {}
    return {name: IntervalEstimate(fmean(values), min(values), max(values)) for name, values in accuracies.items()}


def _plot_metrics(comparison: StudyComparison) -> go.Figure:
    groups = comparison.statistics.groups
    metrics: dict[str, dict[str, ProportionEstimate | IntervalEstimate | None]] = {
        "Errors": {name: profile.error_rate for name, profile in groups.items()},
        "Skips": {name: profile.skips for name, profile in groups.items()},
        "Seconds": {name: profile.seconds for name, profile in groups.items()},
        "Reward model": dict(summarize_reward_accuracies(comparison)),
    }
    panels = {title: estimates for title, estimates in metrics.items() if any(estimates.values())}
    figure = make_subplots(1, len(panels), shared_yaxes=True, horizontal_spacing=0.04, subplot_titles=list(panels))
    rows = {name: row for row, name in enumerate(groups)}
    for column, (title, estimates) in enumerate(panels.items(), start=1):
        number_format = ".3~r" if title == "Seconds" else ".0%"
        for name, estimate in estimates.items():
            if estimate is None:
                continue
            point = go.Scatter(
                x=[estimate.value],
                y=[rows[name]],
                error_x={"array": [estimate.high - estimate.value], "arrayminus": [estimate.value - estimate.low]},
                hovertemplate=f"%{{x:{number_format}}}<extra></extra>",
                marker={"color": COLORS[0], "size": 9},
                showlegend=False,
            )
            figure.add_trace(point, 1, column)
        figure.update_xaxes(tickformat=number_format, rangemode="tozero", nticks=4, row=1, col=column)
    tick_labels = list(map(_wrap_tick_label, groups))
    figure.update_yaxes(tickvals=list(rows.values()), ticktext=tick_labels, range=[len(rows) - 0.5, -0.5])
    return apply_style(figure.update_annotations(font_size=13), height=90 + _ROW_HEIGHT * len(rows))
