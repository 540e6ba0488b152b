"""Wall time and peak memory of `audit` and `import`, including startup, on tables with every kind of column.

python benchmarks/audit_speed.py [--max-labels 1000000]
"""

import argparse
import os
import subprocess
import sys
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

LAUNCH = [sys.executable, str(Path(__file__).parents[1] / "launch.py")]
TABLE_SIZES = [(1_000, 1), (100_000, 1), (100_000, 100), (100_000, 1_000), (1_000_000, 1), (1_000_000, 100)]


def write_labels(path, label_count, teacher_count):
    """Write a CSV of labels with distance noise: one per teacher for each pair, up to five."""
    import numpy as np
    import pandas as pd
    from planted_noise import inject_noise, make_correlated_pairs

    rng = np.random.default_rng(0)
    labels_per_pair = min(teacher_count, 5)
    pairs = make_correlated_pairs(label_count // labels_per_pair, 0.5, rng)
    pairs = pairs.assign(predicted_first=pairs["return_first"] + rng.normal(0, 0.6, len(pairs)), predicted_second=0)
    table = inject_noise(pd.concat([pairs] * labels_per_pair), "distance", "bernoulli", 0.2, rng)
    table.assign(
        teacher=rng.integers(teacher_count, size=label_count),
        feature_blur=table["pair"] % 97,
        first_shown_on=rng.choice(["left", "right"], label_count),
        response_ms=rng.integers(500, 5000, label_count),
        created_at=pd.date_range("2026-03-01", periods=label_count, freq="3s"),
    ).to_csv(path, index=False)


def measure_command(*arguments):
    """Run a `preflab` command, and return its wall time, CPU time and peak memory as text."""
    start_time = time.perf_counter()
    process = subprocess.Popen([*LAUNCH, *map(str, arguments), "--json"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - start_time:.1f} s ({cpu_seconds:.1f} s of CPU), {usage.ru_maxrss / 1e3:,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-labels", type=int, default=1_000_000)
    max_labels = parser.parse_args().max_labels
    print("| Labels | Teachers | audit FILE | import | audit NAME |")
    for label_count, teacher_count in (size for size in TABLE_SIZES if size[0] <= max_labels):
        with TemporaryDirectory() as directory:
            path, workspace = Path(directory) / "labels.csv", ("--workspace", Path(directory) / "workspace")
            # Written in a separate process, because a child inherits the peak memory of its parent.
            writer = get_context("spawn").Process(target=write_labels, args=(path, label_count, teacher_count))
            writer.start()
            writer.join()
            commands = [("audit", path), ("import", path, "--name", "labels"), ("audit", "labels")]
            cells = " | ".join(measure_command(*command, *workspace) for command in commands)
            print(f"| {label_count:,} | {teacher_count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
