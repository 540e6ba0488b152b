"""Compare training speed with Stable-Baselines3 and SBX. They run sequentially, each in a new process.

.uv/*/bin/uv sync --frozen --group benchmarks
python benchmarks/peers.py step                      milliseconds per step, at equal sizes and one update per step
python benchmarks/peers.py learn [--seeds 0 1 2]     a whole run with 1,000 labels, and SBX with the true reward
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import peer_sac

from tests.support.harness import run_command

SIZES = [(128, 128), (256, 256)]
TIMED_STEPS = 5000


def run_peer(*arguments):
    command = [sys.executable, peer_sac.__file__, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def run_training(*arguments, **settings):
    set_options = [token for name, value in settings.items() for token in ("--set", f"{name}={json.dumps(value)}")]
    with tempfile.TemporaryDirectory() as directory:
        common_options = ["--task", peer_sac.TASK.name, "--teacher", "oracle"]
        return run_command("train", *common_options, *arguments, *set_options, workspace=directory)


def measure_step_time(width, batch, is_accelerated):
    """Return milliseconds per step with the peers' SAC: no LayerNorm, and actor and target updates in every update.

    The time also includes a session of 50 labels, a reward fit, relabelling and an evaluation episode.
    """
    settings = {"sac.hidden": [width, width], "sac.batch_size": batch, "sac.layer_norm": False}
    settings |= {"sac.actor_every": 1, "sac.target_every": 1, "sac.critics_combined_by": "minimum"}
    settings |= {"decisions_per_round": peer_sac.ROUND_STEPS, "updates_per_round": peer_sac.ROUND_STEPS}
    settings |= {"action_repeat": 1, "random_steps": 4000, "exploration_steps": 500}
    settings |= {"evaluate_every": TIMED_STEPS, "evaluation_episodes": 1, "final_episodes": 1}
    settings |= {"feedback.session_every": TIMED_STEPS, "feedback.session_pairs": 50}
    settings |= {"accelerate": is_accelerated, "sac.mixed_precision": is_accelerated}
    *_, middle, end = run_training("--steps", 2 * TIMED_STEPS, **settings)["curve"]
    return (end["seconds"] - middle["seconds"]) / TIMED_STEPS * 1000


def compare_step_times():
    print("| Networks, batch | PrefLab | PrefLab, not compiled and in float32 | Stable-Baselines3 | SBX |")
    for width, batch in SIZES:
        times = [measure_step_time(width, batch, is_accelerated) for is_accelerated in (True, False)]
        times += [run_peer("step", library, width, batch) for library in ("stable_baselines3", "sbx")]
        print(f"| 2 x {width}, {batch} | {' | '.join(f'{value:.2f}' for value in times)} |", flush=True)


def compare_learning(seeds, timeout_factor):
    for seed in seeds:
        start_time = time.perf_counter()
        result = run_training("--labels", 1000, "--seed", seed)
        seconds = time.perf_counter() - start_time
        print(f"seed {seed}: PrefLab's return {result['eval_return']:.0f} in {seconds:.0f} s", flush=True)
        print(f"seed {seed}: SBX {run_peer('learn', 'sbx', seed, round(timeout_factor * seconds))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["step", "learn"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--timeout-factor", type=float, default=20, help="SBX's timeout over PrefLab's time.")
    options = parser.parse_args()
    if options.job == "step":
        compare_step_times()
    else:
        compare_learning(options.seeds, options.timeout_factor)
