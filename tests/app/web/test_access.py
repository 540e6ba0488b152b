import re
import stat

import pytest
from starlette.testclient import TestClient

from app.web.auth.middleware import get_label_key
from app.web.server import build_app
from storage.repositories.labels.table import read_label_table
from storage.repositories.queue import questions

CLIP = b"\0\0\0\x08moov\0\0\0\x08mdat"  # The smallest file that passes `is_clip_complete`.


@pytest.fixture
def app(preflab, cartpole_workspace):
    preflab("label", "poles", "--teacher", "human")
    with cartpole_workspace.db.read_transaction() as connection:
        for question in questions.list_next_questions(connection, 1, 2):
            for digest in question.digests:
                (cartpole_workspace.ensure_directory("clips") / f"{digest}.mp4").write_bytes(CLIP)
    return build_app(cartpole_workspace)


@pytest.fixture
def labeller(app, cartpole_workspace):
    client = TestClient(app)
    assert client.get(f"/label/?key={get_label_key(cartpole_workspace)}").status_code == 200
    return client


def test_requests_without_key_return_401(app):
    client = TestClient(app)
    for path in ("/", "/admin/", "/admin/config", "/label/", "/api/questions", "/admin/?key=wrong", "/label/?key=é"):
        assert client.get(path).status_code == 401
    assert client.post("/admin/gradio_api/queue/join", json={}).status_code == 401


def test_admin_link_redirects_to_url_without_key(app, cartpole_workspace):
    response = TestClient(app).get(f"/admin/runs?key={cartpole_workspace.secret}")
    assert (response.status_code, response.url.path, response.url.query) == (200, "/admin/runs", b"")
    assert stat.S_IMODE((cartpole_workspace.directory / "secret").stat().st_mode) == 0o600


def test_label_key_opens_only_label_page(labeller, cartpole_workspace):
    for path in (
        "/admin/",
        "/admin/config",
        "/policies/1/0.mp4",
        f"/label/gradio_api/file={cartpole_workspace.db.path}",
        "/ui/%2e%2e/access.py",
    ):
        assert labeller.get(path).status_code == 403
    for path in ("/label/gradio_api/upload", "/label/gradio_api/queue/join", "/admin/gradio_api/queue/join"):
        assert labeller.post(path, json={}).status_code == 403
    assert cartpole_workspace.secret not in labeller.get("/label/").text


def test_queued_pair_has_only_goal_and_clips(labeller):
    first, _ = labeller.get("/api/questions").json()["pairs"]
    assert set(first) == {"id", "goal", "left", "right"}
    assert re.fullmatch(r"clips/[0-9a-f]{32}\.mp4", first["left"])
    assert labeller.get(first["left"]).content == CLIP


def test_truncated_clip_is_not_listed(labeller, cartpole_workspace):
    with cartpole_workspace.db.read_transaction() as connection:
        truncated, complete = questions.list_next_questions(connection, 1, 2)
    cartpole_workspace.get_clip_path(min(set(truncated.digests) - set(complete.digests))).write_bytes(CLIP[:-1])
    assert [pair["id"] for pair in labeller.get("/api/questions").json()["pairs"]] == [complete.id]


def test_only_one_valid_answer_is_stored(labeller, cartpole_workspace):
    queue = labeller.get("/api/questions").json()
    answer = {"scope": queue["scope"], "question": queue["pairs"][0]["id"], "said": "left", "response_ms": 900}

    def post_answer(headers=None, **overrides):
        return labeller.post("/api/answer", json=answer | overrides, headers=headers)

    for invalid in ({"said": "first"}, {"question": 2**70}, {"response_ms": -1}):
        assert post_answer(**invalid).status_code == 422
    assert post_answer(scope="another workspace").status_code == 409
    assert post_answer(padding="x" * 5000).status_code == 413
    assert post_answer(headers={"sec-fetch-site": "same-site"}).status_code == 403
    assert [post_answer(said=choice).json()["saved"] for choice in ("left", "left", "right")] == [True, True, False]
    with cartpole_workspace.db.read_transaction() as connection:
        assert len(read_label_table(connection)) == 1
