"""The report model of audits, studies and sweeps. A page renders its fields, and `to_html` a standalone document."""

import json
from collections.abc import Mapping
from pathlib import Path

import plotly.graph_objects as go
import plotly.io
from plotly.offline import get_plotlyjs
from pydantic import AliasChoices, BaseModel, Field

from app.reporting.templating import STYLESHEETS, render_template
from pbrl.files import atomic_write

_PLOT_OPTIONS = {"full_html": False, "include_plotlyjs": False, "validate": False, "config": {"displayModeBar": False}}


class Report(BaseModel):
    title: str = ""
    summary: str = ""
    """HTML from `render_template`, shown above the figures."""
    figures: dict[str, str] = {}
    """Plotly JSON by title, from `serialize_figures`."""
    details: str = Field(default="", validation_alias=AliasChoices("details", "gallery"))
    """HTML shown below the figures. Study comparisons that release 0.1.0 saved call it `gallery`."""
    is_two_column: bool = False

    def to_html(self) -> str:
        """Return a document that needs no network."""
        return render_template(
            "document.html",
            report=self,
            css="".join(path.read_text(encoding="utf-8") for path in STYLESHEETS),
            plotly=get_plotlyjs() if self.figures else "",
            plots={title: plotly.io.to_html(json.loads(text), **_PLOT_OPTIONS) for title, text in self.figures.items()},
        )

    def write_html(self, path: Path) -> None:
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(self.to_html().encode())


def serialize_figures(figures: Mapping[str, go.Figure]) -> dict[str, str]:
    return {title: figure.to_json() for title, figure in figures.items()}
