"""The settings that identify a sweep's run or a VAE, unaffected by settings that later releases add."""

from typing import Any

from pydantic import BaseModel

from pbrl.config import RunConfig, VaeConfig

# The settings of format version 1 are always part of an identity, in the order given here. Any other setting is part
# of it only when it differs from its default, so a new setting's default must reproduce the earlier behaviour.
_TOP_LEVEL_SETTINGS = """
    task preset learner seed device threads accelerate steps action_repeat random_steps exploration_steps
    switch_updates decisions_per_round updates_per_round replay_decisions evaluate_every evaluation_episodes
    final_episodes"""
_SECTION_SETTINGS = {
    "sac": """
        hidden layer_norm normalise_observations batch_size learning_rate discount critics_combined_by target_rate
        target_every actor_every initial_temperature temperature_learning_rate recent_share recent_decisions
        mixed_precision""",
    "reward": """
        members hidden normalise_inputs learning_rate batch_size max_epochs max_updates updates_per_label
        offline_fits stop_accuracy sampled_steps""",
    "feedback": """
        labels segment_steps session_every session_pairs asking_share query candidates_per_pair recent_episodes
        open_pairs patience_steps""",
    "rime": "decay_epochs min_epochs stop_accuracy warm_up_epochs warm_start_updates",
    "surf": "epochs unlabelled_per_label unlabelled_batches confidence",
    "rune": "bonus decay",
    "trend": "kept_share",
    "noise_aware": "reverse_people steer",
    "vae": "encoder latent_size hidden width learning_rate batch_size updates",
}


def get_run_identity(config: RunConfig) -> dict[str, Any]:
    """Return the JSON values that identify a run of `config`."""
    sections = {name: _select_values(getattr(config, name), names) for name, names in _SECTION_SETTINGS.items()}
    return {"stand_in": None} | _select_values(config, _TOP_LEVEL_SETTINGS) | sections


def get_vae_identity(config: VaeConfig) -> dict[str, Any]:
    """Return the JSON values that identify a VAE trained with `config`."""
    return _select_values(config, _SECTION_SETTINGS["vae"])


def _select_values(config: BaseModel, required_names: str) -> dict[str, Any]:
    """Return the values of `required_names`, separated by whitespace, then of all other non-default fields."""
    values = config.model_dump(mode="json")
    required_values = {name: values[name] for name in required_names.split()}
    return required_values | config.model_dump(mode="json", exclude_defaults=True)
