"""Runs on short episodes get distinct pairs, and a run that learned nothing does not finish."""

import resource
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pbrl.agents.agent import Agent
from pbrl.agents.replay_buffer import Transitions
from pbrl.config import make_config
from pbrl.episodes import FinalState, Segment, play
from pbrl.tasks import find_task
from pbrl.training.candidates import CandidateSampler
from storage.repositories.runs import find_run
from storage.repositories.segments import load_segments
from tests.support.harness import LAUNCH_COMMAND

SMALL = {"sac.hidden": [16], "reward.hidden": [8], "reward.max_updates": 5, "switch_updates": 1, "final_episodes": 1}
SMALL |= {"updates_per_round": 1, "feedback.session_every": 200}


def build_options(changes=None):
    return [word for name, value in (SMALL | (changes or {})).items() for word in ("--set", f"{name}={value}")]


def read_pairs(workspace):
    with workspace.db.read_transaction() as connection:
        return pd.read_sql("SELECT first_id, second_id FROM pairs", connection).to_numpy().tolist()


@pytest.mark.parametrize(
    ("task", "segment_steps"),
    [
        ("gym:tests.support.toy_envs:Slider-v0", 20),
        ("gym:tests.support.toy_envs:FallingSlider-v0", 50),
        ("gym:Hopper-v5", 50),
    ],
)
def test_short_episodes_give_distinct_pairs(preflab, workspace, task, segment_steps):
    result = preflab("train", "--task", task, "--teacher", "oracle", "--steps", 1200, "--labels", 60, *build_options())
    pairs = read_pairs(workspace)
    assert result["labels"] == len({frozenset(pair) for pair in pairs if pair[0] != pair[1]}) == 60
    with workspace.db.read_transaction() as connection:
        segments = load_segments(connection, np.ravel(pairs).tolist()).values()
    assert {len(segment) for segment in segments} == {segment_steps}
    assert len({segment.episode for segment in segments}) >= 8


def test_pair_set_is_made_from_episodes_shorter_than_a_segment(preflab):
    task = "gym:tests.support.toy_envs:Slider-v0"
    preflab(
        "train", "--task", task, "--teacher", "oracle", "--steps", 400, "--labels", 5, "--name", "r", *build_options()
    )
    assert preflab("pairs", "short", "--task", task, "--count", 200, "--from-run", "r")["pairs"] == 200


def test_padded_episode_shows_its_terminal_state_and_keeps_its_return():
    task = find_task("gym:tests.support.toy_envs:FallingSlider-v0")
    episode = play(task.make_environment(), lambda _: np.ones(1), 0).episode()
    padded = episode.pad_ending(50)
    assert len(episode) < len(padded) == len(padded.snapshots) == 50
    assert padded.true_return == episode.true_return
    assert episode.observations.max() < 1 == padded.observations[len(episode) :].min()
    assert padded.snapshots[-1] not in episode.snapshots


def test_value_of_terminating_does_not_depend_on_the_reward_offset(monkeypatch):
    agent = Agent(1, 1, make_config(None, "quick"))
    agent.is_reward_model_trained, discount = True, make_config(None, "quick").sac.discount
    monkeypatch.setattr(
        agent.reward_trainer.model, "predict_mean_and_std", lambda rows, _: torch.full((len(rows), 2), -0.5)
    )
    agent.add_transitions(Transitions(*torch.zeros(3, 2, 1), terminated=torch.tensor([0.0, 1.0])))
    assert agent.replay_buffer.rewards[:2, 0].tolist() == pytest.approx([-0.5, -0.5 / (1 - discount)])


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=6), st.integers(1, 30))
def test_sampler_never_repeats_a_pair(episode_shapes, count):
    sampler, rng, keys = CandidateSampler(5, 3, []), np.random.default_rng(0), []
    for index, (length, terminated) in enumerate(episode_shapes):
        final_state = FinalState(np.zeros(1), b"", terminated)
        rows = np.zeros((length, 1))
        sampler.add_episode(Segment(rows, rows, episode=str(index), final_state=final_state))
        first, second = sampler.sample_pairs(sampler.episodes, count, rng)
        sampler.mark_queried(first, second)
        assert all(len(segment) == 5 for segment in first + second)
        keys += [
            frozenset((segment.episode, segment.start) for segment in pair) for pair in zip(first, second, strict=True)
        ]
    assert len(keys) == len({key for key in keys if len(key) == 2})


@pytest.mark.parametrize("setting", ["sac.learning_rate", "reward.learning_rate"])
def test_diverged_run_fails(preflab, workspace, setting):
    arguments = ["--task", "cartpole", "--teacher", "oracle", "--steps", 600, "--labels", 10, "--name", "r"]
    message = preflab.expect_error("train", *arguments, *build_options({setting: 1e30, "reward.hidden": [8, 8]}))
    assert "diverged" in message
    assert setting in message
    with workspace.db.read_transaction() as connection:
        assert find_run(connection, "r").status == "failed"


def test_run_with_only_skips_fails(preflab, workspace, monkeypatch):
    monkeypatch.setattr("teachers.simulated.bpref.choose_by_score", lambda first, _: np.full(len(first), "skip"))
    arguments = ["--task", "cartpole", "--teacher", "oracle", "--steps", 900, "--labels", 10, "--name", "r"]
    assert "all 10 labels are skips" in preflab.expect_error("train", *arguments, *build_options())
    with workspace.db.read_transaction() as connection:
        assert find_run(connection, "r").status == "failed"


@pytest.mark.parametrize(
    "setting", ["sac.hidden=[1000000000]", "sac.batch_size=10000000000", "threads=100000000000", "reward.members=99999"]
)
def test_huge_setting_is_refused(preflab, setting):
    message = preflab.expect_error("train", "--task", "cartpole", "--teacher", "oracle", "--set", setting)
    assert setting.partition("=")[0] in message
    assert not preflab.directory.exists()


def test_failed_allocation_gives_one_message(tmp_path):
    command = [*LAUNCH_COMMAND, "train", "--task", "cartpole", "--teacher", "oracle", "--workspace", tmp_path]
    command += ["--set", "reward.hidden=[16000,16000]", "--set", "reward.members=1000"]

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (16 * 2**30, 16 * 2**30))

    process = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_memory)
    assert (process.returncode, process.stderr.startswith("Error: Training ran out of memory")) == (2, True)
