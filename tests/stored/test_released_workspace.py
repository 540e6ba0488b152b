"""A workspace that release 0.1.0 wrote under MuJoCo 3.3 opens without data loss.

The archive has two stopped runs (`walker`, `soccer`), a finished run with its own goal (`own-goal`) and a finished
sweep with a VAE. `labels.csv` and `expected.json` hold that release's export, actions and poses.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import RootModel, create_model

from app.api import load_run
from pbrl import config as config_module
from pbrl.config import RunConfig, SacConfig, VaeConfig
from pbrl.errors import InputError
from pbrl.tasks import find_task
from pbrl.training import checkpoints
from pbrl.versioning import VersionedFormat
from storage.db import config_formats
from storage.repositories.pair_sets import list_pair_sets
from storage.repositories.runs import add_run, find_run, list_runs, read_metrics, update_run
from storage.repositories.segments import load_segments
from storage.workspace import Workspace


@pytest.fixture
def directory(preflab):
    shutil.unpack_archive(Path(__file__).with_name("mujoco-0003.zip"), preflab.directory)
    return preflab.directory


@pytest.fixture
def expected(directory):
    return json.loads((directory / "expected.json").read_text())


@pytest.fixture
def added_settings(monkeypatch):
    """Simulate a later release, which has a new top-level setting, a new section and new settings in two sections."""
    # Commands import these lazily, and a module imported under the patch would keep the patched class.
    for module in ("app.pair_sets.service", "app.labelling.vae_cache", "app.sweeps.service", "app.training.job"):
        import_module(module)
    sac = create_model("SacConfig", __base__=SacConfig, added=(int, 1))
    vae = create_model("VaeConfig", __base__=VaeConfig, added=(int, 1))
    fields = {"added": (int, 1), "sac": (sac, sac()), "vae": (vae, vae()), "added_section": (vae, vae())}
    monkeypatch.setattr(config_module, "RunConfig", create_model("RunConfig", __base__=RunConfig, **fields))


def test_migration_sets_sources_and_references(directory):
    with Workspace(directory) as workspace:
        pair_sets, runs = workspace.db.read(list_pair_sets), workspace.db.read(list_runs)
    sources = [(pair_set.episode_source, pair_set.video_source, pair_set.reference) for pair_set in pair_sets]
    # `own-goal` keeps its reference: its simulated teacher ignored the goal, so migration 0004 restores the task's.
    assert sources == [("environment", "simulator_state", "true_return")] * 5
    assert [run.is_offline for run in runs] == [False] * 5


def test_export_is_unchanged(preflab, directory, tmp_path):
    preflab("export", "--out", tmp_path / "labels.csv")
    expected_table = pd.read_csv(directory / "labels.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "labels.csv")[expected_table.columns], expected_table)


@pytest.mark.parametrize("name", ["walker", "soccer"])
def test_stopped_run_acts_the_same_and_resumes(preflab, directory, expected, name):
    policy = load_run(name, directory).policy
    action = policy.act(np.linspace(-1, 1, {"walker": 24, "soccer": 39}[name]))
    np.testing.assert_allclose(action, expected["actions"][name], atol=1e-5)
    with Workspace(directory) as workspace, workspace.db.read_transaction() as connection:
        stored_curve = read_metrics(connection, find_run(connection, name).id)
    result = preflab("resume", name)
    assert (result["status"], result["steps"], result["labels"]) == ("finished", 600, 8)
    assert result["curve"][:-1] == stored_curve  # A restarted run would have recorded these again.


def test_checkpoint_is_kept_when_the_stored_step_lags(preflab, directory):
    with Workspace(directory) as workspace, workspace.db.write_transaction() as connection:
        run = find_run(connection, "walker")
        update_run(connection, run.id, step=run.step - 1)  # As after a kill between two heartbeats.
        stored_curve = read_metrics(connection, run.id)
    assert preflab("resume", "walker")["curve"][:-1] == stored_curve


def test_stored_states_render_in_the_same_poses(directory, expected):
    with Workspace(directory) as workspace, workspace.db.read_transaction() as connection:
        for task, pose in expected["poses"].items():
            segment = load_segments(connection, [pose["segment"]], with_snapshots=True)[pose["segment"]]
            renderer = find_task(task).make_renderer()
            assert renderer.render_frames(segment.scene, segment.snapshots)[-1].std() > 5
            np.testing.assert_allclose(renderer._data.geom_xpos, pose["geom_xpos"], atol=1e-4)


def test_finished_sweep_is_not_retrained(preflab, directory):
    result = preflab("sweep", directory / "grid.toml")
    assert (result["status"], result["runs"], result["skipped"]) == ("finished", 2, 2)


@pytest.mark.usefixtures("added_settings")
@pytest.mark.parametrize(
    ("options", "skipped_count"), [([], 2), (["--set", "added=2"], 0), (["--set", "sac.added=2"], 0)], ids=str
)
def test_added_setting_changes_sweep_identity_only_when_set(preflab, directory, monkeypatch, options, skipped_count):
    monkeypatch.setattr("app.sweeps.service.run_trials", lambda *_: {})  # Workers lack the added settings.
    assert preflab("sweep", directory / "grid.toml", "--dry-run", *options)["skipped"] == skipped_count


@pytest.mark.usefixtures("added_settings")
def test_stored_vae_is_reused_after_a_setting_is_added(preflab, directory):
    settings = ["feedback.segment_steps=4", "vae.hidden=[4]", "vae.latent_size=2", "vae.updates=5"]
    options = [argument for setting in settings for argument in ("--set", setting)]
    model_paths = list(directory.glob("models/*.pt"))
    preflab("pairs", "poles", "--task", "cartpole", "--count", 10, *options)
    assert preflab("label", "poles", "--teacher", "vae:0.2", *options)["labels"] == 10
    assert list(directory.glob("models/*.pt")) == model_paths


def test_config_upgrade_step_applies_only_to_earlier_rows(directory, monkeypatch):
    monkeypatch.setattr(config_formats, "RUN_CONFIG_UPGRADES", [lambda config: config | {"steps": 2 * config["steps"]}])
    with Workspace(directory) as workspace, workspace.db.write_transaction() as connection:
        upgraded = find_run(connection, "walker")
        payload = RootModel(upgraded.config)
        current = add_run(connection, "current", "train", upgraded.pair_set, "oracle", payload, served=False)
    assert upgraded.config["steps"] == current.config["steps"] == 1200


def test_checkpoint_is_upgraded_and_a_newer_one_is_rejected(directory):
    path = directory / "runs" / "1" / "checkpoint.pt"
    assert "format_version" not in torch.load(path)
    upgrade_steps = [*checkpoints.RUN_CHECKPOINT.upgrade_steps, lambda checkpoint: {"renamed": checkpoint["sizes"]}]
    next_format = VersionedFormat("run checkpoint", upgrade_steps)
    checkpoints.save_checkpoint(checkpoints.load_checkpoint(path, next_format), path, next_format)
    assert checkpoints.load_checkpoint(path, next_format) == {"renamed": [24, 6]}
    with pytest.raises(InputError, match="newer PrefLab"):
        load_run("walker", directory)
