"""The components that show a `Report` on a page."""

from typing import Any

import gradio as gr
import plotly.io

from app.reporting.report import Report
from app.reporting.templating import render_template

MAX_FIGURES = 3


class ReportView:
    def __init__(self, **plot_options: Any) -> None:
        self.components: list[Any] = [gr.HTML(apply_default_css=False)]
        for _ in range(MAX_FIGURES):
            self.components += [
                gr.HTML(apply_default_css=False),
                gr.Plot(container=False, visible=False, **plot_options),
            ]
        self.components.append(gr.HTML(apply_default_css=False))

    def build_updates(self, report: Report) -> dict[Any, Any]:
        updates: list[Any] = [report.summary]
        for title, figure in report.figures.items():
            updates.append(render_template("components/figure_title.html", title=title))
            updates.append(gr.update(value=plotly.io.from_json(figure), visible=True))
        updates += ["", gr.update(visible=False)] * (MAX_FIGURES - len(report.figures))
        return dict(zip(self.components, [*updates, report.details], strict=True))
