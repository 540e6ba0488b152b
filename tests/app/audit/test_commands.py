import numpy as np
import pandas as pd
import pytest

from tests.support.synthetic_labels import (
    inject_noise,
    make_ipl_arrays,
    make_oracle_labels,
    replace_returns_with_predictions,
)


@pytest.fixture
def noisy_csv(tmp_path):
    oracle_labels = make_oracle_labels()
    path = tmp_path / "labels.csv"
    pd.concat([inject_noise(oracle_labels, "distance"), oracle_labels.assign(teacher="oracle")]).to_csv(
        path, index=False
    )
    return path


def test_file_and_imported_pair_set_give_same_audit(preflab, noisy_csv):
    file_result = preflab("audit", noisy_csv)
    assert not preflab.directory.exists()
    ada = file_result["teachers"]["ada"]
    assert (ada["first"] + ada["second"], ada["ties"], ada["skips"]) == (1000, 0, 0)
    assert (ada["compared"], ada["errors"], ada["error_rate"]) == (1000, 200, 0.2)
    assert (ada["feature_dependent"], ada["drivers"], ada["reference"]) == (True, ["distance"], "true_return")
    assert file_result["teachers"]["oracle"]["feature_dependent"] is False
    (agreement,) = file_result["agreement"]
    assert (agreement["pairs"], agreement["kappa"]) == (1000, pytest.approx(0.6, abs=0.01))

    imported = preflab("import", noisy_csv, "--name", "study")
    assert (imported["pairs"], imported["labels"]) == (1000, 2000)
    assert preflab("audit", "study")["teachers"] == file_result["teachers"]
    assert preflab("import", noisy_csv, "--name", "study")["labels"] == 0


def test_ipl_files_import_as_two_teachers_and_export_as_one_file(preflab, tmp_path):
    arrays = make_ipl_arrays()
    np.savez(tmp_path / "script.npz", **arrays)
    np.savez(tmp_path / "people.npz", **arrays | {"label": np.r_[1 - arrays["label"][:6], arrays["label"][6:]]})
    preflab("import", tmp_path / "script.npz", "--name", "hopper")
    preflab("import", tmp_path / "people.npz", "--name", "hopper", "--teacher", "ada")
    ada = preflab("audit", "hopper", "--reference", "script")["teachers"]["ada"]
    assert (ada["errors"], ada["compared"], ada["reference"]) == (6, 60, "teacher")

    assert preflab("export", "hopper", "--out", tmp_path / "both.npz")["labels"] == 120
    with np.load(tmp_path / "both.npz") as exported:
        for name, values in arrays.items():
            np.testing.assert_allclose(exported[name][:60], values, rtol=1e-6)


def test_audit_writes_suspects_and_cleaned_labels(preflab, tmp_path):
    oracle_labels = make_oracle_labels()
    replace_returns_with_predictions(inject_noise(oracle_labels, "magnitude")).to_csv(
        tmp_path / "labels.csv", index=False
    )
    ranking_path, cleaned = tmp_path / "suspects.csv", tmp_path / "cleaned.parquet"
    result = preflab("audit", tmp_path / "labels.csv", "--suspects", ranking_path, "--cleaned", cleaned)
    assert pd.read_csv(ranking_path)["pair"][:100].tolist() == [suspect["pair"] for suspect in result["suspects"]]
    kept = pd.read_parquet(cleaned).merge(oracle_labels, on="pair")
    assert len(kept) == result["cleaned_labels"] == 1000 - result["suspect_count"] > 750
    assert (kept["choice_x"] != kept["choice_y"]).mean() < 0.02


def test_within_episodes_excludes_crossing_pairs(preflab, tmp_path):
    make_oracle_labels(10).assign(feature_crosses_episodes=[1] * 3 + [0] * 7).to_csv(tmp_path / "labels.csv")
    (problem,) = preflab("audit", tmp_path / "labels.csv")["problems"]
    assert (problem["kind"], problem["count"]) == ("crosses_episodes", 3)
    assert preflab("audit", tmp_path / "labels.csv", "--within-episodes")["teachers"]["ada"]["compared"] == 7


@pytest.mark.parametrize(
    ("table", "expected_text"),
    [
        (make_oracle_labels(1), "too few labels"),
        (make_oracle_labels(100).assign(choice="tie"), "Errors cannot be counted"),
        (make_oracle_labels(100).assign(choice="skip"), "Errors cannot be counted"),
        (
            inject_noise(make_oracle_labels(), "uniform").assign(distance=np.nan, magnitude=np.nan, margin=1),
            "no feature",
        ),
    ],
)
def test_insufficient_data_gives_no_verdict(preflab, tmp_path, table, expected_text):
    table.to_csv(tmp_path / "labels.csv", index=False)
    result = preflab("audit", tmp_path / "labels.csv", "--report", tmp_path / "report.html")
    assert result["teachers"]["ada"]["feature_dependent"] is None
    assert expected_text in result["findings"][-1]
    assert expected_text in (tmp_path / "report.html").read_text("utf-8")


def test_invalid_input_writes_no_files(preflab, noisy_csv, tmp_path):
    (tmp_path / "codes.csv").write_text("pair,choice\n1,first\n2,0\n")
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    report = tmp_path / "report.html"
    assert "Row 3" in preflab.expect_error("import", tmp_path / "codes.csv", "--name", "study")
    assert "Unknown file or pair set" in preflab.expect_error("audit", "study")
    assert "No such file" in preflab.expect_error("audit", tmp_path / "absent.csv")
    assert "Did you mean oracle" in preflab.expect_error(
        "audit", noisy_csv, "--reference", "oracel", "--report", report
    )
    assert "would overwrite the input" in preflab.expect_error("audit", noisy_csv, "--cleaned", noisy_csv)
    output = tmp_path / "output.csv"
    assert "the suspects output" in preflab.expect_error("audit", noisy_csv, "--suspects", output, "--cleaned", output)
    assert ".html" in preflab.expect_error(
        "audit", noisy_csv, "--cleaned", tmp_path / "clean.csv", "--report", "report.pdf"
    )
    assert "episode boundaries" in preflab.expect_error("audit", noisy_csv, "--within-episodes")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files
