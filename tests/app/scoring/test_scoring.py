"""Fitting to pairs of imported episodes, and scoring them by command and by job."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

from app.episode_sets.embeddings import embed_episode_frames
from app.episode_sets.segments import SegmentPool
from app.jobs.lifecycle import execute_job, requeue_job
from app.reward_models.embeddings import SegmentEmbedder
from app.scoring import service
from pbrl.errors import InputError
from pbrl.learners import LEARNERS
from pbrl.reward.model_file import load_reward_model
from pbrl.video.encoder import select_frame_indices
from storage.repositories.episodes import find_episode_set, list_episodes
from storage.repositories.pair_sets import find_pair_set
from storage.repositories.pairs import add_pairs, load_pairs
from storage.workspace import Workspace
from tests.support.episode_datasets import make_episode_frames, write_lerobot, write_video_directory
from tests.support.fake_encoder import encoder  # noqa: F401

pytestmark = pytest.mark.usefixtures("encoder")

LENGTHS = (12, 7, 9, 11)
FAST_SETTINGS = ["--set", "reward.hidden=[8]", "--set", "reward.max_updates=40", "--set", "reward.offline_fits=1"]


def add_labelled_windows(preflab):
    """Store all pairs of the windows of `robot`, without the margins that `pairs` would train a model for."""
    with Workspace(preflab.directory) as workspace:
        pool = SegmentPool(workspace, "robot", seconds=0.3)
        pairs = pool.build_pairs(np.transpose(np.triu_indices(len(pool.windows), 1)))
        with workspace.db.write_transaction() as connection:
            add_pairs(connection, pool.create_pair_set(connection, "windows"), pairs)
    preflab("label", "windows", "--teacher", "oracle")


@pytest.fixture
def robot(preflab, workspace, tmp_path):
    """The LeRobot set `robot`, whose reward grows with time, and the oracle-labelled pairs of its `windows`."""
    preflab("import-episodes", write_lerobot(tmp_path / "owner/robot", lengths=LENGTHS), "--name", "robot")
    add_labelled_windows(preflab)
    return workspace.db.read(list_episodes, workspace.db.read(find_episode_set, "robot").id)


@pytest.fixture
def clips(preflab, tmp_path):
    """Two videos without states, as the episode set and the labelled pair set that a label table imports."""
    directory = write_video_directory(tmp_path / "videos", lengths=(12, 7))
    (directory / "labels.csv").write_text(
        "pair,teacher,video_a,video_b,choice\n0,ada,episode_0.mp4,episode_1.mp4,first\n"
    )
    preflab("import", directory / "labels.csv", "--name", "clip-labels")
    (directory / "labels.csv").unlink()
    preflab("import-episodes", directory, "--name", "clips")


@pytest.fixture
def fit_model(preflab, tmp_path):
    def fit(pair_set, *options):
        preflab("fit", pair_set, "--out", tmp_path / "model.pt", *FAST_SETTINGS, *options)
        return tmp_path / "model.pt"

    return fit


def test_segment_embeddings_show_their_own_window(workspace, robot, encoder):  # noqa: F811
    pair_set = workspace.db.read(find_pair_set, "windows")
    embedder, segment = SegmentEmbedder(), load_pairs(workspace.db, pair_set_id=pair_set.id).segments()[1][-1]
    embedder.add_pair_set(workspace, pair_set)
    all_frames = encoder.embed(make_episode_frames(3, LENGTHS[3])).astype(np.float32)
    distances = np.linalg.norm(embedder.embed_segments([segment])[0][:, None] - all_frames, axis=-1)
    assert distances.argmin(axis=1).tolist() == [8 + index for index in select_frame_indices(3)]


def test_state_scores_are_written_for_every_frame(preflab, workspace, tmp_path, robot, fit_model):
    assert service.read_episode_scores(workspace, "robot") is None
    result = preflab("score", "robot", "--model", fit_model("windows"), "--out", tmp_path / "scores.csv")
    assert (result["input"], result["episodes"], result["frames"]) == ("state", 4, sum(LENGTHS))
    table, episodes = pd.read_csv(tmp_path / "scores.csv"), service.read_episode_scores(workspace, "robot")
    assert list(episodes) == ["key", "episode", "group", "frames", "score"]
    assert [row["score"] for row in result["scores"]] == episodes["score"].tolist()
    for index, rows in table.groupby("episode_index"):
        scores = service.read_frame_scores(workspace, "robot", robot[index].key)
        assert rows["frame_index"].tolist() == list(range(LENGTHS[index]))
        assert rows["score"].tolist() == pytest.approx(scores)
        assert episodes["score"][index] == pytest.approx(scores.mean())
        assert scores[-1] > scores[0]


def test_lerobot_score_file_has_source_indices(preflab, tmp_path, robot, fit_model):
    path = tmp_path / "scores.parquet"
    preflab("score", "robot", "--model", fit_model("windows"), "--out", path, "--repo-id", "lab/arm")
    assert pd.read_parquet(path)["index"].tolist() == list(range(sum(LENGTHS)))
    assert json.loads(parquet.read_schema(path).metadata[b"lerobot.scores.dataset"])["repo_id"] == "lab/arm"


def test_keep_list_has_the_best_episodes(preflab, workspace, tmp_path, robot, fit_model):
    result = preflab(
        "score", "robot", "--model", fit_model("windows"), "--keep", 0.5, "--keep-out", tmp_path / "k.json"
    )
    best_indices = np.argsort([-row["score"] for row in result["scores"]]).tolist()
    assert (result["kept"], json.loads((tmp_path / "k.json").read_text())) == (2, sorted(best_indices[:2]))
    assert service.export_keep_list(workspace, "robot", 0.01, tmp_path / "k.csv") == 1
    assert pd.read_csv(tmp_path / "k.csv")["episode_index"].tolist() == best_indices[:1]


def test_video_scores_are_interpolated_unless_every_frame(preflab, workspace, robot, fit_model):
    path = fit_model("windows", "--input", "video")
    exact = load_reward_model(path).predict(embed_episode_frames(workspace, robot[2], range(9)))
    preflab("score", "robot", "--model", path)
    scores = service.read_frame_scores(workspace, "robot", robot[2].key)
    assert scores[::2] == pytest.approx(exact[::2], abs=1e-5)  # The video has 10 frames per second.
    assert scores[1::2] == pytest.approx((exact[:-1:2] + exact[2::2]) / 2, abs=1e-5)
    assert scores != pytest.approx(exact, abs=1e-5)
    preflab("score", "robot", "--model", path, "--every-frame")
    assert service.read_frame_scores(workspace, "robot", robot[2].key) == pytest.approx(exact, abs=1e-5)


def test_every_learner_fits_one_label_of_episodes_without_states(clips, fit_model):
    for learner in LEARNERS:
        path = fit_model("clip-labels", "--learner", learner, "--set", "reward.max_updates=2")
        assert load_reward_model(path).input_kind == "video"


@pytest.mark.parametrize(("absent_feature", "input_dim"), [("action", 3), ("observation.state", 2)])
def test_states_or_actions_alone_are_an_input(preflab, tmp_path, fit_model, absent_feature, input_dim):
    directory = write_lerobot(tmp_path / "robot", lengths=(5, 4, 5), cameras=())
    for path in directory.glob("data/*/*.parquet"):
        parquet.write_table(parquet.read_table(path).drop_columns(absent_feature), path)
    info = json.loads((directory / "meta/info.json").read_text())
    del info["features"][absent_feature]
    (directory / "meta/info.json").write_text(json.dumps(info))
    preflab("import-episodes", directory, "--name", "robot")
    add_labelled_windows(preflab)
    path = fit_model("windows")
    assert load_reward_model(path).input_dim == input_dim
    assert preflab("score", "robot", "--model", path)["frames"] == 14


def test_state_input_is_rejected_without_states(preflab, workspace, robot, clips, fit_model):
    assert "have no states" in preflab.expect_error("fit", "clip-labels", "--input", "state")
    assert "have only video" in preflab.expect_error("score", "clips", "--model", fit_model("windows"))
    with pytest.raises(InputError, match="have only video"):
        service.submit_scoring_job(workspace, "clips", "windows", "state")


def test_outputs_are_checked_before_the_model_is_loaded(preflab, tmp_path):
    preflab("import-episodes", write_video_directory(tmp_path / "videos", lengths=(3,)), "--name", "clips")
    table = tmp_path / "scores.csv"
    for options, message in [
        (["--out", tmp_path / "scores.pt"], "unsupported output format"),
        (["--keep", 0.5], "both or neither"),
        (["--keep", "nan", "--keep-out", table], "above 0 and at most 1"),
        (["--keep", 1, "--keep-out", table, "--out", table], "different files"),
    ]:
        assert message in preflab.expect_error("score", "clips", "--model", tmp_path / "absent.pt", *options)


def test_job_stops_resumes_and_explains_a_missing_accuracy(workspace, clips):
    run, stop = service.submit_scoring_job(workspace, "clips", "clip-labels", "video"), threading.Event()
    with pytest.raises(InputError, match="already scoring"):
        service.submit_scoring_job(workspace, "clips", "clip-labels", "video")
    stop.set()
    assert execute_job(workspace, run, stop).status == "queued"
    assert service.read_episode_scores(workspace, "clips") is None
    execute_job(workspace, requeue_job(workspace, run.name, served=True), threading.Event())
    run = service.find_scoring_run(workspace, "clips")
    assert (run.status, run.step) == ("finished", 2)
    assert "accuracy is unknown" in service.describe_scoring_fit(run)
    first_score, second_score = service.read_episode_scores(workspace, "clips")["score"]
    assert first_score > second_score
