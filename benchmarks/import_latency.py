"""Measure write latency during a large import: `python -m benchmarks.import_latency [--rows N]`."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pbrl.data.labels import TeacherKind
from storage.repositories.teachers import get_or_create_teacher_id
from storage.workspace import Workspace
from tests.support.harness import LAUNCH_COMMAND


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count, rng = parser.parse_args().rows, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        path, workspace = Path(directory, "labels.csv"), Workspace(Path(directory, "workspace"))
        columns = {name: rng.random(row_count) for name in ("distance", "magnitude", "feature_blur")}
        columns |= {"pair": rng.permutation(row_count), "choice": rng.choice(["first", "second"], row_count)}
        pd.DataFrame(columns | {"teacher": rng.integers(100, size=row_count)}).to_csv(path, index=False)

        start_time, latencies = time.monotonic(), []
        with subprocess.Popen(
            [*LAUNCH_COMMAND, "import", path, "--name", "large", "--workspace", workspace.directory]
        ) as process:
            while process.poll() is None:
                write_start_time = time.monotonic()
                # It commits one row, as saving a label does.
                workspace.db.write(get_or_create_teacher_id, f"teacher {len(latencies)}", TeacherKind.HUMAN)
                latencies.append(time.monotonic() - write_start_time)
                time.sleep(0.05)
    median, p99, maximum = np.percentile(latencies, [50, 99, 100])
    print(f"Import of {row_count:,} rows: {time.monotonic() - start_time:.0f} s, exit code {process.returncode}")
    print(f"{len(latencies)} writes: median {median:.3f} s, 99th percentile {p99:.3f} s, maximum {maximum:.3f} s")


if __name__ == "__main__":
    main()
