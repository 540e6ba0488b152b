import ast
import inspect
from itertools import pairwise

import pytest

from pbrl import config as config_module
from pbrl.config import make_config
from pbrl.tasks import find_task

# Exploration steps, SAC learning rate, steps between sessions, labels and pairs per session (the paper's Table 3),
# then SAC hidden layers, SAC batch size and reward epochs.
PUBLISHED_SETTINGS = {
    "walker-walk": (9000, 5e-4, 20_000, 1000, 100, (1024, 1024), 1024, 50),
    "cheetah-run": (2000, 5e-4, 20_000, 1000, 100, (1024, 1024), 1024, 50),
    "quadruped-walk": (9000, 1e-4, 30_000, 4000, 400, (1024, 1024), 1024, 50),
    "button-press": (9000, 3e-4, 5000, 20_000, 100, (256, 256, 256), 512, 10),
    "sweep-into": (9000, 3e-4, 5000, 20_000, 100, (256, 256, 256), 512, 10),
    "hammer": (9000, 3e-4, 5000, 80_000, 400, (256, 256, 256), 512, 10),
}
# Encoder, latent size and flattened segment size (the paper's Table 5).
PUBLISHED_VAE_SETTINGS = {
    "cheetah-run": ("mlp", 128, 1150),
    "walker-walk": ("transformer", 256, 1500),
    "quadruped-walk": ("transformer", 512, 4500),
}


@pytest.mark.parametrize("task", PUBLISHED_SETTINGS)
def test_paper_preset_has_published_values(task):
    config = make_config(find_task(task), "paper")
    sac, reward, feedback = config.sac, config.reward, config.feedback
    schedule = (
        config.exploration_steps,
        sac.learning_rate,
        feedback.session_every,
        feedback.labels,
        config.pairs_per_session,
    )
    assert (*schedule, sac.hidden, sac.batch_size, reward.max_epochs) == PUBLISHED_SETTINGS[task]
    assert (config.steps, config.random_steps, config.action_repeat, config.switch_updates) == (1_000_000, 1000, 1, 100)
    assert (config.decisions_per_round, config.updates_per_round, config.replay_decisions) == (1, 1, 1_000_000)
    assert (config.evaluate_every, config.evaluation_episodes) == (10_000, 10)
    assert (sac.discount, sac.target_rate, sac.target_every, sac.actor_every) == (0.99, 0.005, 2, 1)
    assert (sac.initial_temperature, sac.temperature_learning_rate, sac.critics_combined_by) == (0.1, 1e-4, "minimum")
    assert not (sac.layer_norm or sac.normalise_observations or sac.recent_share or reward.normalise_inputs)
    assert (reward.members, reward.hidden, reward.learning_rate, reward.batch_size) == (3, (256, 256, 256), 3e-4, 128)
    assert (reward.stop_accuracy, reward.sampled_steps, reward.max_updates) == (0.97, None, None)
    assert (feedback.segment_steps, feedback.query, feedback.recent_episodes) == (50, "disagreement", 100)


@pytest.mark.parametrize("name", PUBLISHED_VAE_SETTINGS)
def test_paper_preset_has_published_vae_settings(name):
    task = find_task(name)
    config, environment = make_config(task, "paper"), task.make_environment()
    flat_dim = config.feedback.segment_steps * (environment.observation_size + environment.action_size)
    assert (config.vae.encoder, config.vae.latent_size, flat_dim) == PUBLISHED_VAE_SETTINGS[name]
    assert (config.vae.learning_rate, config.vae.updates, config.vae.batch_size) == (1e-4, 100_000, 128)
    assert config.vae.hidden == (1024, 512, 256)


def test_every_setting_has_a_docstring():
    """The settings reference is generated from the attribute docstrings."""
    for class_node in ast.parse(inspect.getsource(config_module)).body:
        if isinstance(class_node, ast.ClassDef):
            for node, next_node in pairwise([*class_node.body, None]):
                assert not isinstance(node, ast.AnnAssign) or isinstance(next_node, ast.Expr), node.target.id
