"""Resolving a `NAME_OR_FILE` argument to a pair set or a label file."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pbrl.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from storage.workspace import Workspace


def find_source_workspace(name_or_file: str, directory: Path) -> Workspace | None:
    """Return the open workspace if `name_or_file` names one of its pair sets, or None if it names a path.

    A file takes precedence over a pair set of the same name, and a pair set over a directory.
    """
    path = Path(name_or_file)
    if path.is_file() or path.name != name_or_file:
        return None
    # Imported here, so that auditing a file does not load SQLAlchemy.
    from storage.repositories.pair_sets import list_pair_sets
    from storage.workspace import Workspace, has_workspace

    workspace = Workspace(directory, lazy=True)
    names = [pair_set.name for pair_set in workspace.db.read(list_pair_sets)] if has_workspace(directory) else []
    if name_or_file in names:
        return workspace
    if not path.exists():
        raise make_unknown_name_error("file or pair set", name_or_file, names)
    return None


def parse_column_mapping(assignments: Iterable[str]) -> dict[str, str]:
    """Return the file's heading for each label table column, from texts such as `choice=verdict`."""
    mapping = {}
    for assignment in assignments:
        column, separator, heading = assignment.partition("=")
        if not separator:
            raise InputError(f"--column takes COLUMN=HEADING, as in choice=verdict, not {assignment!r}.")
        mapping[column.strip()] = heading.strip()
    return mapping
