"""The workspace files of VLM teachers: endpoints, prompts, cached frames and cached replies."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import tomlkit

from pbrl.config import validate_model
from pbrl.errors import InputError
from pbrl.files import atomic_write
from storage.db.engine import Connection
from storage.formats.config_files import read_toml
from storage.repositories.pair_sets import PairSet
from storage.repositories.pairs import list_pair_summaries
from storage.workspace import Workspace
from teachers.vlm.backends.endpoints import EndpointConfig
from teachers.vlm.model import ModelReply
from teachers.vlm.prompts import DEFAULT_PROMPTS, check_prompts

ENDPOINTS_FILE, PROMPTS_FILE = "endpoints.toml", "prompts.toml"


def list_endpoint_names(workspace_directory: Path) -> list[str]:
    return list(_read_toml_tables(workspace_directory / ENDPOINTS_FILE))


def find_endpoint(workspace_directory: Path, name: str) -> EndpointConfig:
    """Return an entry of `endpoints.toml`. Only that file sets where an API key is sent, and no page writes to it."""
    endpoints = _read_toml_tables(path := workspace_directory / ENDPOINTS_FILE)
    if name not in endpoints:
        raise InputError(
            f"{path} names no such endpoint; found {list(endpoints)}. Add one with the lines [NAME], "
            'url = "http://localhost:8000/v1" and, if it needs an API key, key_variable = "THE_VARIABLE".'
        )
    return validate_model(EndpointConfig, endpoints[name], "endpoint setting")


def get_prompts_key(connection: Connection, pair_set: PairSet) -> str:
    """Return the table of `prompts.toml` for `pair_set`. All pair sets of one task or episode set share it."""
    if pair_set.task:
        return pair_set.task
    pairs = list_pair_summaries(connection, pair_set_id=pair_set.id, limit=1)
    return f"imported/{(pairs and pairs[0].episode_set_name) or pair_set.name}"


def read_prompts(workspace_directory: Path, key: str) -> dict[str, str]:
    """Return the default prompts with the overrides in the table `key` of `prompts.toml`."""
    overrides = _read_toml_tables(workspace_directory / PROMPTS_FILE).get(key, {})
    check_prompts(overrides)
    return DEFAULT_PROMPTS | overrides


def save_prompts(workspace: Workspace, key: str, prompts: Mapping[str, str]) -> None:
    """Write the prompts that differ from the defaults to `prompts.toml`, preserving its comments."""
    check_prompts(prompts)
    path = workspace.directory / PROMPTS_FILE
    with workspace.get_lock("prompts"):
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if _read_toml_tables(path) else "")
        document[key] = {name: text for name, text in prompts.items() if text != DEFAULT_PROMPTS[name]}
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(tomlkit.dumps(document), encoding="utf-8")


def get_frame_path(workspace: Workspace, digest: str, step: int) -> Path:
    """Return where a frame that was sent to a model is cached for the VLM page."""
    return workspace.get_clip_path(digest).with_name(f"{digest}-{step}.jpg")


def _read_toml_tables(path: Path) -> dict[str, dict[str, Any]]:
    tables = read_toml(path, "settings file") if path.exists() else {}
    if top_level_keys := [key for key, value in tables.items() if not isinstance(value, dict)]:
        raise InputError(f"{path}: {top_level_keys[0]} is a top-level key; expected it inside a table such as [NAME].")
    return tables


@dataclass(frozen=True)
class FileReplyCache:
    """One JSON file for each valid reply, written on arrival so that a killed or failed job loses none."""

    directory: Path

    def get(self, key: str) -> ModelReply | None:
        path = self.directory / f"{key}.json"
        return ModelReply(**json.loads(path.read_text())) if path.exists() else None

    def __setitem__(self, key: str, reply: ModelReply) -> None:
        with atomic_write(self.directory / f"{key}.json") as temporary_path:
            temporary_path.write_text(json.dumps(asdict(reply)))


def open_reply_cache(workspace: Workspace, pair_set: PairSet, teacher_id: int, teacher_name: str) -> FileReplyCache:
    """Return a teacher's cache, keyed by its name: a restored database can assign `teacher_id` to another model."""
    name_digest = blake2b(teacher_name.encode(), digest_size=8).hexdigest()
    directory = workspace.ensure_directory("replies") / f"{pair_set.uid}-{name_digest}"
    # Before schema 0004, the key was the two row ids. Pair sets from then have their row id as their uid.
    if (old_directory := directory.with_name(f"{pair_set.uid}-{teacher_id}")).exists() and not directory.exists():
        old_directory.rename(directory)
    return FileReplyCache(workspace.ensure_directory("replies", directory.name))
