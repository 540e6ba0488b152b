"""The configuration of an OpenAI-compatible endpoint: URL, API key and request limits."""

import os
import socket
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from pbrl.config import ConfigModel, NonNegativeCount, PositiveCount, PositiveFloat
from pbrl.errors import InputError


class EndpointConfig(ConfigModel):
    url: str
    key_variable: str | None = None
    """The environment variable that holds the API key. If None, no key is sent."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    timeout_seconds: PositiveFloat = 120
    retries: NonNegativeCount = 4
    max_calls: PositiveCount = 10_000
    """The request limit, including retries, for one job or for one run until it stops."""

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("expected an HTTP or HTTPS URL such as http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError("expected no password or query string. Set key_variable to send an API key")
        return url

    def get_proxy_exemptions(self) -> dict[str, None]:
        """Return HTTPX mounts under which a loopback `url` is reached directly, whatever `http_proxy` says."""
        parts = urlsplit(self.url)
        return {f"{parts.scheme}://{parts.netloc}": None} if _is_loopback(parts.hostname or "") else {}

    def read_key(self, name: str) -> str | None:
        """Return the API key from the environment, or None if `key_variable` is unset."""
        if self.key_variable is None:
            return None
        # The message omits the value, which may be an API key pasted by mistake.
        if not (self.key_variable.isidentifier() and self.key_variable.isupper()):
            raise InputError(f"key_variable of endpoint {name!r} must be a variable's name, such as LAB_KEY.")
        key = os.environ.get(self.key_variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise InputError(
                f"Endpoint {name!r} needs an API key. Put it in the environment variable {self.key_variable}, "
                "and restart PrefLab."
            )
        return key


def _is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback host, without a DNS lookup."""
    if host.rstrip(".").rpartition(".")[2] == "localhost":
        return True
    try:
        address = ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    except OSError, UnicodeError:
        return False
    return address.is_loopback or address.is_unspecified
