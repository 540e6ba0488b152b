import numpy as np
import pytest

from storage.repositories.labels.table import read_label_table
from storage.repositories.runs import find_run
from tests.support.settings import FAST_OPTIONS, build_set_options


def read_teacher_labels(workspace, teacher, pair_set):
    with workspace.db.read_transaction() as connection:
        table = read_label_table(connection).query("teacher == @teacher and pair_set == @pair_set")
    return table.assign(wrong=(table.choice == "first") != (table.return_first > table.return_second))


def test_imitation_reproduces_errors_and_ties_on_new_pairs(preflab, cartpole_workspace):
    preflab("pairs", "fresh", "--task", "cartpole", "--count", 500, "--seed", 1)
    for original in ("distance:0.3", "equal:0.1"):
        preflab("label", "poles", "--teacher", original)
    assert preflab("label", "fresh", "--teacher", "like:distance:0.3")["labels"] == 500
    threshold = (
        read_teacher_labels(cartpole_workspace, "distance:0.3", "poles")
        .query("wrong and choice != 'tie'")
        .distance.max()
    )
    imitated = read_teacher_labels(cartpole_workspace, "like:distance:0.3", "fresh").query(
        "return_first != return_second"
    )
    assert np.mean(imitated.wrong == (imitated.distance <= threshold)) > 0.95

    preflab("label", "fresh", "--teacher", "like:equal:0.1")
    original, imitated = (
        table.assign(gap=(table.return_first - table.return_second).abs())
        for table in (
            read_teacher_labels(cartpole_workspace, "equal:0.1", "poles"),
            read_teacher_labels(cartpole_workspace, "like:equal:0.1", "fresh"),
        )
    )
    assert np.mean((imitated.choice == "tie") == (imitated.gap <= original.query("choice == 'tie'").gap.max())) > 0.95


def test_run_stores_profile_and_steering_lowers_errors(preflab, cartpole_workspace):
    preflab("label", "poles", "--teacher", "magnitude:0.3", "--as", "ada")
    run = ["train", "--task", "cartpole", "--teacher", "like:ada", "--steps", 3000, "--labels", 1500, *FAST_OPTIONS]
    run += build_set_options(
        feedback__session_every=200, feedback__query="uniform", updates_per_round=1, random_steps=300
    )
    run += build_set_options(exploration_steps=0)
    plain, steered = (
        preflab(*run, "--learner", "noise-aware", *build_set_options(noise_aware__steer=steer))
        for steer in ("false", "true")
    )
    assert steered["label_error_rate"] < plain["label_error_rate"] / 2
    with cartpole_workspace.db.read_transaction() as connection:
        assert find_run(connection, plain["run"]).config["stand_in"]["error"]["drivers"][0]["cue"] == "magnitude"


@pytest.mark.parametrize(
    ("task", "teacher", "cause"),
    [
        ("cartpole", "like:", "needs the name"),
        ("cartpole", "like:orakle", "Did you mean oracle"),
        ("cartpole", "like:human", "there are 0"),
        ("walker-walk", "like:oracle", "on walker-walk pairs"),
    ],
)
def test_imitation_without_source_labels_is_refused(preflab, cartpole_workspace, task, teacher, cause):
    preflab("label", "poles", "--teacher", "oracle")
    assert cause in preflab.expect_error("train", "--task", task, "--teacher", teacher)
