"""The options of a `vlm:MODEL` teacher spec."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from pbrl.config import ConfigModel, validate_model
from pbrl.errors import InputError

DEFAULT_MODEL = "Qwen/Qwen2.5-VL-7B-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_FRAMES = 32


class PromptProtocol(StrEnum):
    """The prompt protocols, which `teachers.vlm.protocols` implements."""

    TWO_STAGE = "two-stage"
    PAIR = "pair"
    EACH = "each"
    TEXT = "text"


class VlmOptions(ConfigModel):
    protocol: PromptProtocol | None = None
    """None selects the model's default protocol."""
    frames: Annotated[int, Field(ge=1, le=MAX_FRAMES)] | None = None
    """The number of steps shown per segment. None means the last frame, or 10 rows with the text protocol."""
    orders: Literal["both", "one"] = "both"
    """Whether each pair is shown in both orders or in one."""
    tokens: Annotated[int, Field(ge=1, le=100_000)] = 400
    """The maximum reply length in tokens. A truncated reply is a failure."""
    endpoint: str | None = None
    """The name of the endpoint that serves the model. None runs the model in this process."""
    revision: str | None = None
    """The Hugging Face Hub revision. None means the default branch."""


def parse_options(options: Mapping[str, str]) -> VlmOptions:
    parsed = validate_model(VlmOptions, options, "vlm option")
    if parsed.endpoint is not None and parsed.revision is not None:
        raise InputError(f"revision={parsed.revision!r} cannot be combined with endpoint: the server sets it.")
    return parsed
