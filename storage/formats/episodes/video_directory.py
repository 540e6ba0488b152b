"""Read a directory with one video per episode. Subdirectories or a CSV file give groups and instructions."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from pbrl.errors import InputError
from storage.formats.episodes.paths import DatasetRoot, is_hidden, make_natural_sort_key
from storage.formats.episodes.records import EpisodeDataset, EpisodeRecord, read_or_skip, select_cameras
from storage.formats.episodes.robomimic import HDF5_SUFFIXES
from storage.formats.label_file import MAX_PARSED_BYTES, check_size, prefix_errors
from storage.formats.stored_video import VideoStream, check_data_file, probe_video
from storage.formats.tables.columns import normalize_heading, normalize_names, strip_cells
from storage.formats.tables.formulas import unescape_formulas
from storage.formats.tables.readers import read_delimited_cells

CAMERA = "video"
VIDEO_SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".gif",
    ".mpg",
    ".mpeg",
    ".mts",
    ".ogv",
    ".wmv",
    ".flv",
)
# The normalized headings that match each column, in order of priority.
_COLUMN_ALIASES = {
    "file": (
        *("file", "file_name", "filename", "file_path", "filepath", "video", "video_file", "video_path"),
        *("video_name", "path", "clip", "episode"),
    ),
    "group": ("group", "policy", "policy_name", "model", "method", "checkpoint"),
    "instruction": ("instruction", "language_instruction", "goal", "prompt", "task", "task_description"),
}
_TABLE_STEMS = ("episodes", "metadata", "videos")

type _Annotation = tuple[str | None, str | None]
"""An episode's group and instruction."""


class _MissingHeaderError(Exception):
    pass


def matches_path(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES


def open_dataset(path: Path, cameras: Sequence[str]) -> EpisodeDataset:
    selected = select_cameras([CAMERA], cameras)
    if path.is_dir():
        root = DatasetRoot(path)
        files = list(_list_files(root))
    else:
        root, files = DatasetRoot(path.resolve().parent), [path.resolve().name]
    videos = [name for name in files if name.lower().endswith(VIDEO_SUFFIXES)]
    nested = [name.removesuffix("/meta/info.json") for name in files if name.endswith("/meta/info.json")]
    if not videos:
        nested += [name.removesuffix("/data/metadata.json") for name in files if name.endswith("/data/metadata.json")]
        nested = nested or [name for name in files if name.lower().endswith(HDF5_SUFFIXES)]
    if nested:
        raise InputError(
            f"The directory contains data sets; expected the path of one: {', '.join(sorted(nested)[:5])}."
        )
    if not videos:
        raise InputError(
            "The directory has no meta/info.json (LeRobot), data/metadata.json (Minari) or video "
            f"({', '.join(VIDEO_SUFFIXES)})."
        )
    annotations = _read_annotations(root, [name for name in files if "/" not in name], videos)
    names = sorted({*videos, *annotations}, key=lambda name: (make_natural_sort_key(name), name))

    def read_episode(index: int, name: str) -> EpisodeRecord:
        video = VideoStream(CAMERA, root.locate(name))
        info = probe_video(video.path)
        group, instruction = annotations.get(name, (None, None))
        group = group or posixpath.dirname(name) or None
        return EpisodeRecord(index, name, info.frame_count, info.fps, group, instruction, videos=[video])

    episodes = (read_or_skip(name, partial(read_episode, index, name)) for index, name in enumerate(names))
    return EpisodeDataset("videos", selected, len(names), {}, episodes)


def _list_files(root: DatasetRoot) -> Iterator[str]:
    """Yield the relative POSIX path of each visible file. Links to directories are checked and not followed."""

    def raise_unreadable(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    for directory, subdirectories, names in root.directory.walk(on_error=raise_unreadable):
        subdirectories[:] = [name for name in subdirectories if not is_hidden(name)]
        for name in (name for name in names if not is_hidden(name)):
            relative_path = (directory / name).relative_to(root.directory).as_posix()
            if name.lower().endswith(VIDEO_SUFFIXES) or (directory / name).is_dir():
                root.locate(relative_path)
            yield relative_path


def _read_annotations(root: DatasetRoot, top_level_files: list[str], videos: list[str]) -> dict[str, _Annotation]:
    """Return the annotations from the directory's table, by video path. A listed video may be missing."""
    tables = {}
    for name in sorted(name for name in top_level_files if name.lower().endswith((".csv", ".tsv"))):
        with prefix_errors(name):
            if (table := _read_table(root.locate(name))) is not None:
                tables[name] = table
    if len(tables) > 1:
        raise InputError(f"Found tables of videos in {', '.join(tables)}; expected one. Move the others.")
    paths_by_key = defaultdict(set)
    for video in videos:
        for key in (video, posixpath.basename(video)):
            for variant in (key, posixpath.splitext(key)[0]):
                paths_by_key[_make_path_key(variant)].add(video)
    annotations: dict[str, _Annotation] = {}
    for name, table in tables.items():
        for row_number, file, group, instruction in table.astype(object).where(table.notna(), None).itertuples():
            with prefix_errors(f"{name}, row {row_number}"):
                if file is None:
                    raise InputError("The file name is empty; expected the path of a video.")
                listed = posixpath.normpath(file.replace("\\", "/"))
                listed = Path(posixpath.relpath(root.locate(listed).as_posix(), root.directory.as_posix())).as_posix()
                matches = paths_by_key.get(_make_path_key(listed), {listed})
                if len(matches) > 1:
                    matches = matches & {listed} or paths_by_key.get(_make_path_key(f"{group}/{listed}"), matches)
                if len(matches) > 1:
                    raise InputError(f"{file!r} matches {', '.join(sorted(matches)[:3])}; expected the path of one.")
                if annotations.setdefault(min(matches), (group, instruction)) != (group, instruction):
                    raise InputError(f"{file!r} is in an earlier row with other values; expected one row per video.")
    return annotations


def _make_path_key(path: str) -> str:
    """Return a key that ignores case and Unicode normalization, as the file systems of Windows and macOS do."""
    return unicodedata.normalize("NFC", path).casefold()


def _read_table(path: Path) -> pd.DataFrame | None:
    """Return the columns of `_COLUMN_ALIASES`, or None for an unrelated file, such as a log of sensor values."""
    if path.stem.lower() not in _TABLE_STEMS:
        with path.open("rb") as binary_file:
            head = binary_file.read(100_000).replace(b"\0", b"").lower()
        is_related = any(suffix.encode() in head for suffix in VIDEO_SUFFIXES)
    else:
        is_related = True
        check_data_file(path)
    try:
        cells = _read_cells(path)
    except UnicodeDecodeError as error:
        if not is_related:
            return None
        raise InputError("The file is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8.") from error
    if cells is None:
        if not is_related:
            return None
        expected = "; ".join(f"{column}: {', '.join(aliases)}" for column, aliases in _COLUMN_ALIASES.items())
        raise InputError(f"Found no header with a file column and a group or instruction column. Expected {expected}.")
    table = pd.DataFrame(index=cells.index, columns=list(_COLUMN_ALIASES), dtype="str")
    for column, heading in _match_headings(cells.columns).items():
        if list(cells.columns).count(heading) > 1:
            raise InputError(f"Duplicate column {heading!r}; expected one. Remove or rename the others.")
        table[column] = normalize_names(strip_cells(unescape_formulas(cells[heading])))
    return table.dropna(how="all")


def _match_headings(headings: Sequence[str]) -> dict[str, str]:
    matches = {
        column: next((alias for alias in aliases if alias in headings), None)
        for column, aliases in _COLUMN_ALIASES.items()
    }
    return {column: heading for column, heading in matches.items() if heading}


def _read_cells(path: Path) -> pd.DataFrame | None:
    """Return the cells below the header, with normalized headings, or None if there is no header."""

    def find_header(rows: list[list[str]]) -> int:
        for index, row in enumerate(rows):
            if _match_headings(list(map(normalize_heading, row))).keys() > {"file"}:
                check_size(path.stat().st_size, MAX_PARSED_BYTES)
                return index
        raise _MissingHeaderError

    try:
        return read_delimited_cells(path, find_header).rename(columns=normalize_heading)
    except _MissingHeaderError:
        return None
