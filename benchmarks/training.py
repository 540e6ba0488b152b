"""Time, memory and final return of `preflab train`: `python benchmarks/training.py [--seeds 0 1 2] [TRAIN OPTIONS]`."""

import argparse
import resource
import tempfile
import time
from statistics import median

from tests.support.harness import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, extra = parser.parse_known_args()
    returns = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            defaults = ["--task", "walker-walk", "--teacher", "oracle", "--labels", 1000, "--seed", seed]
            result = run_command("train", *defaults, *extra, workspace=directory)
            seconds = time.perf_counter() - start_time
        returns.append(result["eval_return"])
        reached = next(
            (f"{point['seconds']:.0f} s" for point in result["curve"] if point["eval_return"] >= 900), "never"
        )
        outcome = f"return {returns[-1]:.0f}, success {result['success_rate']}"
        print(f"seed {seed}: {outcome}, {seconds:.0f} s, first reached 900: {reached}", flush=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"median return {median(returns):.0f}, peak memory {peak:.0f} MB")


if __name__ == "__main__":
    main()
