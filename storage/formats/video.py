"""Encode frames as H.264 clips that every browser plays, and decode them."""

import struct
import subprocess
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np

from pbrl.arrays import Frame
from pbrl.files import atomic_write
from storage.formats.stored_video import probe_video

# Clips have a minimum duration: 50 steps can be 0.5 s of simulated time, which is too short to judge.
DEFAULT_FRAME_RATE, MIN_CLIP_SECONDS, DEFAULT_MAX_CLIP_SECONDS = 24, 2.0, 4.0
# Frequent key frames make scrubbing exact, and faststart starts playback before the download completes.
_ENCODER_OPTIONS = "-vcodec libx264 -pix_fmt yuv420p -preset veryfast -crf 21 -g 12 -threads 1 -movflags +faststart"
MAX_PREVIEW_BYTES, MAX_PREVIEW_FRAMES, MAX_PREVIEW_SIZE = 250_000, 150, 320
_MACROBLOCK_SIZE = 16
_BOX_HEADER = struct.Struct(">I4s")  # An MP4 box's size in bytes, and its type.


def write_clip(frames: Sequence[Frame], path: Path, max_seconds: float = DEFAULT_MAX_CLIP_SECONDS) -> None:
    """Encode every frame, with the frame rate adjusted so that the clip lasts `MIN_CLIP_SECONDS` to `max_seconds`."""
    seconds = min(max(len(frames) / DEFAULT_FRAME_RATE, MIN_CLIP_SECONDS), max_seconds)
    height, width, _ = frames[0].shape
    frame_rate = Fraction(len(frames) / seconds).limit_denominator()
    scale = ":".join(str(size + -size % _MACROBLOCK_SIZE) for size in (width, height))
    options = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {frame_rate} -i - -vf scale={scale}"
    _run_ffmpeg([*options.split(), *_ENCODER_OPTIONS.split()], path, b"".join(frame.tobytes() for frame in frames))


def ensure_preview_clip(path: Path) -> Path:
    """Return a clip of at most about `MAX_PREVIEW_BYTES` to embed in a report: `path`, or a smaller cached copy.

    The copy has the same duration and aspect ratio, with fewer pixels and fewer frames.
    """
    if path.stat().st_size <= MAX_PREVIEW_BYTES:
        return path
    if not is_clip_complete(preview_path := path.with_stem(f"{path.stem}-preview")):
        video = probe_video(path)
        scale = min(1.0, MAX_PREVIEW_SIZE / max(video.width, video.height))
        width, height = (max(2, round(size * scale / 2) * 2) for size in (video.width, video.height))
        filters = f"fps={min(video.fps, MAX_PREVIEW_FRAMES / video.seconds)},scale={width}:{height}"
        bit_count = 4 * MAX_PREVIEW_BYTES  # Half of the limit for the rate, and half for the encoder's buffer.
        limits = f"-crf 26 -g 50 -maxrate {max(1000, round(bit_count / video.seconds))} -bufsize {bit_count}"
        options = f"-v error -y -vf {filters} {_ENCODER_OPTIONS} {limits}"
        _run_ffmpeg(["-i", path.absolute(), *options.split()], preview_path)
    return preview_path


def _run_ffmpeg(arguments: Sequence[str | Path], path: Path, stdin: bytes = b"") -> None:
    """Write the clip `path` atomically. Raise `OSError` if ffmpeg fails or leaves it incomplete."""
    with atomic_write(path) as temporary_path:
        # imageio's writer ignores ffmpeg's exit code, so it reports success on a full disk.
        process = subprocess.run(
            [imageio_ffmpeg.get_ffmpeg_exe(), *arguments, temporary_path.absolute()],
            input=stdin,
            capture_output=True,
            start_new_session=True,  # Only the parent receives Ctrl-C, and it finishes the clip before it exits.
        )
        if process.returncode or not is_clip_complete(temporary_path):
            stderr = process.stderr.decode(errors="replace")
            raise OSError(f"ffmpeg exited with code {process.returncode} {stderr}".strip())


def is_clip_complete(path: Path) -> bool:
    """Return True if `path` exists and its MP4 boxes, including the index and the media data, span the whole file."""
    offset, box_types = 0, set()
    try:
        with path.open("rb", buffering=0) as file:
            while header := file.read(_BOX_HEADER.size):
                box_size, box_type = _BOX_HEADER.unpack(header)
                if box_size < _BOX_HEADER.size:  # ffmpeg leaves 0 until it has finished the box.
                    return False
                box_types.add(box_type)
                offset = file.seek(offset + box_size)
        return offset == path.stat().st_size and box_types >= {b"moov", b"mdat"}
    except FileNotFoundError, struct.error:
        return False


def read_clip(path: Path) -> list[Frame]:
    """Return the decoded frames, each (height, width, 3), with the compression artifacts that a labeller sees."""
    with imageio.get_reader(path, format="FFMPEG") as reader:
        return [np.asarray(frame) for frame in reader.iter_data()]
