"""Dueling RL runs, through the command and the database."""

import threading

import numpy as np
import pytest

from app.dueling.job import DuelJob
from app.dueling.service import DuelConfig, create_duel_run, submit_duel_runs
from app.dueling.session import DuelSession
from app.jobs.lifecycle import execute_job
from pbrl.data.labels import Choice, TeacherKind, choose_by_score
from pbrl.dueling.algorithms.base import DuelingSettings
from pbrl.dueling.arena import ALGORITHMS, Arena
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.catalog import make_fork, make_gridworld
from pbrl.errors import InputError
from storage.repositories.pairs import count_pairs, load_pairs
from storage.repositories.queue.questions import answer_question, list_next_questions, undo_answer
from storage.repositories.teachers import get_or_create_teacher_id
from storage.workspace import Workspace
from teachers.spec import parse_teacher
from tests.support.vlm_endpoint import TEACHER, make_completion, serve_mock_endpoint


def make_config(rounds, algorithm="lpbrl", make_definition=make_gridworld):
    settings = DuelingSettings(policies=40)
    return DuelConfig(
        mdp=make_definition.__name__,
        definition=make_definition(),
        algorithm=algorithm,
        rounds=rounds,
        settings=settings,
    )


def make_arena(config):
    return Arena(build_mdp(config.definition), config.algorithm, config.settings, config.seed)


def execute_and_summarize(workspace, run):
    return DuelJob(workspace, execute_job(workspace, run, threading.Event())).summarize()[0].model_dump()


def run_duel(workspace, config, teacher):
    return execute_and_summarize(workspace, create_duel_run(workspace, config, parse_teacher(teacher)))


class HumanLabeller:
    """Answers questions as the Label page does, by default according to the true returns."""

    def __init__(self, workspace):
        self.workspace = workspace
        with workspace.db.write_transaction() as connection:
            self.id = get_or_create_teacher_id(connection, "human", TeacherKind.HUMAN)

    def list_questions(self):
        with self.workspace.db.read_transaction() as connection:
            return list_next_questions(connection, self.id, 100)

    def submit_answer(self, question, choice=None):
        (true_choice,) = load_pairs(self.workspace.db, ids=[question.pair_id]).true_choices()
        with self.workspace.db.write_transaction() as connection:
            answer_question(connection, question.id, self.id, choice or true_choice)

    def undo_answer(self, question):
        with self.workspace.db.write_transaction() as connection:
            undo_answer(connection, question.id, self.id)


def test_command_runs_mdp_file_and_stores_auditable_labels(preflab, tmp_path):
    (path := tmp_path / "my fork.json").write_text(make_fork().model_dump_json())
    result = preflab("duel", "--algorithm", "lpbrl", "--rounds", 500, "--mdp", path)
    assert len(result["regret"]) == len(result["preference_regret"]) == result["labels"] == 500
    assert np.all(np.diff(result["regret"]) >= 0)
    assert result["curve"][-1]["regret"] == result["regret"][-1] < 125
    at_merge = {
        decision["remembers"]: decision["action"] for decision in result["best_policy"] if decision["step"] == 3
    }
    assert at_merge == {"came north": "north", "came south": "south"}

    teacher_audit = preflab("audit", result["run"])["teachers"]["stochastic"]
    assert teacher_audit["first"] + teacher_audit["second"] == 500
    assert teacher_audit["error_rate"] == pytest.approx(result["label_error_rate"])


def test_invalid_mdp_file_is_rejected_without_creating_workspace(preflab, tmp_path):
    path = tmp_path / "leaky.json"
    path.write_text(make_fork().model_dump_json().replace('"south branch":0.5', '"south branch":0.4'))
    message = preflab.expect_error("duel", "--algorithm", "lpbrl", "--rounds", 10, "--mdp", path)
    assert "state 'start' and action 'north', the probabilities sum to 0.9, not 1" in message
    assert not preflab.directory.exists()


@pytest.mark.parametrize(
    ("config", "teacher", "message"),
    [
        (make_config(0), "oracle", "from 1 to 100,000"),
        (make_config(10, "thompson"), "oracle", "Unknown algorithm"),
        (make_config(10), "magnitude:0.2,subset=action[0:9]", r"\[0:4\]"),
        (make_config(10), "like:human", "cannot label the duels"),
        (make_config(10), "vlm:a,endpoint=lab", "endpoint"),
    ],
)
def test_invalid_run_is_rejected_without_creating_workspace(tmp_path, config, teacher, message):
    workspace = Workspace(tmp_path / "workspace", lazy=True)
    with pytest.raises(InputError, match=message):
        submit_duel_runs(workspace, [config], parse_teacher(teacher))
    assert not workspace.directory.exists()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_batched_run_matches_in_memory_simulation(workspace, algorithm):
    config = make_config(60 if algorithm == "dps" else 200, algorithm, make_fork)
    arena = make_arena(config)
    for _ in range(config.rounds):
        duel = arena.propose_duel()
        true_choice = choose_by_score(arena.mdp.compute_score(duel.first), arena.mdp.compute_score(duel.second))
        arena.record_choice(duel, Choice(true_choice.item()))
    assert run_duel(workspace, config, "oracle")["regret"] == pytest.approx(arena.compute_regret().score)


@pytest.mark.parametrize("kind", ["distance", "magnitude-hybrid", "adversarial"])
def test_feature_dependent_teachers_have_expected_error_rate(workspace, kind):
    result = run_duel(workspace, make_config(200, "random"), f"{kind}:0.3")
    assert result["label_error_rate"] == pytest.approx(0.3, abs=0.05)
    features = load_pairs(workspace.db).features
    assert all(np.ptp(features[name]) > 0 for name in ("distance", "magnitude", "margin"))


def test_vlm_receives_board_images_and_labels_are_stored(preflab):
    with serve_mock_endpoint(preflab.directory) as endpoint:
        endpoint.respond = lambda request: make_completion("First", top={"First": 0.9, "Second": 0.1})
        result = preflab("duel", "--algorithm", "lpbrl", "--rounds", 2, "--teacher", f"{TEACHER},protocol=pair")
    assert (result["status"], result["labels"], result["failures"]) == ("finished", 2, 0)
    assert "yellow key" in (request := str(endpoint.requests[0]))
    assert request.count("data:image/png") == 2


def start_human_session(workspace, config):
    run, arena = create_duel_run(workspace, config, parse_teacher("human")), make_arena(config)
    return run, arena, DuelSession(workspace, run, config, arena)


def test_undone_label_is_removed_from_learner(workspace):
    labeller = HumanLabeller(workspace)
    _, arena, session = start_human_session(workspace, make_config(10))
    initial_policy = arena.learner.get_best_policy()
    session.submit_duels(1)
    (question,) = labeller.list_questions()
    labeller.submit_answer(question)
    session.apply_new_labels()
    assert not np.array_equal(arena.learner.get_best_policy(), initial_policy)
    labeller.undo_answer(question)
    session.apply_new_labels()
    assert np.array_equal(arena.learner.get_best_policy(), initial_policy)
    assert session.pending_count == 1


def test_identical_clips_are_not_queued_for_human(workspace):
    labeller = HumanLabeller(workspace)
    run, _, session = start_human_session(workspace, make_config(40, "random", make_fork))
    for _ in range(40):
        session.submit_duels(1)
    with workspace.db.read_transaction() as connection:
        assert len(questions := labeller.list_questions()) < count_pairs(connection, run.pair_set.id) == 40
    assert all(len(set(question.digests)) == 2 for question in questions)


@pytest.mark.parametrize("algorithm", ["lpbrl-unknown", "dps"])
def test_replay_restores_learner_after_late_undone_and_skipped_labels(workspace, algorithm):
    labeller, config = HumanLabeller(workspace), make_config(100, algorithm)
    run, arena, session = start_human_session(workspace, config)
    for step in range(8):
        session.submit_duels(1)
        session.submit_duels(1)
        question = labeller.list_questions()[-1]
        labeller.submit_answer(question, "skip" if step == 2 else None)
        session.apply_new_labels()
        if step == 4:
            labeller.undo_answer(question)
            session.apply_new_labels()
    restored = make_arena(config)
    assert DuelSession(workspace, run, config, restored).round == 16
    for _ in range(3):
        assert np.array_equal(restored.propose_duel().proposal.policies, arena.propose_duel().proposal.policies)
    assert restored.compute_regret().score == pytest.approx(arena.compute_regret().score)


def test_resumed_run_matches_uninterrupted_run(workspace):
    config = make_config(60)
    run = create_duel_run(workspace, config, parse_teacher("oracle"))
    session = DuelSession(workspace, run, config, make_arena(config))
    while session.round < 25:
        session.apply_new_labels()
        session.submit_duels(3)  # The last labels are stored but never read, as after a crash.
    resumed = execute_and_summarize(workspace, run)
    assert resumed["labels"] == 60
    assert resumed["regret"] == pytest.approx(run_duel(workspace, config, "oracle")["regret"])


def test_replay_mismatch_raises_and_stores_nothing(workspace):
    run, _, session = start_human_session(workspace, config := make_config(10))
    session.submit_duels(1)
    with pytest.raises(InputError, match="round 1 differs from its stored pair"):
        DuelSession(workspace, run, config, make_arena(config.model_copy(update={"seed": 1})))
    with workspace.db.read_transaction() as connection:
        assert count_pairs(connection, run.pair_set.id) == 1
