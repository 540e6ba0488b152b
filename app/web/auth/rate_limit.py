"""The limit on each labeller's request rate."""

import time
from collections import OrderedDict
from collections.abc import Hashable

MAX_REQUESTS_PER_SECOND, MAX_BURST_REQUESTS = 30, 300
_MAX_CLIENTS = 10_000


class RateLimiter:
    """A token bucket per client, with least-recently-used eviction. Not thread-safe."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def acquire_token(self, client: Hashable) -> bool:
        """Return False if `client` has exceeded the limit."""
        now = time.monotonic()
        tokens, updated_at = self._buckets.pop(client, (MAX_BURST_REQUESTS, now))
        tokens = min(MAX_BURST_REQUESTS, tokens + (now - updated_at) * MAX_REQUESTS_PER_SECOND)
        self._buckets[client] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > _MAX_CLIENTS:
            self._buckets.popitem(last=False)
        return tokens >= 1
