"""Read flat trajectories in D4RL's layout, which the labels of the directory formats index into."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.episodes import Segment
from pbrl.errors import InputError
from storage.formats.arrays.containers import NamedArrays, read_hdf5, read_npz, require_array
from storage.formats.label_file import prefix_errors

_OPTIONAL_ARRAYS = ("rewards", "terminals", "timeouts", "episode")
_GYMNASIUM_ALIASES = {"terminations": "terminals", "truncations": "timeouts"}
_LOCOMOTION_TIME_LIMIT = 1000
_OTHER_D4RL_DOMAINS = re.compile(r"(pen|door|hammer|relocate|kitchen|maze2d|antmaze)[-_]", re.IGNORECASE)


@dataclass(frozen=True)
class Trajectories:
    """Concatenated episodes, with one row per step. Rows are numbered as in the index files of the labels."""

    digest: str
    """A hash of the observations, which keeps the episode names of different files distinct."""
    observations: Floats
    actions: Floats
    rewards: Floats | None
    episode_starts: Integers | None
    """For each row, the index of the first row of its episode. None if the file has no episode boundaries."""

    def __len__(self) -> int:
        return len(self.observations)

    def extract_segment(self, start: int, length: int) -> Segment:
        rows = slice(start, start + length)
        rewards = None if self.rewards is None else self.rewards[rows]
        offset = 0 if self.episode_starts is None else int(self.episode_starts[start])
        episode = None if self.episode_starts is None else f"{self.digest}:{offset}"
        return Segment(self.observations[rows], self.actions[rows], rewards, episode=episode, start=start - offset)


def read_trajectories(path: Path) -> Trajectories:
    """Read an `.npz` file, or an HDF5 file with any other suffix."""
    with prefix_errors(f"Trajectories {path.name}"):
        if not path.is_file():
            raise InputError(f"No such file: {path}.")
        read_arrays = read_npz if path.suffix.lower() == ".npz" else read_hdf5
        arrays = read_arrays(path, ("observations", "actions", *_OPTIONAL_ARRAYS, *_GYMNASIUM_ALIASES))
        aliased_arrays = {name: arrays[alias] for alias, name in _GYMNASIUM_ALIASES.items() if alias in arrays}
        return _build_trajectories(aliased_arrays | arrays, path.name)


def _infer_timeouts(terminals: Booleans, file_name: str) -> Booleans:
    """Return the timeout mask that D4RL's `qlearning_dataset` infers for a file with no `timeouts` array."""
    if _OTHER_D4RL_DOMAINS.match(file_name):
        raise InputError("Missing array 'timeouts' or 'episode'. Label indices depend on the environment's time limit.")
    timeouts, episode_step = np.zeros_like(terminals), 0
    for row, is_terminal in enumerate(terminals.tolist()):
        if episode_step == _LOCOMOTION_TIME_LIMIT - 1:
            timeouts[row], episode_step = True, 0
        else:
            episode_step = 1 if is_terminal else episode_step + 1  # D4RL counts a terminal row with the next episode.
    return timeouts


def _build_trajectories(arrays: NamedArrays, file_name: str) -> Trajectories:
    observations = require_array(arrays, "observations", (), 2)
    shape = (len(observations),)
    actions = require_array(arrays, "actions", shape, 2)
    optional = {name: require_array(arrays, name, shape, 1) for name in _OPTIONAL_ARRAYS if name in arrays}
    if "episode" in optional:
        episode_ids, is_kept = arrays["episode"].reshape(shape), np.ones(shape, bool)
    else:
        terminals, timeouts = (optional.get(name, np.zeros(shape)) > 0 for name in ("terminals", "timeouts"))
        if "terminals" in optional and "timeouts" not in optional:
            timeouts = _infer_timeouts(terminals, file_name)
        is_last_step = timeouts | terminals
        # Labels index the rows of D4RL's `qlearning_dataset`, which drops the rows that have no next state.
        episode_ids, is_kept = np.cumsum(is_last_step) - is_last_step, ~timeouts
        is_kept[-1] &= optional.keys().isdisjoint({"terminals", "timeouts"})
    episode_ids = episode_ids[is_kept]
    is_first_step = np.r_[True, episode_ids[1:] != episode_ids[:-1]]
    episode_starts = np.maximum.accumulate(np.where(is_first_step, np.arange(len(is_first_step)), 0))
    return Trajectories(
        digest=blake2b(np.ascontiguousarray(observations).data, digest_size=4).hexdigest(),
        observations=observations[is_kept],
        actions=actions[is_kept],
        rewards=optional["rewards"][is_kept] if "rewards" in optional else None,
        episode_starts=episode_starts if optional.keys() - {"rewards"} else None,
    )
