"""The backend that runs a transformers model in this process."""

import inspect
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import linear
from transformers.modeling_outputs import BaseModelOutputWithPooling

from pbrl.arrays import Frame
from pbrl.errors import InputError
from teachers.vlm.backends.loading import OUT_OF_MEMORY_HINT, ModelInfo, load_model
from teachers.vlm.model import Message, ModelBackend, ModelReply, ReplyCallback, VlmFailure, compute_digest

MESSAGE_BATCH_SIZE = {"cpu": 8, "cuda": 32}
_SHARED_EMBEDDING_MODEL_TYPES = {"idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl"}
"""Model types whose frame embeddings are independent of position, so that both orders of a pair can share them."""

type _Results = list[ModelReply | VlmFailure]
type _BatchFn = Callable[[Sequence[Message]], _Results]


class LocalModel(ModelBackend):
    """A transformers model, whose weights are loaded on the first call."""

    def __init__(self, model_info: ModelInfo) -> None:
        self._info = model_info
        self.name, self.default_protocol = model_info.name, model_info.default_protocol
        self.call_count = 0
        self._batch_size = MESSAGE_BATCH_SIZE["cuda" if torch.cuda.is_available() else "cpu"]

    @cached_property
    def _model_and_processor(self) -> tuple[Any, Any]:
        return load_model(self._info)

    @property
    def _model(self) -> Any:
        return self._model_and_processor[0]

    @property
    def _tokenizer(self) -> Any:
        processor = self._model_and_processor[1]
        return processor.tokenizer if self._info.has_vision else processor

    def get_pair_batch_size(self, calls_per_pair: int) -> int:
        return max(1, self._batch_size // 2)

    def generate_text(self, messages: Sequence[Message], max_tokens: int, on_reply: ReplyCallback) -> None:
        eos_ids = torch.tensor(self._model.generation_config.eos_token_id or self._tokenizer.eos_token_id)

        def generate_batch(batch: Sequence[Message]) -> _Results:
            ids, _, seconds = self._generate_tokens(batch, max_new_tokens=max_tokens, eos_token_id=eos_ids.tolist())
            texts = [text.strip() for text in self._tokenizer.batch_decode(ids, skip_special_tokens=True)]
            return [
                ModelReply(text, seconds, self._info.revision)
                if has_ended
                else VlmFailure.from_truncation(text, max_tokens)
                for text, has_ended in zip(texts, torch.isin(ids, eos_ids).any(1).tolist(), strict=True)
            ]

        self._run_batches(messages, generate_batch, on_reply)

    def score_tokens(self, messages: Sequence[Message], words: Sequence[str], on_reply: ReplyCallback) -> None:
        token_ids_by_word = {word: self._find_token_ids(word) for word in words}
        answer_ids = [token_id for token_ids in token_ids_by_word.values() for token_id in token_ids]

        def recompute_in_float32(head: Any, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            # In bfloat16, logits near 20 are multiples of 1/8, and many clips would score exactly the same.
            bias = None if head.bias is None else head.bias[answer_ids].float()
            logits = logits.float()
            logits[..., answer_ids] = linear(inputs[0].float(), head.weight[answer_ids].float(), bias)
            return logits

        def score_batch(batch: Sequence[Message]) -> _Results:
            # One step of `generate` is one forward pass, and it corrects each model type's position ids for padding.
            with self._model.get_output_embeddings().register_forward_hook(recompute_in_float32):
                top_tokens, logits, seconds = self._generate_tokens(batch, max_new_tokens=1, output_logits=True)
            results: _Results = []
            for top_token, logprobs in zip(top_tokens, logits[0].log_softmax(-1), strict=True):
                scores = {word: logprobs[ids].logsumexp(0).item() for word, ids in token_ids_by_word.items()}
                results.append(ModelReply(self._tokenizer.decode(top_token), seconds, self._info.revision, scores))
            return results

        self._run_batches(messages, score_batch, on_reply)

    def _find_token_ids(self, word: str) -> list[int]:
        """Return the ids of the single tokens that spell `word`, in any case and with or without a leading space."""
        texts = [prefix + variant for prefix in ("", " ") for variant in (word, word.lower(), word.upper())]
        encoded = self._tokenizer(texts, add_special_tokens=False).input_ids
        if token_ids := sorted({ids[0] for ids in encoded if len(ids) == 1}):
            return token_ids
        raise InputError(f"{self.name} has no single token for {word!r}. Use protocol=two-stage with it.")

    def _run_batches(self, messages: Sequence[Message], process_batch: _BatchFn, on_reply: ReplyCallback) -> None:
        """Pass `messages` to `process_batch` in batches, halving the batch size on an out-of-memory error."""
        index = 0
        while batch := messages[index : index + self._batch_size]:
            try:
                results = process_batch(batch)
            except (RuntimeError, ValueError, IndexError) as error:
                # The CPU's allocator raises a plain RuntimeError.
                if not (isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)):
                    results = [VlmFailure(f"The model raised {type(error).__name__}: {error}")] * len(batch)
                elif len(batch) > 1:
                    self._batch_size = len(batch) // 2
                    continue
                else:
                    reason = f"{self.name} ran out of memory on one pair. Reduce the frames option."
                    raise InputError(f"{reason} {OUT_OF_MEMORY_HINT}") from None
            self.call_count += len(batch)
            for result in results:
                on_reply(index, result)
                index += 1

    @torch.inference_mode()
    def _generate_tokens(self, batch: Sequence[Message], **generation_options: Any) -> tuple[Tensor, Any, float]:
        """Return the new token ids (batch, tokens), their logits (None unless requested) and seconds per message."""
        start_time, inputs = time.monotonic(), self._encode_messages(batch)
        frames = [part for message in batch for part in message if not isinstance(part, str)]
        if frames and self._info.config.model_type in _SHARED_EMBEDDING_MODEL_TYPES:
            inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
            inputs["mm_encoder_outputs"] = {"image": self._embed_frames(frames)}
        output = self._model.generate(
            **inputs,
            **generation_options,
            do_sample=False,
            pad_token_id=self._tokenizer.pad_token_id,
            return_dict_in_generate=True,
        )
        generated_ids = output.sequences[:, inputs["input_ids"].shape[1] :].cpu()
        return generated_ids, output.logits, (time.monotonic() - start_time) / len(batch)

    def _embed_frames(self, frames: Sequence[Frame]) -> Any:
        """Return the embeddings of `frames`. Each unique frame is encoded once: on a CPU that dominates the time."""
        keys, encode_images = [compute_digest(frame) for frame in frames], self._model.base_model.get_image_features
        unique_frames = dict(zip(keys, frames, strict=True))
        inputs = self._encode_messages([[frame] for frame in unique_frames.values()])
        image_inputs = {name: inputs[name] for name in inspect.signature(encode_images).parameters if name in inputs}
        outputs = encode_images(**image_inputs, return_dict=True)
        embeddings = dict(zip(unique_frames, outputs.pooler_output, strict=True))
        ordered_embeddings: Any = [embeddings[key] for key in keys]
        return BaseModelOutputWithPooling(pooler_output=ordered_embeddings)

    def _encode_messages(self, batch: Sequence[Message]) -> dict[str, Any]:
        (model, processor), tokenizer = self._model_and_processor, self._tokenizer
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
        chats = [[{"role": "user", "content": self._format_content(message)}] for message in batch]
        inputs = processor.apply_chat_template(
            chats,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"processor_kwargs": {"padding": True}} if self._info.has_vision else {"padding": True}),
        )
        return {
            name: value.to(model.device, model.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    def _format_content(self, message: Message) -> str | list[dict[str, Any]]:
        if not self._info.has_vision:
            return "".join(map(str, message))
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "image": Image.fromarray(part)}
            for part in message
        ]
