"""The DeepMind Control Suite."""

import logging
from math import prod
from typing import Any

import numpy as np

from pbrl.arrays import Floats
from pbrl.tasks.interface import Environment, Renderer, StepResult
from pbrl.tasks.opengl import disable_opengl
from pbrl.tasks.physics import MujocoEnvironment, MujocoRenderer, make_fixed_camera, make_free_camera

with disable_opengl():
    from dm_control import suite

_SUITE_NAMES = {f"{domain}-{task}".lower().replace("_", "-"): (domain, task) for domain, task in suite.ALL_TASKS}
# Distance, azimuth and elevation, where the default camera is too distant or hides the floor, which shows speed.
_TRACKING_VIEWS = {"cheetah": (2.4, 90, -22), "quadruped": (3.6, 90, -25)}
_LOCOMOTION_DOMAINS = {"cheetah", "dog", "hopper", "humanoid", "humanoid_CMU", "quadruped", "swimmer", "walker"}
_BOUNDED_ARENA_TASKS = {"escape", "fetch"}

# The suite's cheetah.xml uses this deprecated attribute, and users can do nothing about it.
logging.getLogger("absl").addFilter(lambda record: "'settotalmass' is deprecated" not in record.getMessage())


class DMControlEnvironment(MujocoEnvironment):
    def __init__(self, name: str) -> None:
        self._env = suite.load(*_SUITE_NAMES[name])
        # On reset, quadruped-escape would create dm_control's OpenGL context, which nothing here renders with.
        self._env.physics._make_rendering_contexts = lambda: None
        self.model, self.data = self._env.physics.model.ptr, self._env.physics.data.ptr
        action_spec = self._env.action_spec()  # Some bounds, such as the quadruped's, are not [-1, 1].
        self._action_center = (action_spec.maximum + action_spec.minimum) / 2
        self._action_scale = (action_spec.maximum - action_spec.minimum) / 2
        self.action_size = action_spec.shape[0]
        self.observation_part_sizes = {name: prod(part.shape) for name, part in self._env.observation_spec().items()}
        """The size of each named part of the flattened observation, in order."""
        self.observation_size = sum(self.observation_part_sizes.values())

    def reset(self, seed: int) -> Floats:
        self._env.task.random.seed(seed)
        return _flatten_observation(self._env.reset().observation)

    def step(self, action: Floats) -> StepResult:
        result = self._env.step(self._action_center + self._action_scale * action)
        terminated = result.discount == 0
        truncated = result.last() and not terminated
        return StepResult(_flatten_observation(result.observation), result.reward, terminated, truncated)


def _flatten_observation(observation: dict[str, Any]) -> Floats:
    return np.concatenate(list(observation.values()), axis=None)


def make_environment(name: str, renderable: bool) -> Environment:
    return DMControlEnvironment(name)


def make_renderer(name: str) -> Renderer:
    render_env = DMControlEnvironment(name)
    domain, task = _SUITE_NAMES[name]
    has_infinite_floor = domain in _LOCOMOTION_DOMAINS and task not in _BOUNDED_ARENA_TASKS
    if view := _TRACKING_VIEWS.get(domain):
        return MujocoRenderer(render_env, make_free_camera((0, 0, 0), *view), has_infinite_floor, tracked_body="torso")
    return MujocoRenderer(render_env, make_fixed_camera(0), has_infinite_floor)
