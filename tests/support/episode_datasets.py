"""Writers of small episode data sets in every format, whose frames show their own number.

Frame `f` of episode `e` from camera `c` shows `get_frame_number(e, f, c)`, which `read_frame_number` reads back after
scaling and compression. Its observation is (e, f, 0.5), its action is (f, -f) and its reward is f / 10.
"""

import io
import json
from fractions import Fraction

import av
import h5py
import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import feather, parquet

LENGTHS, FPS = (12, 7, 9), 10
CAMERA = "observation.images.top"
_GRID_ROWS, _GRID_COLUMNS = 4, 5  # One cell per bit.


def get_frame_number(episode, frame, camera=0):
    return 100_000 * camera + 1000 * episode + frame


def get_instruction(episode):
    return f"Task {episode % 2}"


def make_numbered_frame(number, height=48, width=80):
    bits = (number >> np.arange(_GRID_ROWS * _GRID_COLUMNS) & 1).reshape(_GRID_ROWS, _GRID_COLUMNS)
    pixels = bits[np.arange(height) * _GRID_ROWS // height][:, np.arange(width) * _GRID_COLUMNS // width]
    return np.repeat(pixels[..., None] * 255, 3, axis=-1).astype(np.uint8)


def read_frame_number(frame):
    """Return the number that a frame shows. For a clip of several cameras, pass one tile."""
    rows = ((np.arange(_GRID_ROWS) + 0.5) * frame.shape[0] / _GRID_ROWS).astype(int)
    columns = ((np.arange(_GRID_COLUMNS) + 0.5) * frame.shape[1] / _GRID_COLUMNS).astype(int)
    bits = frame[rows][:, columns].mean(axis=-1).ravel() > 127
    return int(bits @ (1 << np.arange(bits.size)))


def make_episode_frames(episode, length, camera=0):
    return [make_numbered_frame(get_frame_number(episode, frame, camera)) for frame in range(length)]


def decode_video(path):
    """Return every frame of a video, without the code under test."""
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def write_video(path, frames, fps=FPS, *, codec="libx264", times=None, rotation=0, metadata=None, faststart=False):
    """Write a video with B-frames and a key frame every 8 frames. `times` gives a variable frame rate, in seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, _ = frames[0].shape
    time_base = Fraction(1, 1000) if times else 1 / Fraction(fps)
    with av.open(path, "w", container_options={"movflags": "+faststart"} if faststart else {}) as container:
        container.metadata.update(metadata or {})
        stream = container.add_stream(codec, Fraction(fps), {"g": "8"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.time_base, encoder.thread_count = width, height, time_base, 1
        encoder.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = round(1000 * times[index]) if times else index, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def make_steps(episode, length):
    """Return (observations, actions, rewards)."""
    frames = np.arange(length, dtype=np.float32)
    observations = np.stack([np.full_like(frames, episode), frames, np.full_like(frames, 0.5)], axis=1)
    return observations, np.stack([frames, -frames], axis=1), frames / 10


def encode_image(frame, image_format="PNG"):
    Image.fromarray(frame).save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def write_table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path, **options)


def write_json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def make_lerobot_table(episode, length, first_index, image_cameras=()):
    observations, actions, rewards = make_steps(episode, length)
    columns = {
        "observation.state": list(observations),
        "action": list(actions),
        "next.reward": rewards,
        "timestamp": np.arange(length, dtype=np.float32) / FPS,
        "frame_index": np.arange(length),
        "episode_index": np.full(length, episode),
        "index": first_index + np.arange(length),
        "task_index": np.full(length, episode % 2),
    }
    for camera, key in enumerate(image_cameras):
        frames = make_episode_frames(episode, length, camera)
        columns[key] = [{"bytes": encode_image(frame), "path": None} for frame in frames]
    return pa.table(columns)


def write_lerobot(directory, version="v2.1", lengths=LENGTHS, cameras=(CAMERA,), *, dtype="video", episodes_per_file=2):
    """Write a LeRobot data set. `dtype` is "video" or "image", and `episodes_per_file` applies to v3.0."""
    is_v3 = version == "v3.0"
    video_cameras, image_cameras = (cameras, ()) if dtype == "video" else ((), cameras)
    chunk = "chunk-{chunk_index:03d}" if is_v3 else "chunk-{episode_chunk:03d}"
    stem = "file-{file_index:03d}" if is_v3 else "episode_{episode_index:06d}"
    features = {
        key: {"dtype": dtype, "shape": [48, 80, 3], "names": ["height", "width", "channels"]} for key in cameras
    }
    for name, size in {"observation.state": 3, "action": 2, "next.reward": 1, "timestamp": 1}.items():
        features[name] = {"dtype": "float32", "shape": [size], "names": None}
    for name in ("frame_index", "episode_index", "index", "task_index"):
        features[name] = {"dtype": "int64", "shape": [1], "names": None}
    info = {
        "codebase_version": version,
        "fps": FPS,
        "chunks_size": 1000,
        "total_episodes": len(lengths),
        "total_frames": sum(lengths),
        "total_tasks": 2,
        "features": features,
        "data_path": f"data/{chunk}/{stem}.parquet",
        "video_path": f"videos/{{video_key}}/{chunk}/{stem}.mp4"
        if is_v3
        else f"videos/{chunk}/{{video_key}}/{stem}.mp4",
    }
    write_json_lines(directory / "meta/info.json", [info])
    starts, rows, step = np.cumsum([0, *lengths]).tolist(), [], episodes_per_file if is_v3 else 1
    for file_index, first in enumerate(range(0, len(lengths), step)):
        episodes = range(first, min(first + step, len(lengths)))
        fields = {"chunk_index": 0, "file_index": file_index, "episode_chunk": first // 1000, "episode_index": first}
        tables = [make_lerobot_table(index, lengths[index], starts[index], image_cameras) for index in episodes]
        write_table(directory / info["data_path"].format(**fields), pa.concat_tables(tables), row_group_size=1000)
        for camera, key in enumerate(video_cameras):
            frames = [frame for index in episodes for frame in make_episode_frames(index, lengths[index], camera)]
            write_video(directory / info["video_path"].format(video_key=key, **fields), frames)
        for index in episodes:
            row = {"episode_index": index, "tasks": [get_instruction(index)], "length": lengths[index]}
            if is_v3:
                row |= {"dataset_from_index": starts[index], "dataset_to_index": starts[index + 1]}
                for prefix in ("data", *(f"videos/{key}" for key in video_cameras)):
                    row |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": file_index}
                for key in video_cameras:
                    row[f"videos/{key}/from_timestamp"] = (starts[index] - starts[first]) / FPS
                    row[f"videos/{key}/to_timestamp"] = (starts[index + 1] - starts[first]) / FPS
            rows.append(row)
    tasks = [{"task_index": index, "task": get_instruction(index)} for index in range(2)]
    if is_v3:
        write_table(directory / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        write_table(directory / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
    else:
        write_json_lines(directory / "meta/episodes.jsonl", rows)
        write_json_lines(directory / "meta/tasks.jsonl", tasks)
    return directory


def write_minari(directory, data_format="hdf5", lengths=LENGTHS, *, is_jpeg=True):
    """Write a Minari data set with the Dict observation {"pixels", "state"}. Its camera is "observations/pixels"."""

    def make_box(dtype, shape, high):
        bounds = {"low": np.zeros(shape, int).tolist(), "high": np.full(shape, high).tolist()}
        return {"type": "Box", "dtype": dtype, "shape": shape, **bounds}

    subspaces = {"pixels": make_box("uint8", [48, 80, 3], 255), "state": make_box("float32", [3], 1000)}
    metadata = {
        "data_format": data_format,
        "jpeg_encoding": is_jpeg,
        "observation_space": json.dumps({"type": "Dict", "subspaces": subspaces}),
        "action_space": json.dumps(make_box("float32", [2], 1000)),
        "env_spec": json.dumps({"id": "Missing-v0", "entry_point": "missing_module:Environment"}),
    }
    write_json_lines(directory / "data/metadata.json", [metadata])
    for episode, length in enumerate(lengths):
        observations, actions, rewards = make_steps(episode, length + 1)
        frames = make_episode_frames(episode, length + 1)
        images = [encode_image(frame, "JPEG") for frame in frames]
        if data_format == "hdf5":
            with h5py.File(directory / "data/main_data.hdf5", "a") as file:
                group = file.create_group(f"episode_{episode}")
                group.update({"observations/state": observations, "actions": actions[:-1], "rewards": rewards[:-1]})
                if is_jpeg:
                    dataset = group.create_dataset("observations/pixels", (length + 1,), h5py.vlen_dtype(np.uint8))
                    for index, image in enumerate(images):
                        dataset[index] = np.frombuffer(image, np.uint8)
                else:
                    group["observations/pixels"] = np.stack(frames)
            continue
        pixels = pa.array(images if is_jpeg else [frame.ravel() for frame in frames])
        struct = pa.StructArray.from_arrays([pixels, pa.array(list(observations))], ["pixels", "state"])
        table = pa.table({"observations": struct, "actions": list(actions), "rewards": rewards})
        (path := directory / f"data/{episode}/part-0.{data_format}").parent.mkdir()
        (feather.write_feather if data_format == "arrow" else parquet.write_table)(table, path)
    return directory


def write_robomimic(path, lengths=LENGTHS, masks=None):
    """Write a robomimic file whose camera is "agentview_image". `masks` maps a name to demo indices."""
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "type": 1, "env_kwargs": {"control_freq": FPS}})
        for episode, length in enumerate(lengths):
            observations, actions, rewards = make_steps(episode, length)
            demo = data.create_group(f"demo_{episode}")
            demo.update({"actions": actions, "rewards": rewards, "dones": np.zeros(length)})
            demo.update({"obs/object": observations[:, :2], "obs/robot0_gripper_qpos": observations[:, 2:]})
            demo["obs/agentview_image"] = np.stack(make_episode_frames(episode, length))
        for name, episodes in (masks or {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{episode}" for episode in episodes], dtype="S")
    return path


def write_video_directory(directory, lengths=LENGTHS, groups=None):
    """Write `episode_N.mp4` for each length, in the subdirectory `groups[N]` if `groups` is given."""
    for episode, length in enumerate(lengths):
        path = directory / (groups[episode] if groups else "") / f"episode_{episode}.mp4"
        write_video(path, make_episode_frames(episode, length))
    return directory
