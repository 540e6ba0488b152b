"""Meta-World's manipulation tasks (v3), with object and goal positions resampled at each reset."""

import warnings

import numpy as np

from pbrl.arrays import Floats
from pbrl.tasks.interface import Environment, PolicyFn, Renderer, StepResult
from pbrl.tasks.opengl import disable_opengl
from pbrl.tasks.physics import MujocoEnvironment, MujocoRenderer, make_free_camera

with disable_opengl():
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
    from metaworld.policies import ENV_POLICY_MAP

# Target, distance, azimuth and elevation. Meta-World's own cameras are too distant, and some are upside down.
_DEFAULT_VIEW = ((0.0, 0.68, 0.12), 1.1, 140, -28)
_CLOSE_VIEWS = {
    "button-press": ((0.0, 0.64, 0.14), 0.85, 150, -22),
    "hammer": ((0.08, 0.62, 0.08), 0.95, 140, -28),
    "soccer": ((0.0, 0.72, 0.08), 0.72, 150, -35),
    "sweep-into": ((0.0, 0.72, 0.05), 0.7, 235, -35),
}
_ARM_BODIES = [f"right_l{link}" for link in range(7)]


class MetaWorldEnvironment(MujocoEnvironment):
    observation_size = 39
    action_size = 4

    def __init__(self, name: str) -> None:
        self._name = f"{name}-v3"
        self._env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{self._name}-goal-observable"](seed=0)
        # Otherwise every episode has the same goal, or samples it from NumPy's global generator.
        self._env._freeze_rand_vec, self._env.seeded_rand_vec = False, True
        self.model, self.data = self._env.model, self._env.data
        self.max_episode_steps = self._env.max_path_length
        self._adjust_colors(name)

    def _adjust_colors(self, name: str) -> None:
        """Make the arm translucent so that it does not occlude the gripper, and sweep-into's brown cube green."""
        for body in _ARM_BODIES:
            self.model.geom_rgba[self.model.geom_bodyid == self.model.body(body).id, 3] *= 0.2
        if name == "sweep-into":
            is_cube = self.model.geom_bodyid == self.model.body("obj").id
            self.model.geom_matid[is_cube], self.model.geom_rgba[is_cube, :3] = -1, (0.1, 0.9, 0.2)

    def reset(self, seed: int) -> Floats:
        self._env.seed(seed)  # `reset` ignores its own seed argument.
        return self._env.reset()[0]

    def step(self, action: Floats) -> StepResult:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return StepResult(observation, float(reward), terminated, truncated, bool(info["success"]))

    def get_expert_policy(self) -> PolicyFn:
        policy = ENV_POLICY_MAP[self._name]()

        def select_action(observation: Floats) -> Floats:
            # The scripted policies modify their input in place, and warn whenever an action needs clipping.
            with warnings.catch_warnings(action="ignore"):
                return np.clip(policy.get_action(observation.copy()), -1, 1)

        return select_action


def make_environment(name: str, renderable: bool) -> Environment:
    return MetaWorldEnvironment(name)


def make_renderer(name: str) -> Renderer:
    return MujocoRenderer(MetaWorldEnvironment(name), make_free_camera(*_CLOSE_VIEWS.get(name, _DEFAULT_VIEW)))
