"""The workspace's trajectory VAEs, each trained on first use."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import torch
from pydantic_core import to_json

from app.episodes.service import collect_episodes
from app.jobs.progress import show_progress
from pbrl.config import RunConfig, make_config
from pbrl.config_identity import get_vae_identity
from pbrl.data.sources import EpisodeSource
from pbrl.episodes import Segment, sample_segments, stack_segments
from pbrl.nn.device import configure_torch, resolve_device
from pbrl.nn.vae import TrajectoryVae
from pbrl.training.checkpoints import VAE_CHECKPOINT, load_checkpoint, save_checkpoint
from storage.repositories.pair_sets import PairSet
from storage.workspace import Workspace

TRAINING_EPISODE_COUNT, TRAINING_SEGMENT_COUNT = 40, 10_000


def load_or_train_vae(
    workspace: Workspace, pair_set: PairSet, config: RunConfig | None, encoder: str | None, segments: Sequence[Segment]
) -> TrajectoryVae:
    """Return the VAE for `pair_set`. It trains on new episodes of the environment, or without one, on `segments`."""
    task = pair_set.find_task() if pair_set.episode_source == EpisodeSource.ENVIRONMENT else None
    config = config or make_config(task, "quick")
    vae_config = config.vae.model_copy(update={"encoder": encoder or config.vae.encoder})
    _, step_count, input_dim = stack_segments(segments[:1]).concatenate_inputs().shape
    config_json = to_json(get_vae_identity(vae_config)).decode()
    identity = f"{task.name if task else pair_set.uid} {step_count} {input_dim} {config_json}"
    name = f"vae-{blake2b(identity.encode(), digest_size=8).hexdigest()}"
    path = workspace.ensure_directory("models") / f"{name}.pt"
    # A run must draw the same random numbers whether or not the VAE is cached.
    with workspace.get_lock(name), torch.random.fork_rng():
        if path.exists():
            vae = TrajectoryVae(step_count, input_dim, vae_config)
            vae.load_state_dict(load_checkpoint(path, VAE_CHECKPOINT))
            return vae.eval()
        if task:
            episodes = collect_episodes(workspace, task, TRAINING_EPISODE_COUNT, seed=0, renderable=False)
            segments = [episode.pad_ending(step_count) for episode in episodes]
        samples = sample_segments(segments, TRAINING_SEGMENT_COUNT, step_count, np.random.default_rng(0))
        configure_torch(config.threads)
        torch.manual_seed(0)
        vae = TrajectoryVae(step_count, input_dim, vae_config).to(resolve_device(config.device))
        with show_progress("Training the VAE", vae_config.updates) as update_progress:
            vae.fit(stack_segments(samples), update_progress)
        save_checkpoint(vae.state_dict(), path, VAE_CHECKPOINT)
        return vae.eval()
