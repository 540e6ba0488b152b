import numpy as np
import pandas as pd
import pytest

from app import api
from tests.support.episode_datasets import write_robomimic


def make_table(rows):
    return pd.DataFrame(rows, columns=["pair", "teacher", "item_first", "item_second", "choice"])


def list_names(result):
    return [item["name"] for item in result["ranking"]]


def test_file_is_ranked_with_teacher_weights_and_exported(preflab, tmp_path):
    rng, names = np.random.default_rng(0), ["=a", "b", "c", "d"]
    rows = []
    for pair in range(300):
        first, second = rng.choice(4, 2, replace=False)
        for teacher, probability in [("expert", 1 / (1 + np.exp(2 * (first - second)))), ("random", 0.5)]:
            rows.append(
                (pair, teacher, names[first], names[second], "first" if rng.random() < probability else "second")
            )
    make_table(rows).to_csv(path := tmp_path / "labels.csv")
    result = preflab("rank", path, "--out", tmp_path / "ranking.csv")
    assert list_names(result) == names
    assert sum(item["score"] for item in result["ranking"]) == pytest.approx(0, abs=1e-9)
    assert all(item["low"] < item["score"] < item["high"] for item in result["ranking"])
    assert [(teacher["name"], round(teacher["weight"])) for teacher in result["teachers"]] == [
        ("expert", 2),
        ("random", 0),
    ]
    assert pd.read_csv(tmp_path / "ranking.csv")["name"].tolist() == ["'=a", "b", "c", "d"]
    groups = preflab("rank", path, "--teacher", "expert", "--by", "group")
    assert groups["labels"] == 300
    assert groups["win_probabilities"]["b"]["c"] == pytest.approx(0.88, abs=0.08)
    assert "expert" in preflab.expect_error("rank", path, "--teacher", "exprt")
    assert "no known episode" in preflab.expect_error("rank", path, "--by", "episode")
    assert "overwrite the input" in preflab.expect_error("rank", path, "--out", path)


def test_skips_superseded_labels_and_self_comparisons_are_omitted():
    rows = [(1, "t", "a", "b", "first"), (1, "t", "b", "a", "first"), (2, "t", "a", "a", "first")]
    result = api.rank(make_table([*rows, (3, "t", "a", "e", "skip"), (4, "t", "c", "d", "tie")]), by="group")
    assert (result.labels, result.components, result.uncompared) == (2, 2, ["e"])
    assert (result.ranking[0].name, result.ranking[-1].name) == ("b", "a")
    assert result.win_probabilities["a"]["c"] is None
    assert "do not connect" in result.notices[0]


def test_table_without_item_names_is_rejected():
    with pytest.raises(api.InputError, match="does not name the compared items"):
        api.rank(pd.DataFrame({"pair": [1], "choice": ["first"]}))


def test_group_intervals_widen_when_labels_repeat_few_segments():
    def compute_width(segment_count):
        rng = np.random.default_rng(0)
        qualities, indices = rng.normal(0, 2, (2, segment_count)), rng.integers(segment_count, size=(2, 1000))
        table = make_table([(pair, "t", "a", "b", "") for pair in range(1000)]).assign(
            segment_first=indices[0],
            segment_second=indices[1] + segment_count,
            choice=np.where(qualities[0, indices[0]] > qualities[1, indices[1]], "first", "second"),
        )
        best = api.rank(table, by="group").ranking[0]
        return best.high - best.low

    assert compute_width(5) > 3 * compute_width(1000)


def test_simulated_run_spends_its_budget_and_orders_episodes(preflab, tmp_path):
    write_robomimic(path := tmp_path / "demos.hdf5", lengths=range(4, 24))
    preflab("import-episodes", path, "--name", "demos", "--reward-matches-goal")
    run = preflab("rank", "demos", "--choose-pairs", 7, "--labeller", "oracle", "--name", "short")
    assert (run["status"], run["labels"], run["is_settled"]) == ("finished", 7, False)
    result = preflab("rank", "short")
    assert (result["by"], len(result["ranking"]) + len(result["uncompared"])) == ("episode", 20)
    run = preflab("rank", "demos", "--choose-pairs", 60, "--labeller", "oracle", "--worst", 3)
    assert set(list_names(run)[-3:]) == {"demo_0", "demo_1", "demo_2"}
    run = preflab("rank", "demos", "--choose-pairs", 150, "--labeller", "oracle")
    assert run["is_settled"]
    assert run["labels"] < 100
    assert "from 0 to 19" in preflab.expect_error("rank", "demos", "--choose-pairs", 5, "--worst", 20)
    assert "only with --choose-pairs" in preflab.expect_error("rank", "short", "--worst", 2)
