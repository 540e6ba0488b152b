"""A model client that parses replies and caches the valid ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from teachers.vlm.model import Message, ModelBackend, ModelReply, VlmFailure, compute_digest

type ReplyParser[T] = Callable[[ModelReply], T | VlmFailure]
type _Results[T] = list[ParsedResponse[T] | VlmFailure]


class ReplyCache(Protocol):
    """Valid replies, keyed by the digest of their message. A `dict` satisfies this protocol."""

    def get(self, key: str, /) -> ModelReply | None: ...

    def __setitem__(self, key: str, reply: ModelReply, /) -> None: ...


class ParsedResponse[T](NamedTuple):
    value: T
    reply: ModelReply


class CachedModelClient:
    """Sends each unique, uncached message to the model once. Results are in the order of the messages."""

    def __init__(self, model: ModelBackend, cache: ReplyCache, max_tokens: int) -> None:
        self._model, self._cache, self._max_tokens = model, cache, max_tokens

    def generate_text[T](self, messages: Sequence[Message], parse: ReplyParser[T]) -> _Results[T]:
        return self._fetch_responses(messages, parse, partial(self._model.generate_text, max_tokens=self._max_tokens))

    def score_tokens[T](self, messages: Sequence[Message], words: Sequence[str], parse: ReplyParser[T]) -> _Results[T]:
        return self._fetch_responses(messages, parse, partial(self._model.score_tokens, words=words))

    def _fetch_responses[T](
        self, messages: Sequence[Message], parse: ReplyParser[T], send_messages: Callable[..., None]
    ) -> _Results[T]:
        def parse_reply(reply: ModelReply | VlmFailure) -> ParsedResponse[T] | VlmFailure:
            if isinstance(reply, VlmFailure):
                return reply
            value = parse(reply)
            return value if isinstance(value, VlmFailure) else ParsedResponse(value, reply)

        keys = [compute_digest(*message) for message in messages]
        results = {key: parse_reply(reply) for key in keys if (reply := self._cache.get(key))}
        uncached = {key: message for key, message in zip(keys, messages, strict=True) if key not in results}
        uncached_keys = list(uncached)

        def store_reply(index: int, reply: ModelReply | VlmFailure) -> None:
            result = results[uncached_keys[index]] = parse_reply(reply)
            if not isinstance(result, VlmFailure):  # Failures are not cached, so the next call retries them.
                self._cache[uncached_keys[index]] = result.reply

        if uncached:
            send_messages(list(uncached.values()), on_reply=store_reply)
        return [results[key] for key in keys]
