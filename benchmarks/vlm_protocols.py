"""The error rate and throughput of a VLM under each image protocol.

    python -m benchmarks.vlm_protocols --workspace DIR [--model MODEL]

Running it again on the same workspace resumes it. Clips are rendered before the timing starts. Throughput is measured
on the first 30 pairs, which every protocol labels. Failed pairs are not retried.
"""

import argparse
import json
import os
import time
from pathlib import Path

from scipy.stats import binomtest

from app.rendering.service import ensure_clip
from app.vlm.teacher import VlmTeacher
from storage.repositories.pair_sets import find_pair_set, list_used_names
from storage.repositories.queue.questions import list_next_questions
from storage.repositories.vlm import AnswerFilter, count_vlm_answers, list_vlm_answers, list_vlm_teachers
from storage.workspace import Workspace
from teachers.spec import parse_teacher
from teachers.vlm.options import SMALL_MODEL
from tests.support.harness import run_command

TASKS = ("cartpole", "soccer")
PAIR_COUNT, TIMED_PAIR_COUNT = 100, 30
PAIR_COUNTS_BY_PROTOCOL = {"each": PAIR_COUNT, "pair": PAIR_COUNT, "two-stage": TIMED_PAIR_COUNT}


def read_clocks():
    """Return wall seconds and CPU seconds, including those of child processes such as the video decoder."""
    return time.monotonic(), sum(os.times()[:4])


class ProtocolBenchmark:
    """One protocol on one task, with a log file of each batch's label count and duration."""

    def __init__(self, workspace, task, model, protocol):
        self.workspace, self.task, self.protocol = workspace, task, protocol
        pair_set, spec = workspace.db.read(find_pair_set, task), parse_teacher(f"vlm:{model},protocol={protocol}")
        self.teacher = VlmTeacher(workspace, pair_set, spec, spec.name)
        if spec.name not in workspace.db.read(list_vlm_teachers, pair_set.id):
            self.teacher.enqueue_pairs()
        self.pair_set_id, self.teacher_id = pair_set.id, workspace.db.read(list_vlm_teachers, pair_set.id)[spec.name]
        self.timings_path = workspace.directory / f"times-{task}-{self.teacher_id}.jsonl"
        self.timings_path.touch()

    def label_until(self, pair_count):
        """Label pairs until `pair_count` of them have a label or a failure."""
        queued = self.workspace.db.read(list_next_questions, self.teacher_id, PAIR_COUNT, pair_set_id=self.pair_set_id)
        if not (questions := queued[: max(0, pair_count - (PAIR_COUNT - len(queued)))]):
            return
        for question in questions:
            for segment_id, digest in zip(question.segment_ids, question.digests, strict=True):
                ensure_clip(self.workspace, self.task, segment_id, digest)
        previous = None

        def record_timing(progress):
            nonlocal previous
            current = (progress.label_count, *read_clocks())
            if previous and pair_count == TIMED_PAIR_COUNT:
                with self.timings_path.open("a") as file:
                    print(json.dumps([new - old for new, old in zip(current, previous, strict=True)]), file=file)
            previous = current
            return True

        if self.teacher.answer_questions(record_timing, len(questions)).stop_reason:
            self.label_until(pair_count)

    def compute_throughput(self):
        """Return labels per minute of wall time, and per minute of CPU time."""
        timings = map(json.loads, self.timings_path.read_text().splitlines())
        label_count, wall_seconds, cpu_seconds = map(sum, zip(*timings, strict=True))
        return 60 * label_count / wall_seconds, 60 * label_count / cpu_seconds

    def format_row(self):
        ids, read = (self.pair_set_id, self.teacher_id), self.workspace.db.read
        counts = {kind: read(count_vlm_answers, *ids, kind) for kind in AnswerFilter}
        answers = read(list_vlm_answers, *ids, AnswerFilter.ALL, 0, PAIR_COUNT)
        skips = [answer.details for answer in answers if answer.choice == "skip"]
        agreements = [agrees for answer in answers if (agrees := answer.details["orders_agree"]) is not None]
        error_count, error_rate = counts[AnswerFilter.WRONG], "n/a"
        if compared_count := error_count + counts[AnswerFilter.RIGHT]:
            low, high = binomtest(error_count, compared_count).proportion_ci(method="wilson")
            error_rate = f"{error_count / compared_count:.0%} ({low:.0%} to {high:.0%}) of {compared_count}"
        return [
            self.task,
            self.protocol,
            str(len(answers) + counts[AnswerFilter.FAILED]),
            error_rate,
            f"{len(skips)} ({sum(not details['answers'] for details in skips)})",
            str(counts[AnswerFilter.FAILED]),
            f"{sum(agreements)} of {len(agreements)}" if agreements else "n/a",
            "{:.1f} ({:.1f})".format(*self.compute_throughput()),
        ]


def print_report(benchmarks):
    headings = ["Task", "Protocol", "Pairs", "Errors (95% interval)", "Skips (identical frames)", "Failures"]
    headings += ["Orders agree", "Labels per minute (per CPU minute)"]
    for cells in (headings, ["---"] * len(headings), *(benchmark.format_row() for benchmark in benchmarks.values())):
        print(f"| {' | '.join(cells)} |")
    throughputs = {key: benchmark.compute_throughput() for key, benchmark in benchmarks.items()}
    for (task, protocol), throughput in throughputs.items():
        if protocol != "two-stage" and (baseline := throughputs.get((task, "two-stage"))) and all(baseline):
            wall, cpu = (value / base for value, base in zip(throughput, baseline, strict=True))
            print(f"{task}: {protocol} is {wall:.1f}x two-stage in wall time, and {cpu:.1f}x in CPU time.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workspace", type=Path, required=True)
    parser.add_argument("--model", default=SMALL_MODEL, help="The model with any options, as in MODEL,endpoint=lab.")
    parser.add_argument("--report", action="store_true", help="Print the stored results without calling the model.")
    arguments = parser.parse_args()
    workspace = Workspace(arguments.workspace)
    for task in set(TASKS) - workspace.db.read(list_used_names):
        run_command("pairs", task, "--task", task, "--count", PAIR_COUNT, workspace=workspace.directory)

    benchmarks = {
        (task, protocol): ProtocolBenchmark(workspace, task, arguments.model, protocol)
        for task in TASKS
        for protocol in PAIR_COUNTS_BY_PROTOCOL
    }
    if not arguments.report:
        for benchmark in benchmarks.values():
            benchmark.label_until(TIMED_PAIR_COUNT)
        for benchmark in benchmarks.values():
            benchmark.label_until(PAIR_COUNTS_BY_PROTOCOL[benchmark.protocol])
    print_report({key: benchmark for key, benchmark in benchmarks.items() if benchmark.timings_path.read_text()})


if __name__ == "__main__":
    main()
