"""Checkpoints of format version 1, as stored in the archived workspaces, load into the current modules."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from pbrl.config import RunConfig, VaeConfig
from pbrl.nn.vae import TrajectoryVae
from pbrl.tasks import find_task
from pbrl.training.checkpoints import VAE_CHECKPOINT, get_progress, load_checkpoint, load_trained_models
from pbrl.training.trainer import Trainer
from pbrl.versioning import VERSION_KEY

ARCHIVE_DIRECTORY = Path(__file__).parents[2] / "stored"


def list_checkpoints(directory):
    """Return the path and the config of each run checkpoint. A run's directory is named after its id or its uid."""
    with closing(sqlite3.connect(directory / "preflab.sqlite")) as connection:
        connection.row_factory = sqlite3.Row
        runs = {str(run.get("uid", run["id"])): run for run in map(dict, connection.execute("SELECT * FROM runs"))}
    checkpoints = []
    for path in directory.glob("runs/*/checkpoint.pt"):
        values = json.loads(runs[path.parent.name]["config"])
        values.pop(VERSION_KEY, None)
        checkpoints.append((path, RunConfig.model_validate(values | {"device": "cpu"})))
    assert len(checkpoints) >= 2
    return checkpoints


def assert_same_values(state_dict, expected):
    """Compare the tensors in order, because their keys differ between versions."""
    tensors = [[value for value in state.values() if torch.is_tensor(value)] for state in (state_dict, expected)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


def select_weights(state_dict, prefix):
    return {key: value for key, value in state_dict.items() if key.startswith(prefix)}


@pytest.fixture(params=["mujoco-0003", "workspace-0003", "workspace-0004"])
def checkpoints(request, tmp_path):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"{request.param}.zip", tmp_path)
    return list_checkpoints(tmp_path)


def test_version_1_checkpoint_loads_into_trainer(checkpoints):
    for path, config in checkpoints:
        stored = torch.load(path)
        trainer = Trainer(find_task(config.task), config, Mock(is_async=False, list_asked_pairs=list))
        trainer.load_checkpoint(load_checkpoint(path))
        checkpoint = trainer.create_checkpoint()
        assert get_progress(checkpoint) == (stored["clock"]["step"], stored["fitted_labels"].tolist())
        assert list(checkpoint["trainer_state"].values()) == list(stored["clock"].values())
        assert_same_values(checkpoint["agent"], stored["agent"])
        assert trainer.agent.is_reward_model_trained
        assert len(trainer.agent.replay_buffer) == stored["agent"]["replay._extra_state"]["added"]
        filter_state = trainer.agent.reward_trainer.label_filter.get_state()
        assert list(filter_state.values()) == list(stored["agent"]["fitter._extra_state"].values())


def test_version_1_checkpoint_provides_trained_models(checkpoints):
    for path, config in checkpoints:
        stored, run = torch.load(path), load_trained_models(path, config)
        assert_same_values(run.policy.state_dict(), select_weights(stored["agent"], "sac.policy."))
        assert_same_values(run.reward_model.state_dict(), select_weights(stored["agent"], "fitter.model."))
        for policy, (_, weights) in zip(run.past_policies, stored["past_policies"], strict=True):
            assert_same_values(policy.state_dict(), weights)
        observation = np.zeros(stored["sizes"][0])
        assert np.isfinite(run.reward_model.predict(observation, run.policy.act(observation)))


def test_version_1_mlp_vae_loads(tmp_path):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "mujoco-0003.zip", tmp_path)
    (path,) = tmp_path.glob("models/*.pt")
    vae = TrajectoryVae(4, 5, VaeConfig(encoder="mlp", hidden=(4,), latent_size=2))
    vae.load_state_dict(load_checkpoint(path, VAE_CHECKPOINT))
    assert_same_values(vae.state_dict(), torch.load(path))


def test_version_1_transformer_vae_keys_are_upgraded():
    stored = dict.fromkeys(["encoder.positions", "encoder.embed.weight", "encoder.layers.0.norm1.weight"])
    vae = TrajectoryVae(4, 5, VaeConfig(hidden=(4,), latent_size=2, width=4))
    assert VAE_CHECKPOINT.upgrade_values(stored).keys() <= vae.state_dict().keys()
