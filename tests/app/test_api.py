import pandas as pd
import pytest

from app.api import InputError, audit, read_labels


@pytest.fixture
def table(preflab, cartpole_workspace):
    for teacher in ("oracle", "uniform:0.1", "distance:0.3"):
        preflab("label", "poles", "--teacher", teacher)
    return read_labels("poles", cartpole_workspace.directory)


def test_all_sources_match_command_findings(preflab, cartpole_workspace, table, tmp_path):
    table.to_csv(path := tmp_path / "labels.csv", index=False)
    recoded = table.rename(columns={"choice": "Verdict", "teacher": "Rater"}).sample(frac=1, random_state=0)
    recoded["Verdict"] = recoded["Verdict"].map({"first": 1, "second": 0, "tie": 0.5})
    reports = [audit(table), audit(path), audit("poles", workspace=cartpole_workspace.directory)]
    reports.append(audit(recoded, columns={"choice": "Verdict"}, codes="imitation"))
    expected = preflab("audit", path)
    assert reports[1].findings == expected["findings"]
    with pytest.raises(InputError, match="would overwrite the input"):
        reports[1].write_cleaned(path)
    for report in reports:
        assert report.teachers.loc["distance:0.3", "drivers"][0] == "distance"
        assert report.teachers["error_rate"].to_dict() == {
            name: teacher["error_rate"] for name, teacher in expected["teachers"].items()
        }


def test_report_cleans_labels_and_escapes_names(table, tmp_path):
    report = audit(table.replace({"teacher": {"oracle": "<b>ada</b>"}}))
    cleaned_path = tmp_path / "cleaned.csv"
    assert report.write_cleaned(cleaned_path) == len(report.cleaned) == len(pd.read_csv(cleaned_path))
    assert len(table) - len(report.cleaned) == (report.suspects["chance_wrong"] > 0.5).sum() > 30
    report.write_report(tmp_path / "audit.html")
    for html in (report._repr_html_(), (tmp_path / "audit.html").read_text()):
        assert "&lt;b&gt;ada" in html
        assert "<b>ada" not in html


def test_cleaning_without_evidence_raises(table):
    with pytest.raises(InputError, match="cannot be ranked"):
        _ = audit(table.query("teacher == 'oracle'")).cleaned


def test_invalid_choice_error_names_row():
    with pytest.raises(InputError, match="Row 2: choice is 'maybe'"):
        audit(pd.DataFrame({"pair": [1, 2, 3], "choice": ["first", "second", "maybe"]}))
