"""The interface of simulated teachers and their factories."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pbrl.arrays import Strings
from pbrl.noise.curves import TeacherProfile
from pbrl.pairs import Pairs
from teachers.spec import TeacherSpec


class SimulatedLabels(NamedTuple):
    choices: Strings
    details: Sequence[Mapping[str, Any] | None] | None = None
    """Metadata to store with each label, or None if there is none."""


class SimulatedTeacher(ABC):
    required_features: tuple[str, ...] = ()
    """The keys of `Pairs.features` that `label_pairs` reads."""

    @abstractmethod
    def label_pairs(self, pairs: Pairs) -> SimulatedLabels:
        """Return one choice per pair. `pairs` must have all true returns and the `required_features`."""


class TeacherContext(NamedTuple):
    """The inputs of a `TeacherFactory` other than the spec."""

    task: str | None
    """The task name, or None for imported pairs."""
    rng: np.random.Generator
    profile: TeacherProfile | None
    """The fitted profile of the teacher that a `like:` spec imitates. None for other specs."""


type TeacherFactory = Callable[[TeacherSpec, TeacherContext], SimulatedTeacher]
