"""Authorization of every route, including Gradio's, for an anonymous client and each kind of labeller."""

import re

import pytest
from starlette.routing import Mount
from starlette.testclient import TestClient

from app.studies.participants import add_participants
from app.web.auth import rate_limit
from app.web.auth.middleware import get_label_key
from app.web.server import build_app
from tests.support.studies import ScriptedParticipant, make_study, write_placeholder_clips

# Duplicated from the middleware on purpose, so that exposing a route takes two changes.
PAGE_PATHS = re.compile(r"/|/favicon\.ico|/ui/x|/label/(|config|theme\.css|gradio_api/info|(assets|static|svelte)/x)")
API_PATHS = {"/api/questions", "/api/begin", "/api/answer", "/api/undo", "/api/flag"}


def iterate_routes(app, prefix=""):
    for route in app.routes:
        if included := getattr(route, "original_router", None):
            yield from iterate_routes(included, prefix + route.include_context.prefix)
        elif isinstance(route, Mount):
            yield from (
                iterate_routes(route, prefix + route.path) if route.routes else [("GET", f"{prefix}{route.path}/x")]
            )
        else:
            path = prefix + re.sub(r"{.*?}", "x", route.path)
            yield from ((method, path) for method in getattr(route, "methods", None) or ["GET"])


@pytest.fixture
def app(preflab, cartpole_workspace):
    write_placeholder_clips(cartpole_workspace)
    preflab("label", "poles", "--teacher", "human")
    return build_app(cartpole_workspace)


def test_no_route_leaks_to_unauthorized_clients(app, cartpole_workspace, monkeypatch):
    monkeypatch.setattr(rate_limit, "MAX_BURST_REQUESTS", 10_000)
    study = make_study(cartpole_workspace, completion_code="C0DE-AT-THE-END")
    other, invited = add_participants(cartpole_workspace, study, ["other@lab.example", None])
    ScriptedParticipant(TestClient(app), cartpole_workspace, other.token).start_session().submit_answer()
    participant, unconsented = (
        ScriptedParticipant(TestClient(app), cartpole_workspace, owner.token) for owner in (invited, study)
    )
    anonymous, labeller = TestClient(app), TestClient(app)
    labeller.get(f"/label/?key={get_label_key(cartpole_workspace)}")
    participant.start_session()

    routes = {*iterate_routes(app), ("GET", "/")}
    assert {("POST", "/admin/gradio_api/upload"), ("GET", "/studies/x/labels.csv"), ("POST", "/api/answer")} <= routes
    secrets = [
        cartpole_workspace.secret,
        str(cartpole_workspace.directory),
        other.name,
        other.outside_id,
        other.token,
        "C0DE-AT-THE-END",
        "return_",
    ]
    labellers = [
        (labeller, ""),
        (participant.client, ""),
        *((script.client, script.query) for script in (participant, unconsented)),
    ]
    with anonymous, labeller, participant.client, unconsented.client:
        for method, path in sorted(routes):
            assert anonymous.request(method, path + participant.query).status_code == 401
            for client, query in labellers:
                response = client.request(method, path + query, follow_redirects=False)
                if response.status_code != 403:
                    assert path in API_PATHS or (method in ("GET", "HEAD") and PAGE_PATHS.fullmatch(path))
                    assert not [text for text in secrets if text in response.text]


def test_participants_have_separate_pairs_and_rate_limits(app, cartpole_workspace, monkeypatch):
    study = make_study(cartpole_workspace, people_per_pair=1, practice=0, gold=0)
    first, second = (
        ScriptedParticipant(TestClient(app), cartpole_workspace, study.token).start_session() for _ in range(2)
    )
    first_queue, second_queue = first.get_queue(), second.get_queue()
    clips = [
        {pair[side] for pair in queue["pairs"] for side in ("left", "right")} for queue in (first_queue, second_queue)
    ]
    assert {first.get(clip).status_code for clip in clips[0]} == {200}
    assert {first.get(clip).status_code for clip in clips[1] - clips[0]} == {404}
    assert not first.submit_answer(first_queue | {"pairs": second_queue["pairs"]})
    assert first.post("undo", scope=second_queue["scope"], question=1).status_code == 409
    assert first.client.get("/api/questions").status_code == 403
    assert TestClient(app).get(f"/label/?key={study.token}").status_code == 401  # The unsigned token in the database.

    monkeypatch.setattr(rate_limit, "MAX_BURST_REQUESTS", 3)
    monkeypatch.setattr(rate_limit, "MAX_REQUESTS_PER_SECOND", 0)
    assert [first.get("api/questions").status_code for _ in range(4)] == [200, 200, 200, 429]
    assert second.submit_answer()
