"""Version numbers and upgrade steps for the dictionaries that are stored: configs and checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pbrl.errors import InputError

VERSION_KEY = "format_version"

type UpgradeStep = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class VersionedFormat:
    """A stored dictionary format. Data without a version number is version 1.

    To rename a key or change its meaning, append a step to `upgrade_steps`. Never edit a released step.
    """

    name: str
    upgrade_steps: Sequence[UpgradeStep] = ()
    """`upgrade_steps[i]` converts version `i + 1` to version `i + 2`."""

    @property
    def current_version(self) -> int:
        return len(self.upgrade_steps) + 1

    def add_version(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` with the current version number, ready to be stored."""
        return {**values, VERSION_KEY: self.current_version}

    def upgrade_values(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return `stored` in the current version, without its version number."""
        values = dict(stored)
        version = values.pop(VERSION_KEY, 1)
        if version > self.current_version:
            raise InputError(
                f"A {self.name} has {VERSION_KEY}={version}, and the latest supported is {self.current_version}: "
                "it was written by a newer PrefLab. Upgrade PrefLab to open it."
            )
        for upgrade_step in self.upgrade_steps[version - 1 :]:
            values = upgrade_step(values)
        return values
