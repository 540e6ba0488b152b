"""The accuracy of a reward learned from video and 300 simulated labels, and the speed of the encoder.

python benchmarks/video_reward.py tasks CACHE_DIRECTORY               oracle labels of 50-step segments
python benchmarks/video_reward.py humanoid CACHE_DIRECTORY DATA_SET   windows of one episode; the later one is better
python benchmarks/video_reward.py speed

DATA_SET is a LeRobot v2 data set with one camera, such as the repository YifanTian07/G1-policy-train.
Accuracy is the mean of 5 folds, each of which holds out a fifth of the episodes.
"""

import argparse
import time
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import av
import numpy as np
import torch
from scipy import stats
from transformers import AutoModel

from app.episodes.service import collect_episodes
from pbrl.config import make_config
from pbrl.data.labels import choose_by_score, encode_targets
from pbrl.data.preferences import PreferenceDataset
from pbrl.data.splits import compute_accuracy
from pbrl.episodes import SegmentBatch
from pbrl.reward.fitted import fit_video_reward
from pbrl.tasks import find_task
from pbrl.video.encoder import ENCODER_ID, FRAMES_PER_SEGMENT, INPUT_SIZE, MODEL_NAME, FrameEncoder

LABEL_COUNT, FOLD_COUNT, SEGMENT_STEPS = 300, 5, 50
# Segments start on a grid, so that they share embedded frames.
TASK_FRAME_COUNT, HUMANOID_FRAME_COUNT = 10 * FRAMES_PER_SEGMENT, 6 * FRAMES_PER_SEGMENT
get_encoder = cache(FrameEncoder)


def load_cached_arrays(path, compute_arrays):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **compute_arrays())
    return np.load(path)


def load_embeddings(cache_directory, name, frames_file):
    """Return the embeddings of the cached frames, shape (episodes, frames, D)."""

    def embed_frames():
        return {"embeddings": np.stack([get_encoder().embed(frames) for frames in frames_file["frames"]])}

    return load_cached_arrays(cache_directory / f"{name}-{ENCODER_ID}.npz", embed_frames)["embeddings"]


def render_episodes(task, episode_count, seed):
    episodes, renderer = collect_episodes(None, task, episode_count, seed), task.make_renderer()
    steps = ((np.arange(TASK_FRAME_COUNT) + 0.5) * len(episodes[0]) / TASK_FRAME_COUNT).astype(int)
    frames = [renderer.render_frames(each.scene, [each.snapshots[step] for step in steps]) for each in episodes]
    return {"frames": frames, "rewards": [episode.rewards for episode in episodes]}


def decode_frames(path):
    """Return `HUMANOID_FRAME_COUNT` evenly spaced frames of the video at `path`."""
    with av.open(path) as container:
        stream, frames = container.streams.video[0], []
        for timestamp in (np.arange(HUMANOID_FRAME_COUNT) + 0.5) / HUMANOID_FRAME_COUNT * stream.duration:
            container.seek(int(timestamp), stream=stream)
            frame = next(frame for frame in container.decode(stream) if frame.pts >= timestamp)
            frames.append(frame.to_ndarray(width=INPUT_SIZE, height=INPUT_SIZE, format="rgb24", interpolation="AREA"))
    return frames


def cross_validate(embeddings, windows, returns, list_pairs, config, training_count=None):
    """Return each fold's accuracy on all pairs of its held-out episodes.

    `windows` (W, K) indexes the frames of `embeddings` (episodes, frames, D), and `returns` has shape (episodes, W).
    `list_pairs` maps episode indices to pairs of indices in the flattened `returns`.
    """
    episodes, accuracies = np.arange(len(embeddings)), []

    def label_pairs(pairs):
        return encode_targets(choose_by_score(*returns.ravel()[pairs.T]))

    for fold in range(FOLD_COUNT):
        rng = np.random.default_rng([config.seed, fold])
        training, test = episodes[episodes % FOLD_COUNT != fold], episodes[fold::FOLD_COUNT]
        training = training[np.linspace(0, len(training) - 1, training_count or len(training)).round().astype(int)]
        pairs = rng.permuted(rng.choice(list_pairs(training), LABEL_COUNT, replace=False), axis=1)
        episode_indices, window_indices = np.divmod(pairs.ravel(), len(windows))
        inputs = embeddings[episode_indices[:, None], windows[window_indices]]
        dataset = PreferenceDataset.from_arrays(
            SegmentBatch(inputs, inputs[..., :0]), np.arange(pairs.size).reshape(-1, 2), label_pairs(pairs)
        )
        predicted_returns = fit_video_reward(dataset, config).predict(embeddings)[:, windows].sum(axis=-1)
        test_pairs = list_pairs(test)
        accuracies.append(compute_accuracy(predicted_returns.ravel(), test_pairs, label_pairs(test_pairs)))
    return accuracies


def list_windows(frame_count, spacing):
    return np.arange(frame_count - spacing * (FRAMES_PER_SEGMENT - 1))[:, None] + spacing * np.arange(
        FRAMES_PER_SEGMENT
    )


def list_all_pairs(window_count, episodes):
    segments = (episodes[:, None] * window_count + np.arange(window_count)).ravel()
    return segments[np.transpose(np.triu_indices(len(segments), 1))]


def list_pairs_within_episodes(window_count, min_offset, episodes):
    pairs = np.array([pair for pair in combinations(range(window_count), 2) if pair[1] - pair[0] >= min_offset])
    return (episodes[:, None, None] * window_count + pairs).reshape(-1, 2)


def print_row(*cells, accuracies):
    print(*(f"| {cell}" for cell in cells), f"| {np.mean(accuracies):.3f} ± {stats.sem(accuracies):.3f} |", flush=True)


def measure_tasks(options, config):
    print("| Task | Training episodes | Accuracy ± standard error |")
    for task in map(find_task, options.tasks):
        name = f"{task.name}-{options.episodes}x{TASK_FRAME_COUNT}-seed{config.seed}"
        render = partial(render_episodes, task, options.episodes, config.seed)
        rendered = load_cached_arrays(options.cache / f"{name}.npz", render)
        embeddings, rewards = load_embeddings(options.cache, name, rendered), rendered["rewards"]
        stride = rewards.shape[1] / TASK_FRAME_COUNT
        windows = list_windows(TASK_FRAME_COUNT, round(SEGMENT_STEPS / FRAMES_PER_SEGMENT / stride))
        starts = np.round((windows[:, 0] + 0.5) * stride - SEGMENT_STEPS / FRAMES_PER_SEGMENT / 2).astype(int)
        is_complete = (starts >= 0) & (starts + SEGMENT_STEPS <= rewards.shape[1])
        windows, steps = windows[is_complete], starts[is_complete, None] + np.arange(SEGMENT_STEPS)
        returns, list_pairs = rewards[:, steps].sum(axis=-1, dtype=np.float64), partial(list_all_pairs, len(windows))
        for training_count in sorted({12, options.episodes * (FOLD_COUNT - 1) // FOLD_COUNT}, reverse=True):
            accuracies = cross_validate(embeddings, windows, returns, list_pairs, config, training_count)
            print_row(f"`{task.name}`", training_count, accuracies=accuracies)


def measure_humanoid(options, config):
    paths = sorted(options.data_set.glob("videos/**/*.mp4"))
    name = f"{options.data_set.name}-{len(paths)}x{HUMANOID_FRAME_COUNT}-{INPUT_SIZE}px"
    decoded = load_cached_arrays(options.cache / f"{name}.npz", lambda: {"frames": list(map(decode_frames, paths))})
    embeddings, windows = load_embeddings(options.cache, name, decoded), list_windows(HUMANOID_FRAME_COUNT, 1)
    returns = np.tile(np.arange(len(windows), dtype=float), (len(paths), 1))
    print("| Windows (a sixth of an episode each) | Accuracy ± standard error |")
    for description, min_offset in (("Disjoint", FRAMES_PER_SEGMENT), ("Disjoint or overlapping", 1)):
        list_pairs = partial(list_pairs_within_episodes, len(windows), min_offset)
        print_row(description, accuracies=cross_validate(embeddings, windows, returns, list_pairs, config))


def measure_speed(options, config):
    """The baseline is the whole model at 224 px, and its time excludes preprocessing. The two alternate."""
    torch.set_num_threads(1)
    frames = np.random.default_rng(0).integers(256, size=(8, 320, 320, 3), dtype=np.uint8)
    baseline = torch.inference_mode()(AutoModel.from_pretrained(MODEL_NAME))
    calls = [partial(baseline, torch.randn(len(frames), 3, 224, 224)), partial(FrameEncoder("cpu").embed, frames)]
    seconds = np.zeros((5, len(calls)))
    for repetition, index in np.ndindex(seconds.shape):
        start = time.process_time()
        calls[index]()
        seconds[repetition, index] = time.process_time() - start
    baseline_ms, encoder_ms = np.median(seconds, axis=0) * 1000 / len(frames)
    print(f"CPU time per frame: transformers {baseline_ms:.0f} ms, FrameEncoder {encoder_ms:.0f} ms")
    print(f"Speedup: {baseline_ms / encoder_ms:.1f}")


if __name__ == "__main__":
    jobs = {"tasks": measure_tasks, "humanoid": measure_humanoid, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("cache", type=Path, nargs="?")
    parser.add_argument("data_set", type=Path, nargs="?")
    parser.add_argument("--tasks", nargs="+", default=["cartpole", "button-press", "soccer"])
    parser.add_argument("--episodes", type=int, default=40, help="Episodes per task, at least 15.")
    parser.add_argument("--learner", default="noise-aware")
    parser.add_argument("--seed", type=int, default=1, help="The settings were tuned on seed 0.")
    options = parser.parse_args()
    if (options.job != "speed" and not options.cache) or (options.job == "humanoid" and not options.data_set):
        parser.error(f"{options.job} is missing a path argument")
    jobs[options.job](options, make_config(None, "quick", {"learner": options.learner, "seed": options.seed}))
