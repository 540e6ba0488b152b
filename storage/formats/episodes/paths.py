"""Confine the paths that a data set names, by template or by symbolic link, to its own directory."""

import os
import re
from pathlib import Path
from string import Formatter

from pbrl.errors import InputError
from storage.formats.label_file import MAX_PARSED_BYTES, check_size
from storage.formats.stored_video import check_data_file


class UnsafePathError(InputError):
    """A data set refers to a file outside its directory."""


class DatasetRoot:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.hub_repository = next(
            (path.parent for path in self.directory.parents if _is_hub_snapshots_directory(path)), None
        )
        """The repository's directory in a Hugging Face cache, whose snapshots link to its `blobs`, or None."""
        self._prefix = os.path.join(self.directory, "")  # noqa: PTH118

    def locate(self, relative_path: str | Path) -> Path:
        """Return the absolute path, which may not exist. Links are checked but not resolved, to keep the file name."""
        path = self.directory / relative_path
        target = os.path.realpath(path)
        if not (target + os.sep).startswith(self._prefix) and not self._is_hub_blob(path):
            raise UnsafePathError(f"The path {str(relative_path)!r} leaves the data set's directory {self.directory}.")
        return path

    def read_text(self, relative_path: str | Path) -> str:
        path = self.locate(relative_path)
        check_data_file(path)
        check_size(path.stat().st_size, MAX_PARSED_BYTES, path.name)
        return path.read_text(encoding="utf-8-sig")

    def _is_hub_blob(self, path: Path) -> bool:
        """Return True for a snapshot's link to a blob of its repository, which may link on to the cache's blobs."""
        repository = self.hub_repository
        if repository is None or not path.is_symlink() or not path.parent.resolve().is_relative_to(self.directory):
            return False
        is_own_blob = (path.parent / path.readlink()).parent.resolve() == repository / "blobs"
        return is_own_blob and any(path.resolve().is_relative_to(d / "blobs") for d in (repository, repository.parent))


def fill_template(template: str, **fields: int | str) -> str:
    """Return `template` formatted with `fields`. It comes from a file, so only plain, short fields are accepted."""
    for _, name, format_spec, conversion in Formatter().parse(template):
        if name is not None and (name not in fields or conversion or not re.fullmatch(r"\d{0,3}d?", format_spec or "")):
            raise InputError(f"The path template {template!r} has an invalid field {name!r}; expected {list(fields)}.")
    return template.format(**fields)


def is_hidden(name: str) -> bool:
    """Return True for the files and directories that an operating system or Git adds."""
    return name.startswith(".") or name == "__MACOSX"


def make_natural_sort_key(name: str) -> list[int | str]:
    """Return a key that sorts `demo_2` before `demo_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _is_hub_snapshots_directory(path: Path) -> bool:
    return path.name == "snapshots" and path.parent.name.startswith("datasets--")
