"""The local backend, on a tiny Qwen2.5-VL with random weights and on a small pretrained language model."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel

from pbrl.errors import InputError
from teachers.vlm.backends.loading import inspect_model, load_model
from teachers.vlm.backends.local import LocalModel
from teachers.vlm.model import VlmFailure

SPECIAL_TOKEN_NAMES = ["endoftext", "im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]
SPECIAL_TOKENS = [f"<|{name}|>" for name in SPECIAL_TOKEN_NAMES]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
FRAME_A, FRAME_B = np.random.default_rng(0).integers(256, size=(2, 84, 84, 3), dtype=np.uint8)
MESSAGES = [["a", FRAME_A, "b", FRAME_B, "Which?"], ["a", FRAME_B, "b", FRAME_A, "Which?"], [FRAME_A, "A shorter one"]]


@pytest.fixture(scope="module")
def qwen_info(tmp_path_factory):
    directory, tokens = tmp_path_factory.mktemp("qwen"), [*SPECIAL_TOKENS, *sorted(ByteLevel.alphabet()), "No"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.Qwen2Tokenizer(vocabulary, [("N", "o")], extra_special_tokens=SPECIAL_TOKENS[1:])
    tokenizer.add_tokens(["Yes"])
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(directory)
    transformers.Qwen2VLImageProcessorPil().save_pretrained(directory)
    text = {"vocab_size": len(tokenizer), "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 2}
    text |= {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}, "initializer_range": 0.3}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text,
        vision_config=vision | {"initializer_range": 0.3},
        **{f"{name}_token_id": index for name, index in [("vision_start", 3), ("vision_end", 4), ("image", 5)]},
    )
    torch.manual_seed(0)
    transformers.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(directory)
    return inspect_model(str(directory), None)


def collect_results(method, *arguments):
    results = {}
    method(*arguments, results.__setitem__)
    return [results[index] for index in sorted(results)]


def compute_reference_log_probabilities(model, processor, message):
    """Return the log-probabilities of Yes and No as the model card computes them: unbatched, from pixels."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": Image.fromarray(part)}
        for part in message
    ]
    chat = [{"role": "user", "content": content}]
    inputs = processor.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt")
    with torch.inference_mode():
        logits = model(**inputs.to(model.device)).logits[0, -1]
    return logits.log_softmax(0)[processor.tokenizer.convert_tokens_to_ids(["Yes", "No"])].tolist()


def test_batched_scores_match_unbatched_reference(qwen_info, monkeypatch):
    monkeypatch.setattr("teachers.vlm.backends.loading._select_dtype", lambda _: torch.float32)
    replies = collect_results(LocalModel(qwen_info).score_tokens, MESSAGES, ["Yes", "No"])
    expected = [compute_reference_log_probabilities(*load_model(qwen_info), message) for message in MESSAGES]
    np.testing.assert_allclose([list(reply.log_probabilities.values()) for reply in replies], expected, atol=1e-3)
    assert not np.allclose(expected[0], expected[1], atol=0.02), "The frame order must affect the output"


def test_truncated_reply_is_failure(qwen_info):
    results = collect_results(LocalModel(qwen_info).generate_text, MESSAGES, 3)
    assert all(isinstance(result, VlmFailure) and "cut off" in result.reason for result in results)


def test_model_exception_is_failure(qwen_info):
    (result,) = collect_results(
        LocalModel(qwen_info).score_tokens, [[FRAME_A, "An image token with no frame: <|image_pad|>"]], ["Yes", "No"]
    )
    assert "The model raised" in result.reason


@pytest.mark.parametrize("max_batch_size", [1, 0])
def test_batch_size_shrinks_on_out_of_memory(qwen_info, monkeypatch, max_batch_size):
    generate = transformers.Qwen2_5_VLForConditionalGeneration.generate

    def generate_with_memory_limit(model, **inputs):
        if len(inputs["input_ids"]) > max_batch_size:
            raise torch.OutOfMemoryError
        return generate(model, **inputs)

    monkeypatch.setattr(transformers.Qwen2_5_VLForConditionalGeneration, "generate", generate_with_memory_limit)
    model = LocalModel(qwen_info)
    if max_batch_size:
        assert len(collect_results(model.score_tokens, MESSAGES, ["Yes", "No"])) == model.call_count == 3
    else:
        with pytest.raises(InputError, match=r"out of memory.*smaller model"):
            collect_results(model.score_tokens, MESSAGES, ["Yes", "No"])


def test_oversized_model_is_rejected_before_loading(tmp_path):
    transformers.Qwen2_5_VLConfig(text_config={"num_hidden_layers": 2, "intermediate_size": 10**8}).save_pretrained(
        tmp_path
    )
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB.*smaller model.*endpoint="):
        inspect_model(str(tmp_path), None)


def test_text_only_model_uses_text_protocol():
    model = LocalModel(inspect_model("HuggingFaceTB/SmolLM2-135M-Instruct", None))
    questions = [["What is the capital of France? ", "Be brief."], ["What is the capital of Italy?"]]
    france, italy = collect_results(model.generate_text, questions, 12)
    assert (model.default_protocol, "Paris" in france.text, "Rome" in italy.text) == ("text", True, True)
