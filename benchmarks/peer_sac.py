"""SAC from Stable-Baselines3 or SBX on walker-walk with the true reward, for `peers.py`. It prints one JSON line.

python benchmarks/peer_sac.py step LIBRARY WIDTH BATCH
python benchmarks/peer_sac.py learn LIBRARY SEED SECONDS
"""

import json
import sys
import time
from importlib import import_module
from statistics import fmean

import gymnasium
import numpy as np

from pbrl.episodes import play
from pbrl.tasks import find_task

TASK = find_task("walker-walk")
ROUND_STEPS, WARM_UP_STEPS, TIMED_STEPS = 25, 1000, 3000
TARGET_RETURN, ACTION_REPEAT, EVALUATION_INTERVAL = 900, 2, 5000


class WalkerEnv(gymnasium.Env):
    def __init__(self, action_repeat):
        self.environment, self.action_repeat = TASK.make_environment(), action_repeat
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (self.environment.observation_size,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (self.environment.action_size,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.environment.reset(int(self.np_random.integers(2**31))), {}

    def step(self, action):
        # The episode length is a multiple of `action_repeat`.
        results = [self.environment.step(action) for _ in range(self.action_repeat)]
        last = results[-1]
        return last.observation, sum(result.reward for result in results), last.terminated, last.truncated, {}


def measure_step_time(library, width, batch_size):
    """Return milliseconds per step. Updates run in rounds as in PrefLab, so SBX compiles a round into one call."""
    sizes = {"batch_size": batch_size, "policy_kwargs": {"net_arch": [width, width]}}
    model = library.SAC("MlpPolicy", WalkerEnv(1), train_freq=ROUND_STEPS, gradient_steps=ROUND_STEPS, **sizes)
    model.learn(WARM_UP_STEPS)
    start_time = time.perf_counter()
    model.learn(TIMED_STEPS, reset_num_timesteps=False)
    return (time.perf_counter() - start_time) / TIMED_STEPS * 1000


def train_to_target(library, seed, timeout):
    """Train with default settings until `TARGET_RETURN` or `timeout` seconds, excluding start-up and evaluation."""
    model, evaluation_env = library.SAC("MlpPolicy", WalkerEnv(ACTION_REPEAT), seed=seed), TASK.make_environment()

    def evaluate_policy(episode_count):
        def select_action(observation):
            return model.predict(observation, deterministic=True)[0]

        recorders = (
            play(evaluation_env, select_action, episode_seed, ACTION_REPEAT) for episode_seed in range(episode_count)
        )
        return fmean(recorder.episode().true_return for recorder in recorders)

    elapsed, mean_return = 0.0, 0.0
    while elapsed < timeout and mean_return < TARGET_RETURN:
        start_time = time.perf_counter()
        model.learn(EVALUATION_INTERVAL, reset_num_timesteps=False)
        elapsed += time.perf_counter() - start_time
        mean_return = evaluate_policy(10 if elapsed >= timeout or evaluate_policy(1) >= TARGET_RETURN - 100 else 1)
    return {"seconds": elapsed, "steps": model.num_timesteps * ACTION_REPEAT, "return": mean_return}


if __name__ == "__main__":
    job, library_name, *arguments = sys.argv[1:]
    benchmark = {"step": measure_step_time, "learn": train_to_target}[job]
    print(json.dumps(benchmark(import_module(library_name), *map(int, arguments))))
