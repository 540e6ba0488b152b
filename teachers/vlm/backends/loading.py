"""Inspection and loading of transformers models, with a memory check before the download."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from transformers.utils.hub import cached_file, extract_commit_hash

from pbrl.errors import InputError
from pbrl.nn.device import has_native_bfloat16, resolve_device
from teachers.vlm.model import compute_digest
from teachers.vlm.options import SMALL_MODEL, PromptProtocol

MIN_PARAMETERS_FOR_COMPARISON = 2e9
"""Smaller models mostly answer by position when they are shown two clips."""
MEMORY_OVERHEAD_FRACTION = 0.1
"""The memory reserved for inference, as a fraction of the size of the weights."""
OUT_OF_MEMORY_HINT = f"Choose a smaller model, such as vlm:{SMALL_MODEL}, or serve this one and set endpoint=NAME."


@dataclass(frozen=True)
class ModelInfo:
    """Model metadata from the configuration, available before the weights are downloaded."""

    name: str
    revision: str
    """The commit hash on the Hub, or a digest of the file metadata in a local directory."""
    config: Any
    has_vision: bool
    """Whether the model accepts images."""
    parameter_count: int

    @property
    def default_protocol(self) -> PromptProtocol:
        if not self.has_vision:
            return PromptProtocol.TEXT
        return PromptProtocol.EACH if self.parameter_count < MIN_PARAMETERS_FOR_COMPARISON else PromptProtocol.TWO_STAGE


def inspect_model(name: str, revision: str | None) -> ModelInfo:
    """Return the metadata of the model `name`, which is a Hub name or a directory.

    Raise `InputError` if the model is unknown, is not a chat model, or does not fit in free memory.
    """
    directory = Path(name).expanduser()
    with _convert_load_errors(name):
        if directory.is_dir():
            name = str(directory)
            files = [(path.name, path.stat()) for path in sorted(directory.iterdir()) if path.is_file()]
            revision = compute_digest(*(f"{file} {stat.st_size} {stat.st_mtime_ns}" for file, stat in files))
        else:
            revision = str(extract_commit_hash(cached_file(name, "config.json", revision=revision), None))
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if not has_vision and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise InputError(f"{name} has model_type={config.model_type}, which cannot chat. Try vlm:{SMALL_MODEL}.")
        with torch.device("meta"):
            parameter_count = _get_auto_class(has_vision).from_config(config, trust_remote_code=False).num_parameters()
    if not hasattr(config, "quantization_config"):
        _check_memory(name, parameter_count)
    return ModelInfo(name, revision, config, has_vision, parameter_count)


def load_model(info: ModelInfo) -> tuple[Any, Any]:
    """Return the model on its device and its processor, which is a tokenizer for a text-only model."""
    name, device = info.name, resolve_device("auto")
    load_options = {"revision": info.revision, "trust_remote_code": False}
    with _convert_load_errors(name):
        processor_class = _make_processor_class(info.config) if info.has_vision else transformers.AutoTokenizer
        processor = processor_class.from_pretrained(name, **load_options)
        if not processor.chat_template:
            raise InputError(f"{name} has no chat template. Choose an instruction-tuned model.")
        model_class = _get_auto_class(info.has_vision)
        model = model_class.from_pretrained(name, dtype=_select_dtype(device), use_safetensors=True, **load_options)
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        # Splitting would upscale a small frame into 17 tiles: 17 times the compute with no added detail.
        processor.image_processor.do_image_splitting = False
        processor.image_processor.size = processor.image_processor.max_image_size
    try:
        return model.to(device), processor
    except torch.OutOfMemoryError:
        raise InputError(f"{name} does not fit in the GPU's free memory. {OUT_OF_MEMORY_HINT}") from None


def _get_auto_class(has_vision: bool) -> Any:
    return transformers.AutoModelForImageTextToText if has_vision else transformers.AutoModelForCausalLM


def _make_processor_class(config: Any) -> Any:
    """Return the processor class without its video processor, which is unused and would require torchvision."""
    base_class: Any = transformers.PROCESSOR_MAPPING[type(config)]
    attributes = [name for name in base_class.get_attributes() if name != "video_processor"]
    return type(base_class.__name__, (base_class,), {"get_attributes": classmethod(lambda _: attributes)})


def _select_dtype(device: torch.device) -> torch.dtype:
    if has_native_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def _check_memory(name: str, parameter_count: int) -> None:
    device = resolve_device("auto")
    free_bytes = torch.cuda.mem_get_info()[0] if device.type == "cuda" else psutil.virtual_memory().available
    required_bytes = parameter_count * _select_dtype(device).itemsize * (1 + MEMORY_OVERHEAD_FRACTION)
    if required_bytes > free_bytes:
        raise InputError(
            f"{name} needs about {required_bytes / 1e9:,.1f} GB of {'GPU ' if device.type == 'cuda' else ''}memory, "
            f"and {free_bytes / 1e9:,.1f} GB is free. {OUT_OF_MEMORY_HINT}"
        )


@contextmanager
def _convert_load_errors(name: str) -> Iterator[None]:
    """Convert errors from transformers into an `InputError` about the model `name`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"The model {name} cannot be loaded. Give its name on the Hugging Face Hub, such as vlm:{SMALL_MODEL}, "
            "or its directory, or add endpoint=NAME if it is served. A gated model needs `hf auth login`. "
            f"Cause: {str(error).strip().splitlines()[0]}"
        ) from error
