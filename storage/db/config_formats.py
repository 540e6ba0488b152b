"""The versioned formats of `runs.config` and `studies.config`. Rows are upgraded as they are read."""

from functools import partial
from typing import Any

from pbrl.versioning import UpgradeStep, VersionedFormat

RUN_CONFIG_UPGRADES: list[UpgradeStep] = []
"""Upgrades of a serialized `RunConfig`. A new setting whose default reproduces the earlier behaviour needs none."""

STUDY_FORMAT = VersionedFormat("study config")


def get_run_format(kind: str) -> VersionedFormat:
    """Return the format of `runs.config` for the rows with this `runs.kind`."""
    upgrade_steps: dict[str, list[UpgradeStep]] = {
        "train": RUN_CONFIG_UPGRADES,
        "pairs": [partial(_upgrade_nested_settings, step) for step in RUN_CONFIG_UPGRADES],
    }
    return VersionedFormat(f"{kind} config", upgrade_steps.get(kind, ()))


def _upgrade_nested_settings(upgrade_step: UpgradeStep, config: dict[str, Any]) -> dict[str, Any]:
    return config | {"settings": upgrade_step(config["settings"])}
