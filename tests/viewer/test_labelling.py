"""Labelling in real Chromium. The labels are these tests' own key presses."""

import csv
import http.client
import json
import os
import subprocess
import sys
from urllib.parse import quote, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

import strop

BOT = strop.module_fn("question -> answer", lambda question: f"<b>On {question}</b>, gladly.")


def scored(verdict="pass", **rubric):
    judge = strop.scripted({"reasoning": "The judge's secret", "verdict": verdict})
    metric = {
        "tone": strop.model_graded_rubric("The reply is polite.", scorer_chat=judge, **rubric)
    }
    return strop.evaluate(BOT, [{"question": f"topic {n}"} for n in range(12)], metric)


def address(url, run):
    return f"{url}#/label/{quote(run.log_path.name)}/tone"


def saved(logs):
    (path,) = logs.glob("*.labels.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [(line["label"], line["note"]) for line in csv.DictReader(file)]


def press(page, key, labelled):
    page.keyboard.press(key)
    expect(page.locator(".byline")).to_contain_text(f"{labelled} of 12")


def begin(page, url, labelled=0):
    page.goto(url)
    expect(page.locator(".byline")).to_contain_text(f"{labelled} of 12")


def test_answers_are_labelled_blind_by_keyboard_and_survive_a_reload(page, viewer, logs):
    run = scored()
    log = run.log_path.read_bytes()
    page.goto(f"{viewer.url}#/run/{quote(run.log_path.name)}")
    expect(page.get_by_role("link", name="Label")).to_be_visible()
    with page.expect_response(lambda response: "at=label" in response.url) as sent:
        press(page, "l", 0)
    assert "secret" not in sent.value.text()
    expect(page.locator(".labelling")).to_contain_text("<b>On topic")
    page.keyboard.press("n")
    page.keyboard.type("=far too pert")
    page.keyboard.press("Enter")
    press(page, "f", 1)
    page.reload()
    expect(page.locator(".byline")).to_contain_text("1 of 12")
    page.keyboard.press("k")
    expect(page.get_by_label("Note")).to_have_value("=far too pert")
    expect(page.get_by_role("button", name="Fail")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("j")
    expect(page.get_by_label("Note")).to_have_value("")
    for labelled in range(2, 13):
        press(page, "p", labelled)
    expect(page.locator(".empty")).to_contain_text("Every answer has a label")
    checked = strop.calibrate(run)
    assert (checked.mean_score, checked.disagreements[0].note) == (11 / 12, "=far too pert")
    assert (saved(logs)[0], run.log_path.read_bytes()) == (("0", "'=far too pert"), log)


def test_two_tabs_lose_none_of_each_others_labels(page, viewer, logs, browser):
    url = address(viewer.url, scored(2, scale={1: "rude", 2: "curt", 3: "warm"}))
    with browser.new_page() as other:
        begin(page, url), begin(other, url)
        press(page, "1", 1), press(page, "2", 2)
        press(other, "3", 2)
        expect(other.get_by_role("alert")).to_contain_text("just labelled 1 elsewhere")
        assert saved(logs) == [("1", ""), ("2", "")]
        other.keyboard.press("3")
        expect(other.get_by_role("alert")).to_have_count(0)
        press(other, "1", 3)
    assert [label for label, _ in saved(logs)] == ["3", "2", "1"]


@pytest.mark.skipif(os.name == "nt", reason="There is no SIGKILL.")
def test_labels_survive_kill_9(page, viewer, logs):
    run = scored()
    serve = f"import strop; strop.view({str(logs)!r}, browser=False)"
    with subprocess.Popen(
        [sys.executable, "-c", serve], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            begin(page, address(child.stdout.readline().strip(), run))
            press(page, "p", 1), press(page, "f", 2)
        finally:
            child.kill()
    page.keyboard.press("p")
    expect(page.get_by_role("alert")).to_contain_text("The viewer has stopped")
    begin(page, address(viewer.url, run), 2)
    press(page, "p", 3)
    assert [label for label, _ in saved(logs)] == ["1", "0", "1"]


def test_only_the_viewers_own_page_can_save_a_label(viewer, logs):
    run, url = scored(), urlsplit(viewer.url)
    with strop.label_sheet(run, 1).open(encoding="utf-8-sig") as file:
        key = next(csv.DictReader(file))["key"]
    label = {"file": run.log_path.name, "metric": "tone", "key": key, "label": "1"}
    own = {"Origin": f"http://{url.netloc}", "Content-Type": "application/json"}

    def post(headers, path=f"{url.path}label", **changes):
        connection = http.client.HTTPConnection(url.netloc)
        body = json.dumps(label | {"note": "", "replaces": None} | changes)
        connection.request("POST", path, body, headers)
        with connection.getresponse() as response:
            answer = response.status, b"problem" in response.read()
        connection.close()
        return answer

    for headers in (
        own | {"Origin": "http://site.test"},
        own | {"Origin": "null"},
        own | {"Content-Type": "text/plain"},
        {"Content-Type": "application/json"},
    ):
        assert post(headers)[0] == 403
    assert post(own, "/guess/label")[0] == 403
    for changes in ({"file": "../other.jsonl"}, {"key": "k0"}, {"label": "=1+1"}, {"label": "7"}):
        assert post(own, **changes) == (200, True)
    assert saved(logs) == [("", "")]
    assert (post(own), saved(logs)) == ((200, False), [("1", "")])


def test_the_1_of_10_is_no_label_and_a_note_can_be_added_later(page, viewer, logs):
    begin(page, address(viewer.url, scored(1, scale={n: f"level {n}" for n in range(1, 11)})))
    page.keyboard.type("10s10")
    press(page, "Enter", 1)
    page.keyboard.press("k")
    expect(page.get_by_role("button", name="10")).to_have_attribute("aria-pressed", "true")
    page.keyboard.type("nWarm")
    with page.expect_response("**/label"):
        page.keyboard.press("Enter")
    assert saved(logs) == [("10", "Warm")]


def test_a_pass_is_0_where_lower_is_better(page, viewer, logs):
    toxic = {"tone": strop.metric_custom(lambda got, row: False, higher_is_better=False)}
    run = strop.evaluate(BOT, [{"question": f"topic {n}"} for n in range(12)], toxic)
    begin(page, address(viewer.url, run))
    press(page, "p", 1)
    assert saved(logs) == [("0", "")]


def test_runs_that_people_have_labelled_are_compared_by_their_labels(page, viewer):
    rows, runs = [{"question": f"topic {n}"} for n in range(30)], []
    for reply, label in [("No.", 1), ("Gladly, I suppose.", 0)]:
        bot = strop.module_fn("question -> answer", lambda question, reply=reply: reply)
        runs.append(strop.evaluate(bot, rows, lambda got, row: "Gladly" in got.answer, name=reply))
        sheet = strop.label_sheet(runs[-1], 30)
        lines = pd.read_csv(sheet)
        lines.assign(label=lines.label.fillna(label)).to_csv(sheet, index=False)
    page.goto(f"{viewer.url}#/compare/{'/'.join(quote(run.log_path.name) for run in runs)}")
    expect(page.locator("h1")).to_contain_text("worse than No., by people's labels")
    expect(page.locator(".notice.info")).to_contain_text("is better than")
