"""VLMs, studies, audits and simulated teachers on pairs of imported episodes."""

import base64
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app.audit.requests import request_relabelling
from app.audit.service import AuditOptions, audit_pair_set
from app.episode_sets import segments
from app.episode_sets.segments import SegmentPool
from app.studies.config import parse_config
from app.studies.service import plan_study
from app.vlm.files import get_prompts_key, save_prompts
from app.web.pages.vlm.cards import render_cards
from app.web.pages.vlm.view import read_answers_view
from pbrl.data.labels import TeacherKind
from pbrl.data.windows import sample_balanced_pairs
from pbrl.errors import InputError
from pbrl.video.encoder import EMBEDDING_DIM
from storage.formats import video
from storage.formats.stored_video import probe_video
from storage.repositories.labels.log import add_labels
from storage.repositories.pair_sets import find_pair_set
from storage.repositories.pairs import add_pairs, list_pair_summaries
from storage.repositories.segments import load_segments
from storage.repositories.teachers import get_or_create_teacher_id
from storage.repositories.vlm import AnswerFilter
from tests.support import episode_datasets as datasets
from tests.support.studies import CONSENT, create_labelling_app, make_study, open_link
from tests.support.vlm_endpoint import TEACHER, make_completion, serve_mock_endpoint

LENGTHS = (12, 7, 9, 10, 8, 11)
GROUP = "secret-policy"
STUDY = {"pair_set": "pairs", "pairs": 4, "people_per_pair": 1, "practice": 0, "repeats": 0}


def generate_pairs(workspace, count, seconds=None):
    """Store and return the pair set `pairs` of the episode set `robot`, without training a model for margins."""
    pool = SegmentPool(workspace, "robot", seconds)
    batch = pool.build_pairs(sample_balanced_pairs(pool.strata, count, np.random.default_rng(0)))
    with workspace.db.write_transaction() as connection:
        add_pairs(connection, pair_set := pool.create_pair_set(connection, "pairs"), batch)
        return list_pair_summaries(connection, pair_set_id=pair_set.id)


def add_human_labels(workspace, pairs, choices):
    teacher_id = workspace.db.write(get_or_create_teacher_id, "human", TeacherKind.HUMAN)
    workspace.db.write(add_labels, teacher_id, np.array([pair.id for pair in pairs]), np.array(choices))


def read_shown_numbers(request):
    urls = [part["image_url"]["url"] for part in request["messages"][0]["content"] if part["type"] == "image_url"]
    frames = [np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))) for url in urls]
    assert {frame.shape for frame in frames} == {(48, 80, 3)}
    return list(map(datasets.read_frame_number, frames))


@pytest.fixture
def import_lerobot(preflab, tmp_path):
    """A function that imports episodes with states, rewards and two instructions as `robot`."""
    source = datasets.write_lerobot(tmp_path / "source", "v3.0", LENGTHS)
    return lambda *options: preflab("import-episodes", source, "--name", "robot", *options)


@pytest.fixture
def import_videos(preflab, tmp_path, monkeypatch):
    """A function that imports episodes with only video as `robot`. A frame's embedding grows with its index."""
    direction = np.random.default_rng(0).normal(size=EMBEDDING_DIM)
    offset = np.random.default_rng(1).normal(size=EMBEDDING_DIM)
    monkeypatch.setattr(
        segments, "embed_episode_frames", lambda _, __, indices: offset + np.outer(indices, direction) / 20
    )

    def import_episodes(lengths=LENGTHS):
        source = datasets.write_video_directory(tmp_path / "source", lengths, [GROUP] * len(lengths))
        preflab("import-episodes", source, "--name", "robot")

    return import_episodes


@pytest.fixture
def endpoint(workspace):
    with serve_mock_endpoint(workspace.directory) as server:
        server.respond = lambda _: make_completion("Yes", "length", {"Yes": 0.9, "No": 0.1})
        yield server


def test_vlm_gets_each_pairs_goal_and_selected_frames(preflab, workspace, import_lerobot, endpoint):
    import_lerobot()
    generate_pairs(workspace, 6)
    assert preflab("label", "pairs", "--teacher", f"{TEACHER},protocol=each,frames=2")["new_labels"] == 6
    shown = {(*read_shown_numbers(request), re.search(r"Task \d", str(request))[0]) for request in endpoint.requests}
    assert shown == {
        (1000 * episode, 1000 * episode + length - 1, datasets.get_instruction(episode))
        for episode, length in enumerate(LENGTHS)
    }
    answers = read_answers_view(workspace, None, None, AnswerFilter.ALL, 0).answers
    goals = [answer.details["goal"] for answer in answers]
    assert goals == [answer.pair.goal for answer in answers] and set(goals) == {"Task 0", "Task 1"}
    assert re.findall(r"Goal: (Task \d)", render_cards(workspace, answers)) == goals


def test_study_uses_the_saved_prompts_of_its_episode_set(preflab, workspace, import_lerobot, endpoint):
    import_lerobot()
    generate_pairs(workspace, 6)
    key = workspace.db.read(get_prompts_key, workspace.db.read(find_pair_set, "pairs"))
    assert key == "imported/robot"
    save_prompts(workspace, key, {"each": "Is it smooth? $goal"})
    make_study(workspace, **STUDY, gold=0)
    preflab("label", "pilot", "--teacher", f"{TEACHER},protocol=each", "--limit", 1)
    assert "Is it smooth? Task" in str(endpoint.requests[0])


def test_text_protocol_is_refused(preflab, workspace, import_lerobot, endpoint):
    import_lerobot()
    generate_pairs(workspace, 2)
    assert "named coordinates" in preflab.expect_error("label", "pairs", "--teacher", f"{TEACHER},protocol=text")
    assert not endpoint.requests


def test_study_scores_gold_against_the_answers_marked_at_creation(preflab, workspace, import_videos, tmp_path):
    import_videos()
    pairs = generate_pairs(workspace, 8)
    add_human_labels(workspace, pairs[:5], ["first", "second", "second", "skip", "first"])
    add_human_labels(workspace, pairs[4:5], ["tie"])
    with pytest.raises(InputError, match=r"gold = 4 needs 4 pairs.*found 3"):
        make_study(workspace, **STUDY, gold_teacher="human")
    study = make_study(workspace, **STUDY, gold_teacher="human", gold=3)
    expected_answers = {"pairs:1": "first", "pairs:2": "second", "pairs:3": "second"}
    add_human_labels(workspace, pairs[:3], ["second", "first", "first"])
    preflab("resume", "pilot")

    participant = open_link(create_labelling_app(workspace), study).start_session()
    assert not re.search(f"{GROUP}|episode_", json.dumps(participant.get_queue()))
    participant.answer_all()
    preflab("study", "export", "pilot", "--out", tmp_path / "labels.csv")
    table = pd.read_csv(tmp_path / "labels.csv")
    gold = table[table["role"] == "gold"]
    assert dict(zip(gold["pair"], gold["gold_answer"], strict=True)) == expected_answers
    assert table["pair"].is_unique and table["return_first"].isna().all()
    [person] = preflab("study", "status", "pilot")["people"]
    expected_count = (gold["choice"] == gold["gold_answer"]).sum()
    assert (person["gold"], person["gold_right"], person["error_rate"]) == (3, expected_count, None)

    result = preflab("study", "compare", "pilot", "--out", tmp_path / "report.html")
    assert (result["teachers"]["people"]["error_rate"], result["reward_models"]) == (None, None)
    assert re.search(r"4 pairs of\s+pairs,", (tmp_path / "report.html").read_text("utf-8"))


def test_plan_allows_for_clip_durations(workspace, import_videos):
    import_videos((100, 20))
    generate_pairs(workspace, 1)
    config = {**STUDY, "name": "pilot", "consent": CONSENT, "pairs": 1}
    estimated, explicit = (plan_study(workspace, parse_config(config | more)) for more in ({}, {"seconds_per_pair": 7}))
    assert 60 * (estimated.minutes - explicit.minutes) == pytest.approx(10 + 4 - 7)


def test_audit_derives_margins_from_video_alone(preflab, workspace, import_videos, tmp_path):
    import_videos((40, 36, 44))
    pairs = generate_pairs(workspace, 120, seconds=0.4)
    loaded = workspace.db.read(load_segments, [id_ for pair in pairs for id_ in pair.segment_ids])
    gaps = np.array([loaded[pair.segment_ids[0]].start - loaded[pair.segment_ids[1]].start for pair in pairs])
    gaps[flipped_index := np.abs(gaps).argmax()] *= -1
    add_human_labels(workspace, pairs, np.select([gaps > 0, gaps < 0], ["first", "second"], "tie"))

    audited = audit_pair_set(workspace, "pairs", AuditOptions())
    assert audited.table["margin"].corr(pd.Series(np.abs(gaps))) > 0.7
    [suspect] = audited.rank_suspects(1).itertuples()
    assert suspect.pair == pairs[flipped_index].key
    assert request_relabelling(workspace, "pairs", {suspect.pair: [suspect.label_id]}) == 1
    preflab("audit", "pairs", "--report", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("data:video/mp4") == 24
    for suffix in ("csv", "npz"):
        preflab("export", "pairs", "--out", tmp_path / f"labels.{suffix}")
    assert preflab("audit", tmp_path / "labels.csv")["labels"] == 120
    with np.load(tmp_path / "labels.npz") as arrays:
        assert arrays["action_1"].shape == (120, segments.EMBEDDED_STEPS, 0)


def test_preview_is_small_and_keeps_duration_and_aspect_ratio(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(20, 120, 480, 3), dtype=np.uint8)
    path = datasets.write_video(tmp_path / "clip.mp4", list(frames), fps=1)
    preview_path = video.ensure_preview_clip(path)
    assert preview_path.stat().st_size <= video.MAX_PREVIEW_BYTES < path.stat().st_size
    assert probe_video(preview_path) == probe_video(path)._replace(width=320, height=80)


def test_simulated_teacher_uses_imported_rewards(preflab, workspace, import_lerobot):
    import_lerobot("--goal", "Be smooth.")
    generate_pairs(workspace, 6)
    assert "cannot follow the goal" in preflab.expect_error("label", "pairs", "--teacher", "oracle")
    result = preflab("label", "pairs", "--teacher", "oracle", "--reward-matches-goal")
    assert (result["labels"], result["error_rate"]) == (6, 0)


@pytest.mark.parametrize("options", [["oracle"], ["human", "--reward-matches-goal"]], ids=" ".join)
def test_set_without_rewards_gets_no_reference(preflab, workspace, import_videos, options):
    import_videos((5, 6))
    generate_pairs(workspace, 1)
    assert "imported without rewards" in preflab.expect_error("label", "pairs", "--teacher", *options)
    assert not workspace.db.read(find_pair_set, "pairs").reward_is_reference
