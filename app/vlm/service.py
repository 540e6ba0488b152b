"""Registering a VLM teacher, and submitting its labelling jobs and prompt tests. It loads no PyTorch."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from app.jobs.lifecycle import get_status
from app.jobs.process import call_in_worker
from app.labelling.registry import validate_teacher
from app.vlm.files import get_prompts_key, save_prompts
from pbrl.data.labels import TeacherKind
from pbrl.errors import InputError
from pbrl.files import atomic_write
from storage.db.engine import Connection
from storage.repositories.pair_sets import PairSet, generate_unused_name
from storage.repositories.pairs import PairSummary, list_pair_summaries
from storage.repositories.runs import ACTIVE_STATUSES, Run, add_run, list_runs
from storage.repositories.teachers import assign_teacher
from storage.repositories.vlm import VlmAnswer
from storage.workspace import Workspace
from teachers.registry import HUMAN
from teachers.spec import TeacherSpec
from teachers.vlm.options import parse_options
from teachers.vlm.prompts import check_prompts
from teachers.vlm.protocols import PROTOCOL_SPECS

JOB_KIND = "vlm"
PROMPT_TEST_PAIR_COUNT = 5


class VlmPayload(BaseModel):
    spec: str
    prompts: dict[str, str] = {}
    pairs: list[int] | None = None
    """The pair ids of a prompt test, or None for a job that labels the whole pair set."""


def register_teacher(
    connection: Connection, pair_set: PairSet, spec: TeacherSpec, name: str, prompts: Mapping[str, str]
) -> int:
    """Return the teacher's id. Raise `InputError` if `name` has another spec or other prompts on this pair set."""
    if not name.strip() or name == HUMAN:
        raise InputError(f"A VLM teacher's name must not be blank or {HUMAN!r}; got {name!r}.")
    protocol = parse_options(spec.options).protocol
    prompt_names = PROTOCOL_SPECS[protocol].prompt_names if protocol else prompts
    settings = {"spec": spec.name, "prompt": {key: prompts[key] for key in prompt_names}}
    return assign_teacher(connection, pair_set, name, TeacherKind.VLM, settings)


def submit_labelling_job(
    workspace: Workspace, pair_set: PairSet, spec: TeacherSpec, name: str, prompts: Mapping[str, str]
) -> Run:
    """Queue a job that labels `pair_set` as the teacher `name`, and save `prompts`."""
    _validate_job(workspace, spec, prompts)
    jobs = workspace.db.read(list_runs, kind=JOB_KIND, pair_set_id=pair_set.id, teacher=name)
    if any(not is_prompt_test(job) and get_status(workspace, job) in ACTIVE_STATUSES for job in jobs):
        raise InputError(f"{name} is already labelling {pair_set.name}.")
    with workspace.db.write_transaction() as connection:
        register_teacher(connection, pair_set, spec, name, prompts)
        save_prompts(workspace, get_prompts_key(connection, pair_set), prompts)
        return _add_job(connection, pair_set, "vlm-job", name, VlmPayload(spec=spec.name))


def submit_prompt_test(
    workspace: Workspace, pair_set: PairSet, spec: TeacherSpec, prompts: Mapping[str, str], pair_ids: Sequence[int]
) -> Run:
    """Queue a job that tests `prompts` on `pair_ids`, padded with the first pairs of `pair_set`.

    Its answers are stored in its run directory and not as labels, so nothing trains on them.
    """
    pairs = workspace.db.read(list_pair_summaries, pair_set_id=pair_set.id, ids=pair_ids)
    pairs += workspace.db.read(list_pair_summaries, pair_set_id=pair_set.id, limit=PROMPT_TEST_PAIR_COUNT)
    if not (selected_ids := list(dict.fromkeys(pair.id for pair in pairs))[:PROMPT_TEST_PAIR_COUNT]):
        raise InputError(f"{pair_set.name} has no pairs yet.")
    _validate_job(workspace, spec, prompts)
    payload = VlmPayload(spec=spec.name, prompts=dict(prompts), pairs=selected_ids)
    return workspace.db.write(_add_job, pair_set, "trial", spec.name, payload)


def is_prompt_test(job: Run) -> bool:
    return VlmPayload(**job.config).pairs is not None


def write_test_answers(workspace: Workspace, job: Run, answers: Sequence[VlmAnswer]) -> None:
    with atomic_write(_get_test_answers_path(workspace, job)) as temporary_path:
        temporary_path.write_text(json.dumps(answers))


def read_test_answers(workspace: Workspace, job: Run) -> list[VlmAnswer]:
    """Return the answers that the prompt test `job` has received so far."""
    path = _get_test_answers_path(workspace, job)
    rows = json.loads(path.read_text()) if path.exists() else []
    return [VlmAnswer(PairSummary(*pair), *fields) for pair, *fields in rows]


def _get_test_answers_path(workspace: Workspace, job: Run) -> Path:
    return workspace.get_run_directory(job.uid) / "trial.json"


def _validate_job(workspace: Workspace, spec: TeacherSpec, prompts: Mapping[str, str]) -> None:
    check_prompts(prompts)
    call_in_worker(workspace.get_log_path("vlm-validation"), validate_teacher, spec, workspace.directory)


def _add_job(connection: Connection, pair_set: PairSet, name_prefix: str, teacher: str, payload: VlmPayload) -> Run:
    name = generate_unused_name(connection, name_prefix)
    return add_run(connection, name, JOB_KIND, pair_set, teacher, payload, served=True)
