import stat
from zipfile import ZipFile, ZipInfo

import pytest

from pbrl.errors import InputError
from storage.formats.episodes import archives, extract_archive


def write_archive(path, *members):
    with ZipFile(path, "w") as archive:
        for member in members:
            archive.writestr(member, b"content")
    return path


def assert_refused(path, message):
    with pytest.raises(InputError, match=message):
        extract_archive(path, path.parent / "output")
    assert [file for file in path.parent.rglob("*") if file.is_file()] == [path]


def test_wrapper_directory_and_macos_files_are_dropped(tmp_path):
    path = write_archive(tmp_path / "set.zip", "runs/a.mp4", "runs\\b.mp4", "__MACOSX/runs/._a.mp4", ".DS_Store")
    assert sorted(file.name for file in extract_archive(path, tmp_path / "output").iterdir()) == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize("name", ["../b.mp4", "a/../../b.mp4", "..\\b.mp4", "C:b.mp4", "{directory}/b.mp4"])
def test_escaping_member_is_refused(tmp_path, name):
    assert_refused(write_archive(tmp_path / "set.zip", "a.mp4", name.format(directory=tmp_path)), "leaves")


def test_link_member_is_refused(tmp_path):
    member = ZipInfo("a.mp4")
    member.external_attr = stat.S_IFLNK << 16
    assert_refused(write_archive(tmp_path / "set.zip", member), "symbolic link")


def test_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 10)
    assert_refused(write_archive(tmp_path / "set.zip", "a.mp4", "b.mp4"), "limit")


def test_corrupt_member_leaves_no_files(tmp_path):
    path = write_archive(tmp_path / "set.zip", "a.mp4", "b.mp4")
    path.write_bytes(b"CONTENT".join(path.read_bytes().rsplit(b"content", 1)))
    assert_refused(path, "corrupt")
