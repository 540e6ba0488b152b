"""Time and peak memory of Dueling RL, in Python and through the command: `python benchmarks/dueling_speed.py`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pbrl.dueling.algorithms.base import DuelingSettings
from pbrl.dueling.arena import Arena
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.definition import read_definition
from tests.support.dueling import make_random_definition, simulate_duels

LAUNCH = Path(__file__).parents[1] / "launch.py"
CASES = [(algorithm, rounds) for rounds in (5_000, 50_000) for algorithm in ("lpbrl", "lpbrl-unknown")]


def time_command(directory, mdp, *options):
    """Run `preflab duel`, and return its exit code, wall-clock seconds, CPU seconds and peak memory in MB."""
    arguments = [sys.executable, LAUNCH, "duel", "--mdp", mdp, "--workspace", tempfile.mkdtemp(dir=directory)]
    start_time = time.perf_counter()
    process = subprocess.Popen([*arguments, *map(str, options)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    return os.waitstatus_to_exitcode(status), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_simulation(mdp, algorithm, rounds):
    """Simulate duels in this process, and return the CPU seconds and the final size of the policy class."""
    start_time = time.process_time()
    arena = Arena(build_mdp(read_definition(mdp)), algorithm, DuelingSettings(policies=1_000), seed=0)
    simulate_duels(arena, rounds, np.random.default_rng(0))
    return time.process_time() - start_time, len(arena.learner.policy_class.policies)


def main(directory):
    # The built-in MDPs have fewer than 1,000 distinct policies.
    definition = make_random_definition(
        np.random.default_rng(0), states=12, actions=4, horizon=12, features=6, spread=4
    )
    (mdp := directory / "random.json").write_text(definition.model_dump_json())

    oversized = definition.model_dump() | {"horizon": 10**6}
    unnormalized = definition.model_dump()
    unnormalized["transitions"]["s11"]["a3"] = {"s0": 0.9}
    for name, invalid_definition in {"too large": oversized, "a row that sums to 0.9": unnormalized}.items():
        (path := directory / "invalid.json").write_text(json.dumps(invalid_definition))
        exit_code, seconds, _, _ = time_command(directory, path, "--algorithm", "lpbrl", "--rounds", 5_000)
        print(f"{name}: exit code {exit_code} after {seconds:.2f} s")

    # Commands run first, because a child's peak memory starts at its parent's.
    for algorithm, rounds in CASES:
        options = ["--algorithm", algorithm, "--rounds", rounds, "--policies", 1_000]
        exit_code, seconds, cpu_seconds, megabytes = time_command(directory, mdp, *options)
        assert exit_code == 0
        print(f"Command, {algorithm}, {rounds:,} rounds: {seconds:.1f} s, {cpu_seconds:.1f} CPU s, {megabytes:.0f} MB")
    for algorithm, rounds in CASES:
        cpu_seconds, policy_count = time_simulation(mdp, algorithm, rounds)
        print(f"Python, {algorithm}, {rounds:,} rounds: {cpu_seconds:.1f} CPU s, {policy_count:,} policies at the end")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
