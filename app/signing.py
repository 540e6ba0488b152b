"""Access keys, derived from the workspace's secret so that they survive a restart and are not in the database."""

import hmac

from storage.workspace import Workspace

_SIGNATURE_LENGTH = 32


def derive_key(workspace: Workspace, purpose: str) -> str:
    """Return an HMAC of `purpose`, which is stable, differs between workspaces and does not reveal the secret."""
    message = purpose.encode(errors="replace")
    return hmac.digest(workspace.secret.encode(), message, "sha256").hex()[:_SIGNATURE_LENGTH]


def compare_keys(received: str, expected: str) -> bool:
    """Return True if the keys are equal, in constant time."""
    return hmac.compare_digest(received.encode(errors="replace"), expected.encode())


def sign_token(workspace: Workspace, token: str) -> str:
    """Return the access key for a study's or a participant's `token`."""
    return token + derive_key(workspace, f"token {token}")


def verify_token(workspace: Workspace, key: str) -> str | None:
    """Return the token in `key`, or None if its signature is invalid."""
    token = key[:-_SIGNATURE_LENGTH]
    return token if compare_keys(key, sign_token(workspace, token)) else None


def build_study_url(workspace: Workspace, base_url: str, token: str) -> str:
    """Return the link for `token`. `base_url` is the URL at which participants reach the app."""
    return f"{base_url.rstrip('/')}/label/?key={sign_token(workspace, token)}"
