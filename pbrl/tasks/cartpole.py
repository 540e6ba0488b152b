"""The cart-pole of RL-VLM-F: continuous force, no early termination, and a reward of minus the tilt in degrees."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pbrl.arrays import Floats, Frame
from pbrl.tasks.interface import FRAME_SIZE, Environment, PolicyFn, Renderer, StepResult

GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH = 9.8, 1.0, 0.1, 0.5
MAX_FORCE, TIMESTEP, EPISODE_STEPS = 10.0, 0.02, 100
MAX_ANGLE, MAX_POSITION, SUCCESS_DEGREES = math.radians(30), 1.92, 5


class CartPoleEnvironment(Environment):
    """The observation is the cart's position and velocity, then the pole's angle and angular velocity."""

    observation_size = 4
    action_size = 1
    max_episode_steps = EPISODE_STEPS

    def reset(self, seed: int) -> Floats:
        self._state = np.random.default_rng(seed).uniform(-0.05, 0.05, 4)
        self._step_count = 0
        return self._state

    def step(self, action: Floats) -> StepResult:
        position, velocity, angle, angular_velocity = self._state.tolist()
        sin, cos, total_mass = math.sin(angle), math.cos(angle), CART_MASS + POLE_MASS
        force = MAX_FORCE * float(action[0]) + POLE_MASS * HALF_LENGTH * angular_velocity**2 * sin
        effective_length = HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / total_mass)
        angular_acceleration = (GRAVITY * sin - cos * (force / total_mass)) / effective_length
        acceleration = force / total_mass - POLE_MASS * HALF_LENGTH * angular_acceleration * cos / total_mass
        derivatives = np.array([velocity, acceleration, angular_velocity, angular_acceleration])
        self._state = self._state + TIMESTEP * derivatives
        self._state[0] = max(-MAX_POSITION, min(MAX_POSITION, position + TIMESTEP * velocity))
        self._state[2] = max(-MAX_ANGLE, min(MAX_ANGLE, angle + TIMESTEP * angular_velocity))
        self._step_count += 1
        tilt = abs(math.degrees(self._state[2]))
        is_truncated = self._step_count == EPISODE_STEPS
        # Every episode starts upright, so only its last step can show success.
        return StepResult(self._state, -tilt, False, is_truncated, is_truncated and tilt < SUCCESS_DEGREES)

    def get_snapshot(self) -> bytes:
        return self._state.astype("<f4").tobytes()

    def get_expert_policy(self) -> PolicyFn:
        return lambda observation: np.clip([8 * observation[2] + 1.5 * observation[3]], -1, 1)


class CartPoleRenderer:
    """Renders the cart centered on a white background, as in RL-VLM-F."""

    def render_frames(self, scene: bytes, snapshots: Sequence[bytes]) -> list[Frame]:
        return [self._render_frame(float(np.frombuffer(snapshot, "<f4")[2])) for snapshot in snapshots]

    @staticmethod
    def _render_frame(angle: float) -> Frame:
        size = 2 * FRAME_SIZE  # Downsampled below, for antialiasing.
        image = Image.new("RGB", (size, size), "white")
        draw = ImageDraw.Draw(image)
        x, y, unit = size / 2, size * 0.78, size // 20
        draw.line([(0, y + unit), (size, y + unit)], fill="gray", width=3)
        draw.rectangle((x - 3 * unit, y - unit / 2, x + 3 * unit, y + 2 * unit), fill="black")
        tip = (x + 13 * unit * math.sin(angle), y - 13 * unit * math.cos(angle))
        draw.line([(x, y), tip], fill=(160, 105, 55), width=unit)
        draw.circle((x, y), unit / 2, fill=(130, 130, 200))
        return np.asarray(image.reduce(2))


def make_environment(name: str, renderable: bool) -> Environment:
    return CartPoleEnvironment()


def make_renderer(name: str) -> Renderer:
    return CartPoleRenderer()
