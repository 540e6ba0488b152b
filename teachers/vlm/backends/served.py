"""The backend that calls an OpenAI-compatible endpoint."""

import asyncio
import base64
import io
import time
from collections.abc import Callable, Sequence
from typing import Any

import openai
from PIL import Image
from pydantic import BaseModel, Field, ValidationError
from scipy.special import logsumexp

from pbrl.errors import InputError
from teachers.vlm.backends.endpoints import EndpointConfig
from teachers.vlm.model import CallLimitError, Message, MessagePart, ModelBackend, ModelReply, ReplyCallback, VlmFailure
from teachers.vlm.options import PromptProtocol

MAX_TOP_LOGPROBS = 20
"""The maximum `top_logprobs` that OpenAI, vLLM and Ollama accept."""
MAX_BACKOFF_SECONDS = 120
"""The OpenAI client's maximum wait before a retry, regardless of the Retry-After header."""
# The client adds headers from OPENAI_* variables, which are meant for another server.
_ALLOWED_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


class _TokenLogprob(BaseModel):
    token: str
    logprob: float


class _PositionLogprobs(BaseModel):
    top_logprobs: list[_TokenLogprob] = []


class _ChoiceLogprobs(BaseModel):
    content: list[_PositionLogprobs] | None = None


class _AssistantMessage(BaseModel):
    content: str | None = None


class _CompletionChoice(BaseModel):
    message: _AssistantMessage
    finish_reason: str | None = None
    logprobs: _ChoiceLogprobs | None = None


class _ChatCompletion(BaseModel):
    """The fields of a chat completion that are used. The OpenAI client does not validate them."""

    choices: list[_CompletionChoice] = Field(min_length=1)
    model: str | None = None
    system_fingerprint: str | None = None


class _RequestBlockedError(openai.OpenAIError):
    """`max_calls` is reached. The client would retry any other exception type as a connection error."""


_ChoiceParser = Callable[[_CompletionChoice, ModelReply], ModelReply | VlmFailure]


class ServedModel(ModelBackend):
    """A model on an OpenAI-compatible server, called with concurrent requests."""

    default_protocol = PromptProtocol.TWO_STAGE

    def __init__(self, name: str, endpoint_name: str, endpoint: EndpointConfig) -> None:
        self.name, self._endpoint_name, self._endpoint = name, endpoint_name, endpoint
        self._key = endpoint.read_key(endpoint_name)
        self.call_count = 0
        self._accepts_max_tokens = True

    def get_pair_batch_size(self, calls_per_pair: int) -> int:
        """Return a smaller size near `max_calls`, so that the last calls complete the pairs that they start."""
        remaining_calls = self._endpoint.max_calls - self.call_count
        return max(1, min(2 * self._endpoint.concurrency, remaining_calls // calls_per_pair))

    def generate_text(self, messages: Sequence[Message], max_tokens: int, on_reply: ReplyCallback) -> None:
        def parse_choice(choice: _CompletionChoice, reply: ModelReply) -> ModelReply | VlmFailure:
            if choice.finish_reason == "length":
                return VlmFailure.from_truncation(reply.text, max_tokens)
            if choice.finish_reason not in ("stop", "eos", "eos_token"):
                return VlmFailure(f"The reply did not end properly: finish_reason={choice.finish_reason}.", reply.text)
            return reply

        asyncio.run(self._send_messages(messages, {"max_tokens": max_tokens}, parse_choice, on_reply))

    def score_tokens(self, messages: Sequence[Message], words: Sequence[str], on_reply: ReplyCallback) -> None:
        def parse_choice(choice: _CompletionChoice, reply: ModelReply) -> ModelReply | VlmFailure:
            if not reply.text:
                return VlmFailure("The reply was empty.")
            positions = choice.logprobs and choice.logprobs.content
            if not positions or len(top_tokens := positions[0].top_logprobs) < 2:
                raise InputError(
                    f"Endpoint {self._endpoint_name!r} returned no token probabilities. Use protocol=two-stage."
                )
            logprobs_by_word = [
                [entry.logprob for entry in top_tokens if entry.token.strip().lower() == word.lower()] for word in words
            ]
            if not any(logprobs_by_word):
                return VlmFailure(f"The reply did not begin with {' or '.join(words)}.", reply.text)
            # A word outside the top tokens is at most as likely as the least likely of them.
            upper_bound = min(entry.logprob for entry in top_tokens)
            scores = [float(logsumexp(values)) if values else upper_bound for values in logprobs_by_word]
            return ModelReply(reply.text, reply.seconds, reply.revision, dict(zip(words, scores, strict=True)))

        options = {"max_tokens": 1, "logprobs": True, "top_logprobs": MAX_TOP_LOGPROBS}
        asyncio.run(self._send_messages(messages, options, parse_choice, on_reply))

    async def _send_messages(
        self, messages: Sequence[Message], options: dict[str, Any], parse_choice: _ChoiceParser, on_reply: ReplyCallback
    ) -> None:
        """Send `messages` concurrently. `options` are the request body's fields, including `max_tokens`."""
        endpoint, semaphore = self._endpoint, asyncio.Semaphore(self._endpoint.concurrency)
        errors: list[Exception] = []

        async def send_one(index: int, message: Message) -> None:
            async with semaphore:
                try:
                    if not errors:
                        on_reply(index, await self._send_message(client, message, options, parse_choice))
                except (InputError, CallLimitError) as error:  # Re-raised after in-flight requests complete.
                    errors.append(error)

        hooks, mounts = {"request": [self._prepare_request]}, endpoint.get_proxy_exemptions()
        # No redirects, so that frames are sent only to the configured URL.
        http_client = openai.DefaultAsyncHttpxClient(follow_redirects=False, event_hooks=hooks, mounts=mounts)
        async with openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key="set in _prepare_request",
            timeout=endpoint.timeout_seconds,
            max_retries=endpoint.retries,
            http_client=http_client,
        ) as client:
            await asyncio.gather(*(send_one(index, message) for index, message in enumerate(messages)))
        if errors:
            raise errors[0]

    async def _prepare_request(self, request: Any) -> None:
        """Enforce `max_calls` and set the headers. HTTPX calls this before every request, including retries."""
        if self.call_count >= self._endpoint.max_calls:
            raise _RequestBlockedError
        self.call_count += 1
        for header in set(request.headers) - _ALLOWED_HEADERS:
            del request.headers[header]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    async def _send_message(
        self, client: openai.AsyncOpenAI, message: Message, options: dict[str, Any], parse_choice: _ChoiceParser
    ) -> ModelReply | VlmFailure:
        endpoint, start_time = self._endpoint, time.monotonic()
        body = {"model": self.name, "messages": [{"role": "user", "content": _format_content(message)}], **options}
        if self._accepts_max_tokens:
            body["temperature"] = 0
        else:
            body["max_completion_tokens"] = body.pop("max_tokens")
        # The client's timeout applies per read, so a slowly streamed response would never trigger it.
        total_timeout = endpoint.timeout_seconds + endpoint.retries * (endpoint.timeout_seconds + MAX_BACKOFF_SECONDS)
        try:
            async with asyncio.timeout(total_timeout):
                response = self._redact_key(await client.post("/chat/completions", body=body, cast_to=str))
            completion = _ChatCompletion.model_validate_json(response)
        except _RequestBlockedError:
            raise CallLimitError(
                f"Endpoint {self._endpoint_name!r} reached max_calls={endpoint.max_calls}. "
                "Restart or resume to continue, or increase max_calls."
            ) from None
        except TimeoutError, openai.APITimeoutError:
            return VlmFailure(f"No reply came within timeout_seconds={endpoint.timeout_seconds:g}.")
        except openai.APIConnectionError:
            return VlmFailure(f"The connection to {endpoint.url} failed. Is its server running?")
        except openai.APIStatusError as error:
            if error.status_code == 400 and "max_tokens" in body and error.param in ("max_tokens", "temperature"):
                # OpenAI's reasoning models reject max_tokens and temperature. Ollama supports only max_tokens.
                self._accepts_max_tokens = False
                return await self._send_message(client, message, options, parse_choice)
            return self._handle_status_error(error)
        except ValidationError:
            return VlmFailure("The response was not a whole, valid chat completion.", response[:2000])
        choice = completion.choices[0]
        revision = " ".join(filter(None, [completion.model, completion.system_fingerprint])) or None
        return parse_choice(choice, ModelReply(choice.message.content or "", time.monotonic() - start_time, revision))

    def _handle_status_error(self, error: openai.APIStatusError) -> VlmFailure:
        """Return the failure for an HTTP error status, or raise `InputError` if a retry cannot succeed."""
        name, status, body = self._endpoint_name, error.status_code, self._redact_key(error.response.text)[:500]
        if status in (401, 403):
            # Omit the response body, in which servers echo part of an invalid key.
            hint = "Set key_variable to the environment variable that holds its API key"
            if variable := self._endpoint.key_variable:
                hint = f"Check the key in {variable}, and that it has access to {self.name}"
            raise InputError(f"Endpoint {name!r} denied access (HTTP {status}). {hint}.")
        if status == 404 or 300 <= status < 400:
            raise InputError(
                f"Endpoint {name!r} does not serve {self.name} at {self._endpoint.url} (HTTP {status}). "
                f"Check the model's name, and the url, which usually ends in /v1. Response: {body}"
            )
        return VlmFailure(f"Endpoint {name!r} returned HTTP {status}: {body}")

    def _redact_key(self, text: str) -> str:
        """Mask the API key in `text`. A key under 8 characters is a placeholder, and would match ordinary text."""
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 8 else text


def _format_content(message: Message) -> str | list[dict[str, Any]]:
    """Return a plain string if `message` has no frames, since text-only servers may reject content lists."""
    texts = [part for part in message if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(message) else [_format_part(part) for part in message]


def _format_part(part: MessagePart) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    Image.fromarray(part).save(png := io.BytesIO(), "PNG")
    data_url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": data_url}}
