"""`label` and `train` with VLM teachers: a small local model, and a mock endpoint with injected errors."""

import json
import shutil
import subprocess
from itertools import count

import pytest

from app.rendering.service import ensure_clip
from app.vlm.evaluator import select_steps
from app.vlm.files import save_prompts
from storage.db import schema
from storage.workspace import Workspace
from teachers.vlm.options import SMALL_MODEL
from tests.support import harness
from tests.support.vlm_endpoint import TEACHER, make_completion, respond_correctly, serve_mock_endpoint
from tests.support.vlm_pairs import TRUE_CHOICES, add_leaning_pairs, read_choices, read_rows

API_KEY = "sk-only-for-the-mock"
SHORT_RUN_OPTIONS = ["--task", "cartpole", "--steps", 700, "--labels", 2, "--name", "live"]
SHORT_RUN_OPTIONS += ["--set", "random_steps=200", "--set", "exploration_steps=100", "--set", "final_episodes=1"]


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("clips"))
    add_leaning_pairs(workspace)
    for segment in read_rows(workspace, schema.segments):
        ensure_clip(workspace, "cartpole", segment.id, segment.digest)
    workspace.close()
    return workspace.directory / "clips"


@pytest.fixture
def endpoint(workspace, clip_directory):
    add_leaning_pairs(workspace)
    shutil.copytree(clip_directory, workspace.directory / "clips")
    with serve_mock_endpoint(workspace.directory) as server:
        yield server


def get_counts(result):
    return [result[key] for key in ("labels", "failures", "model_calls")]


def test_local_model_labels_each_pair_once(preflab, workspace):
    add_leaning_pairs(workspace, angles=[(0.0, 0.5), (0.5, 0.0)])
    command = ("label", "lean", "--teacher", f"vlm:{SMALL_MODEL}")
    assert get_counts(preflab(*command)) == [2, 0, 2]
    assert get_counts(preflab(*command)) == [2, 0, 0]

    label, mirrored = read_rows(workspace, schema.labels)
    assert {label.choice, mirrored.choice} == {"first", "second"}
    assert (label.details["model"], label.details["protocol"], label.first_shown_on) == (SMALL_MODEL, "each", None)
    assert len(label.details["revision"]) == 40 and label.response_ms > 0
    assert label.details["frames"] == {"first": [49], "second": [49]}
    assert "$goal" in label.details["prompts"]["each"] and 0.5 < label.details["confidence"] < 1
    assert {answer["reply"].strip() for answer in label.details["answers"]} <= {"Yes", "No"}


def test_local_model_labels_training_run(preflab, workspace):
    result = preflab(
        "train", "--teacher", f"vlm:{SMALL_MODEL}", *SHORT_RUN_OPTIONS, "--set", "feedback.segment_steps=10"
    )
    assert (result["status"], result["labels"]) == ("finished", 2)
    assert {"first", "second"} & set(read_choices(workspace))


@pytest.mark.parametrize(
    ("options", "call_count"),
    [("", 16), (",protocol=pair", 8), (",protocol=each", 8), (",protocol=text", 16), (",orders=one", 8)],
)
def test_every_protocol_gives_true_choices(preflab, workspace, endpoint, options, call_count):
    assert get_counts(preflab("label", "lean", "--teacher", TEACHER + options)) == [4, 0, call_count]
    assert (read_choices(workspace), len(endpoint.requests)) == (TRUE_CHOICES, call_count)
    for label in read_rows(workspace, schema.labels):
        side = {"first": "left", "second": "right"}.get(label.details["answers"][0].get("shown_first"))
        assert label.first_shown_on == (side if "one" in options else None)


def test_frames_are_evenly_spaced(preflab, workspace, endpoint):
    preflab("label", "lean", "--teacher", f"{TEACHER},frames=3", "--limit", 1)
    (label,) = read_rows(workspace, schema.labels)
    assert label.details["frames"]["second"] == [0, 24, 49]
    assert json.dumps(endpoint.requests[0]).count("data:image/png") == 6
    assert (select_steps(50, 1), select_steps(2, 8)) == ([49], [0, 1])


BAD_RESPONSES = {
    "429": lambda _: (429, '{"error": {"message": "Slow down"}}'),
    "500": lambda _: (500, "Internal error"),
    "No reply came": None,
    "empty": lambda _: make_completion(None),
    "cut off": lambda _: make_completion("First", "length"),
    "did not end properly": lambda _: make_completion("First", "content_filter"),
    "not a whole": lambda _: (200, make_completion("First")[1][:60]),
    "not one of": lambda _: make_completion("Both have their merits."),
}


@pytest.mark.parametrize("reason", BAD_RESPONSES)
def test_bad_response_is_failure_and_is_retried_later(preflab, workspace, endpoint, reason):
    def fail_decision_stage(request):
        is_decision_stage = isinstance(request["messages"][0]["content"], str)
        return (
            (BAD_RESPONSES[reason] or endpoint.block_until_shutdown)(request)
            if is_decision_stage
            else respond_correctly(request)
        )

    command = ("label", "lean", "--teacher", f"{TEACHER},orders=one", "--limit", 1)
    endpoint.respond = fail_decision_stage
    endpoint.register(timeout_seconds=60 if BAD_RESPONSES[reason] else 2)
    assert get_counts(preflab(*command)) == [0, 1, 2]
    (failure,) = read_rows(workspace, schema.failures)
    assert reason in failure.reason

    endpoint.respond = respond_correctly
    assert get_counts(preflab(*command[:-2]))[:2] == [4, 0]
    assert read_choices(workspace) == TRUE_CHOICES


@pytest.mark.parametrize("status", [429, 500])
def test_transient_http_error_is_retried(preflab, endpoint, status):
    request_indices = count()
    endpoint.respond = lambda request: (status, "{}") if next(request_indices) < 2 else respond_correctly(request)
    endpoint.register(retries=2)
    assert get_counts(preflab("label", "lean", "--teacher", f"{TEACHER},protocol=text")) == [4, 0, 18]


def test_killed_process_keeps_cached_replies(preflab, workspace, endpoint):
    request_indices, command = count(), ["label", "lean", "--teacher", f"{TEACHER},protocol=text"]
    endpoint.respond = lambda request: (
        respond_correctly if next(request_indices) < 13 else endpoint.block_until_shutdown
    )(request)
    endpoint.register(concurrency=1)
    with subprocess.Popen([*harness.LAUNCH_COMMAND, *command, "--workspace", workspace.directory]) as process:
        harness.wait_until(lambda: len(endpoint.requests) == 14)
        assert "already labelling" in preflab.expect_error(*command)
        process.kill()
    assert read_choices(workspace) == TRUE_CHOICES[:2]

    endpoint.respond = respond_correctly
    assert get_counts(preflab(*command)) == [4, 0, 3]
    assert read_choices(workspace) == TRUE_CHOICES


def test_max_calls_counts_retries_and_labelling_resumes(preflab, workspace, endpoint):
    request_indices, command = count(), ["label", "lean", "--teacher", f"{TEACHER},protocol=text"]
    endpoint.respond = lambda request: (500, "") if next(request_indices) == 0 else respond_correctly(request)
    endpoint.register(max_calls=10, retries=1)
    code, output = preflab._run(command)
    assert (code, get_counts(json.loads(output.out)), len(endpoint.requests)) == (1, [2, 0, 10], 10)
    assert "max_calls" in output.err
    assert get_counts(preflab(*command)) == [4, 0, 7]


def test_max_tokens_falls_back_to_max_completion_tokens(preflab, endpoint):
    rejection = 400, '{"error": {"message": "Unsupported parameter", "param": "max_tokens"}}'
    endpoint.respond = lambda request: rejection if "max_tokens" in request else respond_correctly(request)
    assert get_counts(preflab("label", "lean", "--teacher", f"{TEACHER},protocol=text"))[:2] == [4, 0]
    assert endpoint.requests[-1]["max_completion_tokens"] == 400


@pytest.mark.parametrize("has_key_variable", [True, False])
def test_only_configured_key_is_sent_and_never_stored(preflab, workspace, endpoint, monkeypatch, has_key_variable):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "unrelated")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: unrelated\nX-Key: unrelated")
    monkeypatch.setenv("MOCK_KEY", API_KEY)
    endpoint.register(**({"key_variable": "MOCK_KEY"} if has_key_variable else {}))
    endpoint.respond = lambda _: (500, f"You sent {endpoint.headers[0]}")
    assert preflab("label", "lean", "--teacher", f"{TEACHER},protocol=text")["failures"] == 4
    assert {headers.get("authorization") for headers in endpoint.headers} == {
        f"Bearer {API_KEY}" if has_key_variable else None
    }
    assert "unrelated" not in str(endpoint.headers)
    assert ("[key]" in read_rows(workspace, schema.failures)[0].reason) == has_key_variable
    assert not any(API_KEY.encode() in path.read_bytes() for path in workspace.directory.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("teacher", "settings", "expected_text"),
    [
        ("vlm:/no/such/model", {}, "Give its name on the Hugging Face Hub"),
        ("vlm:m,endpoint=other", {}, "found ['mock']"),
        (TEACHER, {"key_variable": "UNSET_MOCK_KEY"}, "Put it in the environment variable UNSET_MOCK_KEY"),
        (TEACHER, {"key_variable": API_KEY}, "a variable's name"),
        (TEACHER, {"key": API_KEY}, "Unknown endpoint setting"),
        (TEACHER, {"url": f"http://me:{API_KEY}@127.0.0.1/v1"}, "no password"),
    ],
)
def test_invalid_configuration_stores_nothing(preflab, workspace, endpoint, teacher, settings, expected_text):
    endpoint.register(**settings)
    message = preflab.expect_error("label", "lean", "--teacher", teacher)
    assert expected_text in message and API_KEY not in message
    assert not read_rows(workspace, schema.teachers) and not read_rows(workspace, schema.questions)


@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [
        ((401, "Wrong key"), "key_variable"),
        ((404, "No such model"), "Check the model's name"),
        ((307, ""), "Check the model's name, and the url"),
        (make_completion("Yes"), "protocol=two-stage"),
    ],
)
def test_permanent_error_stops_labelling(preflab, workspace, endpoint, reply, expected_text):
    endpoint.respond = lambda _: reply
    endpoint.register(concurrency=1)
    assert expected_text in preflab.expect_error("label", "lean", "--teacher", f"{TEACHER},protocol=each", "--limit", 1)
    assert (len(endpoint.requests), read_choices(workspace), len(read_rows(workspace, schema.questions))) == (1, [], 4)


def test_changed_prompt_requires_new_teacher_name(preflab, workspace, endpoint):
    command = ("label", "lean", "--teacher", f"{TEACHER},protocol=text")
    preflab(*command)
    save_prompts(workspace, "cartpole", {"describe": 'Watch the "pole".\n$goal'})
    assert "another prompt" in preflab.expect_error(*command)
    assert get_counts(preflab(*command, "--as", "edited")) == [4, 0, 16]
    assert 'Watch the "pole".\nKeep the brown pole' in endpoint.requests[16]["messages"][0]["content"]


def test_run_reports_teacher_failure_and_resumes(preflab, workspace, endpoint):
    endpoint.respond = lambda _: (500, "GPU out of memory")
    extra_options = ["--labels", 20, "--set", "feedback.open_pairs=20"]
    message = preflab.expect_error("train", "--teacher", f"{TEACHER},protocol=text", *SHORT_RUN_OPTIONS, *extra_options)
    assert "consecutive pairs failed" in message and "GPU out of memory" in message
    assert ([run.status for run in read_rows(workspace, schema.runs)], read_choices(workspace)) == (["failed"], [])

    def respond_from_first_step(request):
        """Under a random policy every pole has fallen by the last step, which would give only skips."""
        content = request["messages"][0]["content"].replace("\n49 |", "\n- |").replace("\n0 |", "\n49 |")
        return respond_correctly(request | {"messages": [{"content": content}]})

    endpoint.respond = respond_from_first_step
    assert preflab("resume", "live")["labels"] > 0


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_endpoint_bypasses_proxy(preflab, endpoint, tmp_path, monkeypatch, host):
    endpoint.register(url=endpoint.url.replace("127.0.0.1", host))
    with serve_mock_endpoint(tmp_path / "proxy") as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        assert preflab("label", "lean", "--teacher", TEACHER, "--limit", 1)["labels"] == 1
    assert endpoint.requests
    assert not proxy.requests
