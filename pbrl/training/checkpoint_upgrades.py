"""The steps that upgrade stored checkpoints to the current version."""

from collections.abc import Mapping
from functools import partial
from typing import Any

# Substrings of version 1 keys and their replacements, which are applied in order.
_RUN_V2_RENAMES = {
    "clock": "trainer_state",
    "next_evaluation": "next_evaluation_step",
    "next_consultation": "next_poll_step",
    "last_answer": "last_label_step",
    "fitted_labels": "fitted_label_ids",
    "_random": "_rng_state",
    "has_reward": "is_reward_model_trained",
    "fitter.": "reward_trainer.",
    "epochs": "epoch_count",
    "largest": "max_loss",
    "replay.": "replay_buffer.",
    "added": "added_count",
    "rows": "storage",
    "novelty.moments": "intrinsic_reward.distance_stats",
    "novelty.extremes": "intrinsic_reward.distance_range",
    "sac.targets": "sac.target_critics",
    "updates": "update_count",
    "normalise.": "normalizer.",
    "optimiser.mean": "optimizer.exp_avg",
    "optimiser.square": "optimizer.exp_avg_sq",
    "optimiser.step": "optimizer.step",
}
_VAE_V2_RENAMES = {"normalise.": "normalizer.", ".embed.": ".embedding.", ".positions": ".position_embeddings"}


def _rename_keys(renames: Mapping[str, str], value: Any) -> Any:
    """Return `value` with substrings replaced in the keys of every dictionary nested in it."""
    if isinstance(value, list | tuple):
        return type(value)(_rename_keys(renames, item) for item in value)
    if not isinstance(value, dict):
        return value
    renamed = {}
    for key, item in value.items():
        for old, new in renames.items():
            key = key.replace(old, new)
        renamed[key] = _rename_keys(renames, item)
    return renamed


upgrade_run_to_v2 = partial(_rename_keys, _RUN_V2_RENAMES)
upgrade_vae_to_v2 = partial(_rename_keys, _VAE_V2_RENAMES)
