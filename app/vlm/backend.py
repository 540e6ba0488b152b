"""Selecting the model backend for a VLM teacher spec."""

from pathlib import Path

from app.vlm.files import find_endpoint
from pbrl.errors import InputError
from teachers.spec import TeacherSpec
from teachers.vlm.model import ModelBackend
from teachers.vlm.options import PromptProtocol, parse_options


def open_backend(workspace_directory: Path, spec: TeacherSpec, pinned_revision: str | None = None) -> ModelBackend:
    """Return the backend of `spec` without loading weights or calling the model, or raise `InputError`."""
    options = parse_options(spec.options)
    if options.endpoint is not None:
        from teachers.vlm.backends.served import ServedModel

        return ServedModel(spec.target, options.endpoint, find_endpoint(workspace_directory, options.endpoint))

    from teachers.vlm.backends.loading import inspect_model  # These load PyTorch.
    from teachers.vlm.backends.local import LocalModel

    model_info = inspect_model(spec.target, pinned_revision or options.revision)
    if not model_info.has_vision and options.protocol not in (None, PromptProtocol.TEXT):
        raise InputError(
            f"protocol={options.protocol} needs image input, and {spec.target} is a text-only model. "
            "Use protocol=text, or choose a vision-language model."
        )
    return LocalModel(model_info)
