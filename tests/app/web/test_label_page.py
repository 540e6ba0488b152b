"""The Label page in real Chromium, against a real server and a stored pair set."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from storage.db import schema
from storage.repositories.labels.table import read_label_table
from tests.support.harness import Server, get_correct_key, run_command, wait_for_pair, wait_until

INJECTION_GOAL = "<img src=x onerror=alert(1)> ${1+1} {{x}}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("label-page")
    run_command("pairs", "poles", "--task", "cartpole", "--count", 60, "--goal", INJECTION_GOAL, workspace=directory)
    run_command("label", "poles", "--teacher", "human", workspace=directory)
    with Server(directory) as server:
        yield server


@pytest.fixture
def label_page(page, server):
    page.goto(server.label_url)
    page.wait_for_selector(".pl-current", timeout=90_000)  # The buttons exist before the script that handles them runs.
    page.click("[data-action=speed]")
    return page


def select_rows(server, table, *conditions):
    with server.workspace.db.read_transaction() as connection:
        return connection.execute(select(table).where(*conditions)).all()


def wait_for_label(server, question_id):
    return wait_until(lambda: select_rows(server, schema.labels, schema.labels.c.question_id == question_id))[0]


def evaluate_videos(page, expression):
    return page.eval_on_selector_all(".pl-current video", f"videos => videos.map(video => {expression})")


def test_vote_is_stored_for_segment_on_that_side(label_page, server):
    for press in (label_page.keyboard.press, lambda key: label_page.click(f"button[data-action={key[5:].lower()}]")):
        for _ in range(2):
            question_id = wait_for_pair(label_page)
            key = get_correct_key(server.workspace, question_id)
            queue = label_page.request.get(f"{server.base_url}/api/questions").json()
            (queued_pair,) = [entry for entry in queue["pairs"] if entry["id"] == question_id]
            label_page.keyboard.press(key) if key == "ArrowDown" else press(key)
            label = wait_for_label(server, question_id)
            (pair,) = select_rows(server, schema.pairs, schema.pairs.c.id == label.pair_id)
            (first,) = select_rows(server, schema.segments, schema.segments.c.id == pair.first_id)
            margin = pair.return_first - pair.return_second
            assert label.choice == ("first" if margin > 0 else "second" if margin < 0 else "tie")
            assert queued_pair[label.first_shown_on] == f"clips/{first.digest}.mp4"
            assert label.response_ms > 500
    assert {question.first_shown_on for question in select_rows(server, schema.questions)} == {"left", "right"}


def test_tie_skip_and_flag_are_stored(label_page, server):
    for key, choice in (("ArrowDown", "tie"), ("S", "skip")):
        question_id = wait_for_pair(label_page)
        label_page.keyboard.press(key)
        assert wait_for_label(server, question_id).choice == choice
    question_id = wait_for_pair(label_page)
    label_page.click("text=Flag a broken clip")
    wait_until(lambda: select_rows(server, schema.failures))
    assert wait_for_pair(label_page) != question_id
    assert not select_rows(server, schema.labels, schema.labels.c.question_id == question_id)


def test_double_press_does_not_answer_next_pair(label_page, server):
    question_id, label_count = wait_for_pair(label_page), len(select_rows(server, schema.labels))
    label_page.keyboard.press("ArrowLeft")
    label_page.keyboard.press("ArrowLeft")
    wait_for_label(server, question_id)
    next_id = wait_for_pair(label_page)
    assert len(select_rows(server, schema.labels)) == label_count + 1
    assert select_rows(server, schema.questions, schema.questions.c.id == next_id)


def test_undo_after_reload_requeues_last_pair(label_page, server):
    question_id = wait_for_pair(label_page)
    label_page.keyboard.press("ArrowLeft")
    original = wait_for_label(server, question_id)
    next_id = wait_for_pair(label_page)
    label_page.reload()
    assert wait_for_pair(label_page) == next_id

    label_page.keyboard.press("z")
    expect(label_page.locator("[data-part=status]")).to_contain_text("Undone", timeout=30_000)
    requeued_id = wait_for_pair(label_page)
    label_page.keyboard.press("ArrowRight")
    corrected = wait_for_label(server, requeued_id)
    assert (corrected.pair_id, corrected.first_shown_on) == (original.pair_id, original.first_shown_on)
    assert corrected.choice != original.choice
    with server.workspace.db.read_transaction() as connection:
        active_ids = set(read_label_table(connection).label_id)
    assert corrected.id in active_ids
    assert original.id not in active_ids


def get_queued_pair_id(server, question_id):
    (question,) = select_rows(server, schema.questions, schema.questions.c.id == question_id)
    return question.pair_id


def test_undo_after_flag_removes_flag_and_keeps_previous_answer(label_page, server):
    answered_id = wait_for_pair(label_page)
    label_page.keyboard.press("ArrowLeft")
    label = wait_for_label(server, answered_id)
    pair_id = get_queued_pair_id(server, wait_for_pair(label_page))
    label_page.dblclick("text=Flag a broken clip")
    wait_until(lambda: select_rows(server, schema.failures, schema.failures.c.pair_id == pair_id))
    label_page.keyboard.press("z")
    assert get_queued_pair_id(server, wait_for_pair(label_page)) == pair_id
    assert not select_rows(server, schema.failures, schema.failures.c.pair_id >= pair_id)
    assert not select_rows(server, schema.labels, schema.labels.c.undoes_id == label.id)


def test_consecutive_undos_revert_both_answers(label_page, server):
    labels = []
    for _ in range(2):
        question_id = wait_for_pair(label_page)
        label_page.keyboard.press("ArrowLeft")
        labels.append(wait_for_label(server, question_id))
    label_page.evaluate(
        "for (const key of 'zz') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    )
    for label in labels:
        assert get_queued_pair_id(server, wait_for_pair(label_page)) == label.pair_id
        assert select_rows(server, schema.labels, schema.labels.c.undoes_id == label.id)
        label_page.keyboard.press("ArrowRight")


def test_space_pauses_and_enter_votes_on_focused_button(label_page, server):
    question_id = wait_for_pair(label_page)
    label_page.focus("button[data-action=left]")
    label_page.keyboard.press("Space")
    assert label_page.get_attribute(".pl-current", "data-question") == str(question_id)
    assert evaluate_videos(label_page, "video.paused") == [True, True]
    label_page.focus("button[data-action=tie]")
    label_page.keyboard.press("Enter")
    assert wait_for_label(server, question_id).choice == "tie"


def test_open_page_shows_questions_reopened_by_restore(label_page, server):
    question_id = wait_for_pair(label_page)
    with closing(sqlite3.connect(server.workspace.db.path)) as database, closing(sqlite3.connect(":memory:")) as backup:
        database.backup(backup)
        label_page.keyboard.press("ArrowLeft")
        expect(label_page.locator("[data-part=status]")).to_contain_text("Saved", timeout=30_000)
        label_page.wait_for_selector(f"[data-question='{question_id}']", state="detached")
        backup.backup(database)
    label_page.wait_for_selector(f"[data-question='{question_id}']", state="attached", timeout=30_000)


def test_buttons_stay_inside_their_column_at_every_width(page, server):
    page.goto(server.admin_url)
    wait_for_pair(page)
    list_overflowing = """buttons => buttons.filter((button) => {
        const box = button.getBoundingClientRect(), column = button.closest('.column').getBoundingClientRect();
        return box.left < column.left - 1 || box.right > column.right + 1 || button.scrollWidth > button.clientWidth;
    }).map((button) => button.dataset.action)"""
    for width in (360, 641, 700, 768, 820, 900, 1000, 1100, 1366):
        page.set_viewport_size({"width": width, "height": 768})
        assert page.eval_on_selector_all(".pl-votes button, .pl-footer button", list_overflowing) == [], width


def test_offline_answer_is_stored_once_after_reload(label_page, server):
    question_id = wait_for_pair(label_page)
    label_page.route("**/api/answer", lambda route: route.abort())
    label_page.keyboard.press("ArrowRight")
    expect(label_page.locator("[data-part=status]")).to_contain_text("cannot be reached", timeout=30_000)
    label_page.reload()
    assert wait_for_pair(label_page) != question_id
    label_page.unroute("**/api/answer")
    expect(label_page.locator("[data-part=status]")).to_contain_text("Saved", timeout=30_000)
    assert len(select_rows(server, schema.labels, schema.labels.c.question_id == question_id)) == 1


def test_playback_controls_apply_to_both_clips(label_page):
    wait_for_pair(label_page)
    assert evaluate_videos(label_page, "video.playbackRate") == [2, 2]
    label_page.keyboard.press("Space")
    assert evaluate_videos(label_page, "video.paused") == [True, True]
    label_page.fill("[data-part=scrub]", "0.5")
    assert evaluate_videos(label_page, "video.currentTime / video.duration") == pytest.approx([0.5, 0.5], abs=0.01)
    assert all(2 <= seconds <= 4 for seconds in evaluate_videos(label_page, "video.duration"))


def test_phone_layout_escapes_goal_and_accepts_taps(browser, server):
    with browser.new_context(viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True) as phone:
        page = phone.new_page()
        page.goto(server.label_url)
        question_id = wait_for_pair(page)
        assert page.inner_text(".pl-label h1") == INJECTION_GOAL
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.tap(".pl-current video[data-action=right]")
        label = wait_for_label(server, question_id)
        assert (label.choice == "first") == (label.first_shown_on == "right")
