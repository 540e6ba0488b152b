import os
import signal
import threading

import pytest
from pydantic import BaseModel

from app.jobs.lifecycle import execute_job, requeue_job
from app.jobs.process import WORKER_STOP, CrashCounter, Worker, WorkerCrashError
from app.jobs.registry import JOB_TYPES, Job
from app.results.runs import RunResult
from pbrl.errors import InputError, WorkerError
from storage.repositories.pair_sets import create_pair_set
from storage.repositories.runs import add_run

MODULE = "tests.app.jobs.test_workers"


def yield_until_stopped():
    print("Output of the target must not corrupt the response pipe.")
    yield "started"
    WORKER_STOP.wait()
    yield "stopped"


def test_worker_streams_results_and_stops_on_request(tmp_path):
    with Worker(f"{MODULE}:yield_until_stopped", tmp_path / "log.txt") as worker:
        results = worker.stream()
        assert next(results) == "started"
        worker.request_stop()
        assert list(results) == ["stopped"]
    assert "must not corrupt" in (tmp_path / "log.txt").read_text()


def test_worker_survives_errors_and_reports_a_crash(tmp_path):
    with Worker("operator:call", tmp_path / "log.txt") as worker:
        with pytest.raises(InputError, match="bad value"):
            worker.submit(exec, "from pbrl.errors import *; raise InputError('bad value')").result()
        with pytest.raises(WorkerError, match="ZeroDivisionError"):
            worker.submit(divmod, 1, 0).result()
        os.kill(worker.submit(os.getpid).result(), signal.SIGKILL)
        with pytest.raises(WorkerCrashError, match="code -9"):
            worker.submit(divmod, 1, 1).result()


def test_crash_counter_resets_on_progress():
    counter = CrashCounter(limit=2)
    for step in (0, 5, 9):
        counter.record_crash(WorkerCrashError("killed"), step)
    with pytest.raises(WorkerError, match=r"2 times in a row\. killed"):
        counter.record_crash(WorkerCrashError("killed"), 9)


class CountPayload(BaseModel):
    limit: int


class CountJob(Job[CountPayload]):
    payload_type = CountPayload

    def execute(self, context):
        return all(context.should_continue(step) for step in range(self.run.step + 1, self.payload.limit + 1))

    def summarize(self):
        return RunResult.from_run(self.run), "Counted."


def test_registered_job_stops_and_resumes(workspace, monkeypatch):
    monkeypatch.setitem(JOB_TYPES, "count", f"{MODULE}:CountJob")
    pair_set = workspace.db.write(create_pair_set, "count", None, None)
    run = workspace.db.write(add_run, "count", "count", pair_set, "", CountPayload(limit=3), served=False)
    (stop := threading.Event()).set()
    stopped = execute_job(workspace, run, stop)
    finished = execute_job(workspace, requeue_job(workspace, "count", served=False), threading.Event())
    assert [(run.status, run.step) for run in (stopped, finished)] == [("stopped", 1), ("finished", 3)]
