"""Deeply nested settings are refused with one message."""

import pytest

from storage.formats.config_files import read_toml

NESTED_TOML = {
    "arrays": "a = " + "[" * 5000 + "]" * 5000,
    "tables": "[settings]\na = " + "{a=" * 300 + "1" + "}" * 300,
    "dotted key": "a." * 60_000 + "a = 1",
    "quoted key": "[" + '"a" . ' * 30_000 + "a]",
}


@pytest.mark.parametrize("command", [["sweep"], ["study", "plan"]], ids=" ".join)
@pytest.mark.parametrize("text", NESTED_TOML.values(), ids=NESTED_TOML)
def test_nested_toml_is_refused(preflab, workspace, tmp_path, command, text):
    (path := tmp_path / "deep.toml").write_text(text)
    assert "more than 32 levels" in preflab.expect_error(*command, path)


@pytest.mark.parametrize("depth", [300, 500_000])
def test_nested_set_value_is_refused(preflab, depth):
    assert "more than 32 levels" in preflab.expect_error("sweep", "paper", "--set", f"steps={'[' * depth}{']' * depth}")


def test_nested_mdp_is_refused(preflab, tmp_path):
    (path := tmp_path / "deep.json").write_text("[" * 400_000 + "]" * 400_000)
    assert "deep.json" in preflab.expect_error("duel", "--algorithm", "random", "--rounds", 1, "--mdp", path)


def test_prose_with_many_sentences_is_not_a_dotted_key(tmp_path):
    (path := tmp_path / "prompts.toml").write_text(f'a.b.c = "{"Look closely. " * 200}"')
    assert read_toml(path, "file")["a"]["b"]["c"].count(".") == 200
