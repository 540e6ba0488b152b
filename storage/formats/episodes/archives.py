"""Extract a data set from a ZIP archive."""

import shutil
import stat
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import ZipFile, ZipInfo

from pbrl.errors import FileWriteError, InputError
from storage.formats.episodes.paths import UnsafePathError, is_hidden
from storage.formats.episodes.robomimic import HDF5_SUFFIXES
from storage.formats.episodes.video_directory import VIDEO_SUFFIXES
from storage.formats.label_file import MEGABYTE, check_size, prefix_errors, wrap_parse_errors
from storage.formats.stored_video import check_data_file

MAX_EXTRACTED_BYTES = 100_000 * MEGABYTE
MAX_MEMBERS = 1_000_000
_UTF8_FLAG = 0x800


def extract_archive(path: Path, output_directory: Path) -> Path:
    """Extract a ZIP file into a new subdirectory of `output_directory`, and return the path of the data set in it.

    Raises:
        InputError: If the archive is corrupt or too large, or a member is a link or leaves the directory.
        FileWriteError: If a file cannot be written. Nothing remains after either error.
    """
    check_data_file(path)
    output_directory.mkdir(parents=True, exist_ok=True)
    directory = output_directory / path.stem
    if directory.exists():
        raise InputError(f"{directory} exists; expected an output_directory without {path.stem!r}.")
    with prefix_errors(path.name):
        with wrap_parse_errors("a ZIP archive"):
            archive = ZipFile(path)
        with archive:
            members = _list_members(archive, shutil.disk_usage(output_directory).free)
            try:
                for relative_path, member in members.items():
                    _extract_member(archive, member, directory / relative_path)
            except BaseException:
                shutil.rmtree(directory, ignore_errors=True)
                raise
    suffixes = {relative_path: relative_path.suffix.lower() for relative_path in members}
    data_files = [name for name, suffix in suffixes.items() if suffix in (*HDF5_SUFFIXES, *VIDEO_SUFFIXES, ".parquet")]
    if len(data_files) == 1 and suffixes[data_files[0]] in HDF5_SUFFIXES and data_files[0].name != "main_data.hdf5":
        return directory / data_files[0]
    while len(entries := list(directory.iterdir())) == 1 and entries[0].is_dir():
        directory = entries[0]
    return directory


def _list_members(archive: ZipFile, free_bytes: int) -> dict[PurePosixPath, ZipInfo]:
    """Return the visible files by relative path, after checking their names and total size."""
    if len(archive.infolist()) > MAX_MEMBERS:
        raise InputError(f"The archive has {len(archive.infolist()):,} members; the limit is {MAX_MEMBERS:,}.")
    members = {}
    for member in archive.infolist():
        name = PurePosixPath(_decode_name(member).replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or any(PureWindowsPath(part).drive for part in name.parts):
            raise UnsafePathError(f"The member {member.filename!r} leaves the data set's directory.")
        if member.filename.endswith(("/", "\\")) or not name.parts or any(map(is_hidden, name.parts)):
            continue
        if stat.S_ISLNK(member.external_attr >> 16):
            raise UnsafePathError(f"The member {member.filename!r} is a symbolic link; expected a regular file.")
        members[name] = member
    if not members:
        raise InputError("The archive has 0 files; expected a data set.")
    byte_count = sum(member.file_size for member in members.values())  # ZipFile reads no more than this from each.
    check_size(byte_count, MAX_EXTRACTED_BYTES, "The extracted data")
    if byte_count > free_bytes:
        raise InputError(
            f"The extracted data is {byte_count // MEGABYTE:,} MB; {free_bytes // MEGABYTE:,} MB are free."
        )
    return members


def _decode_name(member: ZipInfo) -> str:
    """Return the member's name. macOS writes UTF-8 without setting the flag, which `ZipFile` reads as CP437."""
    try:
        return member.filename if member.flag_bits & _UTF8_FLAG else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _extract_member(archive: ZipFile, member: ZipInfo, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            with wrap_parse_errors("an unencrypted ZIP archive"):
                source = archive.open(member)
            with source:
                while True:
                    with wrap_parse_errors("a ZIP archive"):
                        chunk = source.read(MEGABYTE)
                    if not chunk:
                        break
                    file.write(chunk)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"The member {member.filename!r} has the path of another member.") from error
    except OSError as error:
        raise FileWriteError(error.errno, error.strerror, str(target)) from error
