"""Probe, decode and transcode the video files of imported episodes. PyAV is imported on first use."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pbrl.arrays import Frame
from pbrl.errors import InputError
from pbrl.files import atomic_write

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

MAX_CLIP_WIDTH, MAX_CLIP_HEIGHT = 960, 480
MAX_MISSING_FRAMES = 1
"""Recorders often drop the last frame. A video may end this many frames early, and its last frame is then repeated."""

# Playlist formats such as HLS and concat are absent, because they open the files and URLs that they list.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,flv,gif,ogg,asf,ivf,mxf,nut,yuv4mpegpipe"
_PLAYBACK_OPTIONS = {"preset": "ultrafast", "crf": "24", "g": "12", "x264-params": "deblock=1"}
_ARCHIVAL_OPTIONS = {"preset": "veryfast", "crf": "12", "g": "30"}
_BT601, _LIMITED_RANGE = 6, 1  # Values of FFmpeg's AVColorSpace and AVColorRange.
_TRUNCATION_TOLERANCE_SECONDS = 0.25
_LFS_PREFIX = b"version https://git-lfs"


class VideoStream(NamedTuple):
    camera: str
    path: Path
    start_seconds: float = 0.0
    """The time of the episode's first frame, measured from the file's first frame."""


class VideoInfo(NamedTuple):
    """`width` and `height` are as displayed. With a variable frame rate, `fps` is the mean."""

    frame_count: int
    fps: float
    width: int
    height: int
    seconds: float


def check_data_file(path: Path) -> None:
    """Raise `InputError` if `path` is missing, unreadable, empty or a Git LFS pointer."""
    try:
        if not path.is_file():
            raise InputError(f"{path.name} is missing from {path.parent}.")
        with path.open("rb", buffering=0) as file:
            prefix = file.read(len(_LFS_PREFIX))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not prefix:
        raise InputError(f"{path.name} is empty (0 bytes).")
    if prefix == _LFS_PREFIX:
        raise InputError(f"{path.name} is a Git LFS pointer, not the file's content. Run `git lfs pull` to fetch it.")


def probe_video(path: Path) -> VideoInfo:
    """Return a video's properties from its index and first frame. Other frames are not decoded.

    Raises:
        InputError: If the file is missing, empty, a Git LFS pointer, truncated or undecodable.
    """
    with _open_video(path) as (container, stream):
        stream.codec_context.thread_count = 1
        first_frame = next(container.decode(stream), None)
        if first_frame is None:
            raise InputError(f"{path.name} is truncated or corrupt: it has no decodable frame.")
        width, height = _get_display_size(first_frame, stream)
        if "mp4" in container.format.name and stream.frames and stream.duration and stream.average_rate:
            last_entry = stream.index_entries[-1]
            if (missing_bytes := last_entry.pos + last_entry.size - path.stat().st_size) > 0:
                raise InputError(f"{path.name} is truncated: at least {missing_bytes:,} bytes are missing.")
            fps, seconds = float(stream.average_rate), stream.duration * float(stream.time_base)
        else:
            fps, seconds = _scan_packets(path)
    return VideoInfo(max(1, round(seconds * fps)), fps, round(width), round(height), seconds)


def read_frames(
    stream: VideoStream, fps: float, frame_indices: Iterable[int], max_size: int | None = None
) -> list[Frame]:
    """Return the frames at `stream.start_seconds + index / fps`, upright and in the order of `frame_indices`.

    A frame whose longer side exceeds `max_size` pixels is scaled down, in its aspect ratio.
    """
    from av.video.reformatter import VideoReformatter

    indices, reformatter, frames = [int(index) for index in frame_indices], VideoReformatter(), {}
    if max_size is not None and max_size < 1:
        raise InputError(f"max_size is {max_size}; expected at least 1 pixel.")
    sorted_indices = sorted(set(indices))
    with closing(_decode_frames(stream, fps, sorted_indices)) as decoded:
        for index, (frame, size) in zip(sorted_indices, decoded, strict=True):
            scale = min(1.0, max_size / max(size)) if max_size else 1.0
            width, height = _swap_if_sideways(frame, *(max(1, round(side * scale)) for side in size))
            image = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1).to_ndarray()
            frames[index] = np.array(np.rot90(image, _count_quarter_turns(frame)), np.uint8, order="C")
    return [frames[index] for index in indices]


def write_playback_clip(streams: Sequence[VideoStream], fps: float, start: int, frame_count: int, path: Path) -> None:
    """Write `frame_count` frames from frame `start` as real-time H.264, with one tile per stream and no metadata."""
    if not streams or frame_count < 1:
        raise InputError(f"Received {len(streams)} streams and frame_count={frame_count}; expected at least 1 of each.")
    indices = range(start, start + frame_count)
    with ExitStack() as stack:
        cameras = [stack.enter_context(closing(_decode_frames(stream, fps, indices))) for stream in streams]
        _write_h264(_tile_frames(zip(*cameras, strict=True)), fps, path, _PLAYBACK_OPTIONS)


def encode_frames(frames: Iterable[Frame], fps: float, path: Path) -> None:
    """Write RGB `frames` as nearly lossless H.264. Its 4:4:4 chroma keeps any frame size, but is not for browsers."""
    import av
    from av.video.reformatter import VideoReformatter

    def convert_frames() -> Iterator[av.VideoFrame]:
        reformatter, expected_shape = VideoReformatter(), None
        for index, frame in enumerate(frames):
            expected_shape = expected_shape or (*frame.shape[:2], 3)
            if frame.shape != expected_shape or frame.dtype != np.uint8:
                raise InputError(f"Frame {index} is {frame.dtype} {frame.shape}; expected uint8 {expected_shape}.")
            yield reformatter.reformat(
                av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24"),
                format="yuv444p",
                dst_colorspace="ITU601",
                dst_color_range=_LIMITED_RANGE,
                threads=1,
            )

    _write_h264(convert_frames(), fps, path, _ARCHIVAL_OPTIONS)


def check_fps(fps: float) -> None:
    if not 0.01 <= fps <= 10_000:
        raise InputError(f"fps is {fps}; expected a number from 0.01 to 10,000.")


class _DecodedFrame(NamedTuple):
    frame: av.VideoFrame
    display_size: tuple[float, float]


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Yield the container and its main video stream. FFmpeg's errors in the block become `InputError`."""
    import av

    check_data_file(path)
    try:
        with av.open(path.absolute(), "r", container_options={"format_whitelist": _DEMUXERS}) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError(f"{path.name} has no video stream with a supported codec.")
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"{path.name} is truncated, corrupt or not a video ({error.strerror}).") from error


def _scan_packets(path: Path) -> tuple[float, float]:
    """Return (fps, seconds) of a video whose container has no frame index, without decoding."""
    with _open_video(path) as (container, stream):
        packet_count, start, video_end, file_end = 0, math.inf, 0.0, 0.0
        fps = float(stream.average_rate or stream.guessed_rate or 25)
        is_avi = container.format.name == "avi"
        for packet in container.demux():
            timestamp = packet.dts if is_avi or packet.pts is None else packet.pts
            if packet.size and timestamp is not None:
                time_base = float(packet.time_base)
                end = timestamp * time_base + ((packet.duration or 0) * time_base or 1 / fps)
                file_end = max(file_end, end)
                if packet.stream_index == stream.index:
                    start, video_end = min(start, timestamp * time_base), max(video_end, end)
                    packet_count += 1
        # The AVI demuxer shortens the duration of a truncated file, but keeps the header's frame count.
        declared_end = stream.frames * float(stream.time_base) if is_avi else (container.duration or 0) / 1e6
    if not packet_count or file_end < declared_end - max(_TRUNCATION_TOLERANCE_SECONDS, 2 / fps):
        raise InputError(f"{path.name} is truncated: it has {file_end:.2f} s; its header says {declared_end:.2f} s.")
    seconds = video_end - start
    return fps if round(seconds * fps) == packet_count else packet_count / seconds, seconds


def _decode_frames(source: VideoStream, fps: float, indices: Sequence[int]) -> Generator[_DecodedFrame]:
    """Yield the frame on display at the time of each of the ascending `indices`."""
    check_fps(fps)
    if not indices:
        return
    if indices[0] < 0:
        raise InputError(f"The frame index is {indices[0]}; expected at least 0.")
    with _open_video(source.path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        time_base, source_fps = float(stream.time_base), float(stream.average_rate or fps)
        origin = (stream.start_time or 0) * time_base
        tolerance = 0.5 / max(fps, source_fps)  # Timestamps are rounded, so a frame can start just after its time.
        frames = _decode_with_times(container, stream)
        current = upcoming = None
        for index in indices:
            target = origin + source.start_seconds + index / fps + tolerance
            decoded_until = upcoming[0] if upcoming else math.inf if current else origin
            if _has_timestamps(stream) and _find_key_frame_time(stream, target) > decoded_until + 1 / source_fps:
                frames, current, upcoming = _seek(container, stream, target, origin), None, None
            if current is None:
                current, upcoming = next(frames, None), next(frames, None)
            while upcoming and upcoming[0] <= target:
                current, upcoming = upcoming, next(frames, None)
            if current is None:
                raise InputError(f"{source.path.name} has no decodable frame at {target - origin:.2f} s.")
            time, frame = current
            end = time + max(frame.duration * time_base, 1 / source_fps)
            if upcoming is None and target > end + MAX_MISSING_FRAMES / fps:
                raise InputError(f"{source.path.name} ends at {end - origin:.2f} s, before frame {index}.")
            yield _DecodedFrame(frame, _get_display_size(frame, stream))


def _has_timestamps(stream: av.VideoStream) -> bool:
    """Return False for AVI with reordered frames, whose times are known only by counting from the first frame."""
    return not (stream.container.format.name == "avi" and stream.codec_context.has_b_frames)


def _decode_with_times(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield (seconds, frame) from the current position. A frame without a timestamp follows the previous one."""
    time_base, period = float(stream.time_base), 1 / float(stream.average_rate or 25)
    time = (stream.start_time or 0) * time_base - period
    has_timestamps = _has_timestamps(stream)
    for frame in container.decode(stream):
        time = frame.pts * time_base if has_timestamps and frame.pts is not None else time + period
        yield time, frame


def _find_key_frame_time(stream: av.VideoStream, seconds: float) -> float:
    """Return the time of the last key frame before `seconds`, or an estimate if the container has no index."""
    time_base = float(stream.time_base)
    position = stream.index_entries.search_timestamp(int(seconds / time_base))
    if position < 0 or "mp4" not in stream.container.format.name:
        return seconds - 10
    return stream.index_entries[position].timestamp * time_base


def _seek(
    container: InputContainer, stream: av.VideoStream, seconds: float, origin: float
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Return the frames from a key frame at or before `seconds`. A seek can overshoot, so it is retried earlier."""
    margin = 0.0
    while True:
        container.seek(int(max(seconds - margin, 0) / float(stream.time_base)), stream=stream)
        frames = _decode_with_times(container, stream)
        first = next(frames, None)
        if (first and first[0] <= seconds) or seconds - margin < origin - 1:
            return chain([first] if first else [], frames)
        margin = 2 * margin or 0.5


def _count_quarter_turns(frame: av.VideoFrame) -> int:
    """Return the counterclockwise quarter turns that make `frame` upright."""
    return round(frame.rotation / 90) % 4


def _swap_if_sideways[T](frame: av.VideoFrame, width: T, height: T) -> tuple[T, T]:
    return (height, width) if _count_quarter_turns(frame) % 2 else (width, height)


def _get_display_size(frame: av.VideoFrame, stream: av.VideoStream) -> tuple[float, float]:
    return _swap_if_sideways(frame, frame.width * float(stream.sample_aspect_ratio or 1), frame.height)


def _arrange_tiles(sizes: Sequence[tuple[float, float]]) -> list[tuple[int, int, int, int]]:
    """Return an even (left, top, width, height) for each (width, height), in a grid of rows of equal height."""
    rows = list(batched((width / height for width, height in sizes), math.ceil(math.sqrt(len(sizes))), strict=False))
    row_height = min(MAX_CLIP_HEIGHT / len(rows), MAX_CLIP_WIDTH / max(map(sum, rows)), max(size[1] for size in sizes))
    height, tiles = max(2, int(row_height) // 2 * 2), []
    for row_index, aspect_ratios in enumerate(rows):
        left = 0
        for aspect_ratio in aspect_ratios:
            width = max(2, round(height * aspect_ratio / 2) * 2)
            tiles.append((left, row_index * height, width, height))
            left += width
    return tiles


def _tile_frames(steps: Iterator[tuple[_DecodedFrame, ...]]) -> Iterator[av.VideoFrame]:
    """Yield one new 4:2:0 frame per step. Only pixels are copied, so no side data of the source remains."""
    import av
    from av.video.reformatter import VideoReformatter

    first_step = next(steps)
    tiles = _arrange_tiles([size for _, size in first_step])
    canvas_width = max(left + width for left, _, width, _ in tiles)
    canvas_height = max(top + height for _, top, _, height in tiles)
    reformatters = [VideoReformatter() for _ in tiles]
    for step in chain([first_step], steps):
        canvas = av.VideoFrame.solid(canvas_width, canvas_height)
        for (frame, _), (left, top, width, height), reformatter in zip(step, tiles, reformatters, strict=True):
            scaled = reformatter.reformat(
                frame,
                *_swap_if_sideways(frame, width, height),
                "yuv420p",
                dst_colorspace="ITU601",
                dst_color_range=_LIMITED_RANGE,
                threads=1,
            )
            for source, target, subsampling in zip(_view_planes(scaled), _view_planes(canvas), (1, 2, 2), strict=True):
                pixels = np.rot90(source, _count_quarter_turns(frame))
                target[top // subsampling :, left // subsampling :][: len(pixels), : pixels.shape[1]] = pixels
        yield canvas


def _view_planes(frame: av.VideoFrame) -> list[Frame]:
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]
        for plane in frame.planes
    ]


def _write_h264(frames: Iterator[av.VideoFrame], fps: float, path: Path, options: Mapping[str, str]) -> None:
    """Encode `frames`, which are limited-range BT.601, at a constant rate as an MP4 with its index first."""
    import av

    check_fps(fps)
    first_frame = next(frames, None)
    if first_frame is None:
        raise InputError("Received 0 frames; expected at least 1.")
    rate = Fraction(fps).limit_denominator(1001)
    with (
        atomic_write(path) as temporary_path,
        av.open(temporary_path.absolute(), "w", "mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        stream = container.add_stream("libx264", rate, dict(options))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = first_frame.width, first_frame.height, first_frame.format.name
        encoder.colorspace, encoder.color_range, encoder.thread_type = _BT601, _LIMITED_RANGE, "AUTO"
        for index, frame in enumerate(chain([first_frame], frames)):
            frame.pts, frame.time_base = index, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
