"""Construction and validation of simulated teachers from their specs."""

import pkgutil

import numpy as np

from pbrl.data.features import select_subset
from pbrl.episodes import SegmentBatch
from pbrl.noise.curves import TeacherProfile
from teachers.simulated.base import SimulatedTeacher, TeacherContext, TeacherFactory
from teachers.spec import TeacherSpec


def make_simulated_teacher(
    spec: TeacherSpec, task: str | None, rng: np.random.Generator, profile: TeacherProfile | None = None
) -> SimulatedTeacher:
    """Import the factory registered for `spec.kind` and call it. `TeacherContext` describes the arguments."""
    assert spec.type.factory, f"{spec.name} is not a simulated teacher"
    factory: TeacherFactory = pkgutil.resolve_name(spec.type.factory)
    return factory(spec, TeacherContext(task, rng, profile))


def check_simulated_teacher(spec: TeacherSpec, observation_size: int, action_size: int) -> None:
    """Raise `InputError` if the teacher cannot be constructed, or its `subset` option is out of range."""
    make_simulated_teacher(spec, None, np.random.default_rng(0))
    if subset := spec.options.get("subset"):
        select_subset(SegmentBatch(np.zeros((1, 2, observation_size)), np.zeros((1, 2, action_size))), subset)
