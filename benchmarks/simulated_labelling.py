"""Seconds for `preflab label`, start-up and storing included: `python benchmarks/simulated_labelling.py [PAIRS]`."""

import sys
import tempfile
import time

from teachers.registry import TEACHER_TYPES, list_form_teachers
from tests.support.harness import run_command


def main(count: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as directory:

        def time_command(*arguments: object) -> None:
            start_time = time.perf_counter()
            result = run_command(*arguments, workspace=directory)
            print(f"{time.perf_counter() - start_time:5.1f} s  {result}", flush=True)

        time_command("pairs", "many", "--task", "button-press", "--count", count)
        for kind in list_form_teachers():
            if kind != "human" and not kind.startswith("vae"):
                time_command(
                    "label", "many", "--teacher", f"{kind}:0.3" if TEACHER_TYPES[kind].parameter == "rate" else kind
                )
        time_command("label", "many", "--teacher", "magnitude-hybrid:0.3,draw=bernoulli")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
