"""The form fields of a VLM teacher. They accept no path and no URL: endpoints come from the workspace."""

import re
from pathlib import Path
from typing import Any

import gradio as gr

from app.vlm.files import ENDPOINTS_FILE, find_endpoint, list_endpoint_names
from app.web.components.layout import get_load_event, show_errors
from pbrl.errors import InputError
from storage.workspace import Workspace
from teachers.registry import VLM
from teachers.spec import TeacherSpec, parse_teacher
from teachers.vlm.options import DEFAULT_MODEL, MAX_FRAMES, SMALL_MODEL, PromptProtocol

_LOCAL_CHOICE = ("This computer", "")
_PROTOCOL_CHOICES = [
    ("The model's default", ""),
    ("Describe, then decide", PromptProtocol.TWO_STAGE.value),
    ("Fast: First or Second", PromptProtocol.PAIR.value),
    ("Fast: each clip alone", PromptProtocol.EACH.value),
    ("Coordinates, no images", PromptProtocol.TEXT.value),
]
_HUB_NAME_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SERVED_NAME_PATTERN = re.compile(r"[^\s,]{1,200}")


class TeacherFields:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._model = gr.Textbox(
            DEFAULT_MODEL, label="Model", info=f"Without a GPU, try {SMALL_MODEL}", max_lines=1, interactive=True
        )
        # Custom values are allowed because the choices change with the file. `find_endpoint` checks the name.
        self._endpoint = gr.Dropdown(
            [_LOCAL_CHOICE],
            label="Runs on",
            info=f"Add servers in the workspace's {ENDPOINTS_FILE}",
            allow_custom_value=True,
        )
        self._protocol = gr.Dropdown(_PROTOCOL_CHOICES, label="Protocol")
        frame_choices = [("Default", 0), *((str(count), count) for count in (1, 2, 4, 8, 16, MAX_FRAMES))]
        self._frames = gr.Dropdown(frame_choices, label="Frames per clip")
        self._both_orders = gr.Checkbox(True, label="Ask in both orders")
        self.inputs = {self._model, self._endpoint, self._protocol, self._frames, self._both_orders}

        @show_errors
        def update_endpoint_choices() -> Any:
            return gr.update(choices=[_LOCAL_CHOICE, *list_endpoint_names(workspace.directory)])

        gr.on([get_load_event()], update_endpoint_choices, None, self._endpoint, show_progress="hidden")

    def read_spec(self, form: dict[Any, Any]) -> TeacherSpec:
        """Return the spec in `form`. Raise `InputError` if the model could be a server path or add options."""
        model, endpoint = (form[self._model] or "").strip(), form[self._endpoint]
        if endpoint:
            find_endpoint(self._workspace.directory, endpoint).read_key(endpoint)
            if not _SERVED_NAME_PATTERN.fullmatch(model):
                raise InputError("Model must be the served name: 1 to 200 characters without spaces or commas.")
        elif not _HUB_NAME_PATTERN.fullmatch(model) or len(model) > 200 or Path(model).exists():
            raise InputError(
                f"Model must be a Hugging Face Hub name, such as {SMALL_MODEL}. "
                "A directory is accepted only on the command line."
            )
        options = {"endpoint": endpoint, "protocol": form[self._protocol], "frames": form[self._frames]}
        options["orders"] = None if form[self._both_orders] else "one"
        return parse_teacher(f"{VLM}:{model}" + "".join(f",{key}={value}" for key, value in options.items() if value))
