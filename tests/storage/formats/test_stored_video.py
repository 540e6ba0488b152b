import subprocess
import sys

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbrl.errors import InputError
from storage.formats.stored_video import VideoStream, encode_frames, probe_video, read_frames, write_playback_clip
from storage.formats.video import is_clip_complete
from tests.support.episode_datasets import decode_video, make_numbered_frame, read_frame_number, write_video

CONTAINERS = [
    ("mp4", "libx264"),
    ("mkv", "libx264"),
    ("mts", "libx264"),
    ("avi", "libx264"),
    ("avi", "mpeg4"),
    ("webm", "libvpx"),
]


def make_frames(count, **size):
    return [make_numbered_frame(number, **size) for number in range(count)]


def read_numbers(frames):
    return [read_frame_number(frame) for frame in frames]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "video.mp4"
    return VideoStream("top", write_video(path, make_frames(60), metadata={"title": "secret-policy"}, faststart=True))


def test_import_does_not_load_pyav():
    code = "import sys, storage.formats.stored_video; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_containers_are_probed_and_read_by_index(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"video.{suffix}", make_frames(150), codec=codec)
    assert probe_video(path) == pytest.approx((150, 10, 80, 48, 15))
    for indices in ([0, 1, 149], [131, 140]):
        assert read_numbers(read_frames(VideoStream("top", path), 10, indices)) == indices


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_probe_rejects_truncated_file(tmp_path, suffix):
    noise = list(np.random.default_rng(0).integers(256, size=(30, 48, 80, 3), dtype=np.uint8))
    path = write_video(tmp_path / f"video.{suffix}", noise, faststart=suffix == "mp4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="truncated"):
        probe_video(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "missing"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"text" * 100, "not a video"),
    ],
)
def test_probe_names_the_defect(tmp_path, content, message):
    if content is not None:
        (tmp_path / "video.mp4").write_bytes(content)
    with pytest.raises(InputError, match=message):
        probe_video(tmp_path / "video.mp4")


def test_probe_rejects_playlist_of_other_files(tmp_path):
    write_video(tmp_path / "other.mp4", make_frames(3))
    (tmp_path / "video.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        probe_video(tmp_path / "video.mp4")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(offset=st.integers(0, 30), indices=st.lists(st.integers(0, 29), max_size=6))
def test_read_frames_returns_requested_frames_in_order(stream, offset, indices):
    frames = read_frames(stream._replace(start_seconds=offset / 10), 10, indices)
    assert read_numbers(frames) == [offset + index for index in indices]


def test_read_frames_seeks_past_earlier_frames(stream, tmp_path):
    with av.open(stream.path) as container:
        entries = [(entry.pos, entry.size) for entry in container.streams.video[0].index_entries[16:40]]
    content = bytearray(stream.path.read_bytes())
    for position, size in entries:
        content[position : position + size] = b"\xff" * size
    (path := tmp_path / "video.mp4").write_bytes(content)
    assert read_numbers(read_frames(VideoStream("top", path, 5.0), 10, [3])) == [53]
    with pytest.raises(InputError, match="corrupt"):
        read_frames(VideoStream("top", path), 10, range(60))


def test_max_size_keeps_aspect_ratio_and_never_enlarges(stream):
    assert [read_frames(stream, 10, [0], size)[0].shape for size in (40, 400)] == [(24, 40, 3), (48, 80, 3)]


def test_only_one_missing_frame_is_repeated(stream, tmp_path):
    assert read_numbers(read_frames(stream, 10, [59, 60])) == [59, 59]
    with pytest.raises(InputError, match="before frame 61"):
        write_playback_clip([stream], 10, 50, 20, tmp_path / "clip.mp4")
    assert not list(tmp_path.iterdir())


def test_clip_is_browser_compatible_and_anonymous(stream, tmp_path):
    write_playback_clip([stream], 10, 13, 30, path := tmp_path / "clip.mp4")
    content = path.read_bytes()
    assert read_numbers(decode_video(path)) == list(range(13, 43))
    assert is_clip_complete(path) and content.index(b"moov") < content.index(b"mdat")
    assert b"secret-policy" in stream.path.read_bytes() and b"secret-policy" not in content
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, container.duration) == ("h264", "yuv420p", 3_000_000)
        assert sum(packet.is_keyframe for packet in container.demux()) >= 3


@pytest.mark.parametrize(
    ("size", "expected"), [((49, 81), (48, 80)), ((720, 960), (480, 640)), ((960, 540), (480, 270))]
)
def test_clip_has_even_bounded_size(tmp_path, size, expected):
    source = write_video(tmp_path / "video.mp4", make_frames(2, height=size[0], width=size[1]))
    write_playback_clip([VideoStream("top", source)], 10, 1, 1, tmp_path / "clip.mp4")
    [frame] = decode_video(tmp_path / "clip.mp4")
    assert (frame.shape[:2], read_frame_number(frame)) == (expected, 1)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_metadata_is_applied(tmp_path, rotation):
    stored = [np.rot90(frame, -rotation // 90) for frame in make_frames(4)]
    source = VideoStream("top", write_video(tmp_path / "video.mp4", stored, rotation=rotation))
    write_playback_clip([source], 10, 0, 4, tmp_path / "clip.mp4")
    assert probe_video(source.path)[2:4] == probe_video(tmp_path / "clip.mp4")[2:4] == (80, 48)
    assert read_numbers(decode_video(tmp_path / "clip.mp4")) == [0, 1, 2, 3]
    assert read_numbers(read_frames(source, 10, range(4))) == [0, 1, 2, 3]


def test_cameras_are_tiled_in_step(stream, tmp_path):
    faster = VideoStream("wrist", write_video(tmp_path / "wrist.mp4", make_frames(20, height=24, width=40), fps=20))
    write_playback_clip([stream, faster, stream._replace(start_seconds=2)], 10, 3, 4, tmp_path / "clip.mp4")
    frames = decode_video(tmp_path / "clip.mp4")
    tiles = [read_numbers([frame[:48, :80], frame[:48, 80:], frame[48:, :80]]) for frame in frames]
    assert tiles == [[index, 2 * index, 20 + index] for index in range(3, 7)]
    assert frames[0][50:, 82:].max() < 10


def test_variable_frame_rate_is_resampled(tmp_path):
    source = write_video(tmp_path / "video.mp4", make_frames(6), times=[0, 0.1, 0.5, 0.51, 0.6, 0.7])
    write_playback_clip([VideoStream("top", source)], 10, 0, 8, tmp_path / "clip.mp4")
    assert read_numbers(decode_video(tmp_path / "clip.mp4")) == [0, 1, 1, 1, 1, 3, 4, 5]


def test_encoded_frames_keep_size_and_colours(tmp_path):
    rows, columns = np.indices((33, 47))
    frames = [np.stack([5 * columns, 7 * rows, np.full_like(rows, 60 * i)], -1).astype(np.uint8) for i in range(4)]
    encode_frames(iter(frames), 29.97, path := tmp_path / "video.mp4")
    assert probe_video(path)[:4] == pytest.approx((4, 29.97, 47, 33), abs=1e-3)
    decoded = read_frames(VideoStream("top", path), 29.97, range(4))
    assert np.abs(np.subtract(decoded, frames, dtype=int)).mean() < 2


@pytest.mark.parametrize(
    ("frames", "message"), [([], "0 frames"), (make_frames(1) + make_frames(1, width=40), "Frame 1")]
)
def test_encode_frames_rejects_invalid_frames(tmp_path, frames, message):
    with pytest.raises(InputError, match=message):
        encode_frames(frames, 10, tmp_path / "video.mp4")
    assert not list(tmp_path.iterdir())
