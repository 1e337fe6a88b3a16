"""That the pages say what Python says, of each kind of run, and keep the reader's place."""

import random
import re
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock
from urllib.parse import quote

import batch_server
import httpx
import pytest
from playwright.sync_api import expect
from stand_in import completion, serve

import strop
from strop.display.text import numbers
from strop.models.batches import batch
from strop.runtime.usage import dollars
from strop.viewer import standalone

expect.set_options(timeout=20_000)

QA = strop.module("q -> a")
ROWS = [{"q": f"q{n}", "target": "yes"} for n in range(12)]
PIXEL = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
PARAGRAPH = " ".join(f"word{n}" for n in range(400))


def number_in(text):
    return int(text.rpartition("q")[2])


def size(prediction, expected):
    return [15049, 0.9999, 0.00009][number_in(expected.q) % 3]


def fragile(prediction, expected):
    if prediction.a == "odd":
        raise ValueError("cannot read this")
    return True


def fields(prediction, expected):
    cited = number_in(expected.q) > 5 if number_in(expected.q) > 3 else strop.not_applicable()
    return {"cited": cited, "short": True}


def fails_on_q1(request):
    return strop.ProviderError("Down.") if request.text.endswith("q1") else "yes"


def read(page: int) -> str:
    """Read a page."""
    return "\n".join(f"line {n}" for n in range(1500 if page == 24 else 3))


def reader(request):
    done = sum(turn.role == "tool" for turn in request.turns)
    return strop.ToolCall(f"{done}", "read", f'{{"page": {done}}}') if done < 25 else "yes"


def customer(request):
    return {"message": None if len(request.messages) > 4 else "שלום, where is order 7?"}


def thinker(request):
    """Reasons before each call of a tool, each time in another provider's format."""
    raws = [
        [{"type": "thinking", "thinking": "Thought 0.", "signature": "x"}],
        [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Thought 1."}]}],
        [{"thought": True, "text": "Thought 2."}, {"text": "One moment."}],
        {"role": "assistant", "reasoning_content": "Thought 3."},
    ]
    if (done := sum(turn.role == "tool" for turn in request.turns)) == len(raws):
        turn = strop.Message("assistant", '{"a": "yes"}', reasoning="Thought 4.")
        return strop.Reply(turn, strop.Usage(1))
    turn = strop.Message("assistant", "", tool_calls=(reader(request),), raw=raws[done])
    return strop.Reply(turn, strop.Usage(1))


def judge(verdict, why="It is so."):
    return strop.scripted({"reasoning": why, "verdict": verdict}, price=(1, 1))


def make_runs(dir):
    runs = {}

    def run(name, script="yes", program=QA, rows=ROWS, metric=None, price=(40, 40), **options):
        options = {"name": name, "dir": dir, "cache": False, "progress": False} | options
        llm = strop.scripted(script, price=price)
        runs[name] = strop.evaluate(
            program, rows, metric or strop.detect_match(), llm=llm, **options
        )
        return runs[name]

    lower = {"match": strop.detect_match()}
    lower["size"] = strop.metric_custom(size, higher_is_better=False)
    run("sized", fails_on_q1, metric={"size": lower["size"]})
    run("resized", metric={"size": lower["size"]}, price=(80, 80))
    run("both", fails_on_q1, metric=lower)
    run("strict", "no", QA.update({"instructions": PARAGRAPH}))
    edited = QA.update({"instructions": PARAGRAPH.replace("word300", "changed")})
    run("lenient", "no", edited, metric={"detect_match": lambda prediction, expected: True})
    run("sound", metric={"fragile": fragile, "match": strop.detect_match()})
    run("raising", "odd", metric={"fragile": fragile, "match": strop.detect_match()})
    run("parts", metric=fields)
    runs["twin"] = run("same", "no")
    run("same")

    two = strop.module("q -> kind: enum('bug', 'idea'), urgent: bool")
    labelled = [
        {"q": f"q{n}", "kind": ["bug", "idea"][n % 3 > 0], "urgent": n > 3} for n in range(12)
    ]
    f1 = {"f1": strop.metric_macro_f1(output="kind")}
    run("two", {"kind": "bug", "urgent": True}, two, labelled, f1)

    scale = {1: "baffling", 3: "muddled", 5: "clear"}
    judges = {
        "polite": strop.model_graded_rubric("Polite.", scorer_chat=judge("pass", "Kind words.")),
        "clear": strop.model_graded_rubric("Clear?", scale=scale, scorer_chat=judge(1, "Opaque.")),
    }
    sheet = strop.label_sheet(run("judged", metric=judges), 12)
    lines = sheet.read_text("utf-8-sig").splitlines()
    lines[1:] = [line.replace(',"","",', f',{n % 4 > 0},"",') for n, line in enumerate(lines[1:])]
    sheet.write_text("\n".join(lines))

    agent = strop.react("q -> a", tools=[read], max_iterations=30)
    run("agent", reader, agent, ROWS[:1])
    run("thinker", thinker, agent, ROWS[:1])
    noise = random.Random(0).randbytes
    photos = [{"photo": strop.Image(PIXEL + noise(10**6)), "target": x} for x in ("yes", "no")]
    run("photos", "yes", strop.module("photo: image -> a"), photos)
    bot = strop.module("history: history, message -> reply")
    talk = strop.conversation(bot, user=strop.scripted(customer, price=(1, 1)))
    run("talk", "On its way.", talk, [{"brief": "Find order 7."}], lambda prediction, expected: 1)
    cheap = [QA.update({"llm": strop.scripted(said, price=(1, 1))}) for said in ("yes", "no")]
    run("cascade", "yes", strop.cascade(cheap, QA), ROWS[:2])
    many = [{"q": f"q{n}", "target": "yes"} for n in range(120)]
    run("decided", rows=many, against=run("baseline", "no", rows=many))

    options = {"dir": dir, "cache": False, "progress": False}
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    stored = [{"output": turns, "cost": 0.25}]
    runs["stored"] = strop.score(stored, lambda prediction, expected: 1, name="stored", **options)
    runs["preferred"] = strop.prefer(
        runs["strict"], runs["sound"], "Kinder?", scorer_chat=judge("first"), **options
    ).judging
    with serve(lambda call: completion("yes")) as server, httpx.Client() as client:

        def app(q):
            turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": q}]
            body = {"model": "gpt-4o-mini", "messages": turns}
            reply = client.post(f"{server.url}/chat/completions", json=body).json()
            return reply["choices"][0]["message"]["content"]

        own = strop.module_fn("q -> a", app)
        runs["app"] = strop.evaluate(own, ROWS[:2], strop.detect_match(), name="app", **options)

    with batch_server.serve() as server, mock.patch.object(batch, "FIRST_POLL", 0.01):
        words, llm = [{"word": "w1", "target": "w1"}], server.llm()
        runs["batch"] = strop.evaluate(
            strop.module("word -> answer"),
            words,
            strop.detect_match(),
            llm=llm,
            batch=True,
            dir=dir,
        )

    mini = strop.scripted("yes", price=(1, 1))
    mini.name = "mini"
    lean = strop.compile(
        QA,
        strop.Cheaper([mini], margin=0.1),
        trainset=many,
        metric=strop.detect_match(),
        llm=strop.scripted("yes", price=(10, 10)),
        name="thrift",
        **options,
    )
    return runs | {"thrift": strop.optimization_result(lean)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # a batch needs the cache
        patch.setenv("STROP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        runs = make_runs(dir := tmp_path_factory.mktemp("features"))
    with strop.view(dir, browser=False, wait=False) as viewer:
        yield SimpleNamespace(url=viewer.url, runs=runs)


@pytest.fixture
def visit(page, folder):
    files = {name: quote(run.log_path.name) for name, run in folder.runs.items()}
    return lambda address="": page.goto(f"{folder.url}#/{address.format(**files)}")


def lines(page, table="Rows"):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def part(page, title):
    return page.locator(".part", has=page.get_by_role("heading", name=title, exact=True))


def test_runs_with_another_scorer_get_the_reason_and_no_verdict(page, visit, folder):
    visit("compare/{strict}/{lenient}")
    change = strop.compare(folder.runs["strict"], folder.runs["lenient"])
    expect(page.locator("h1")).to_have_text("lenient and strict are incomparable")
    expect(page.get_by_role("status")).to_contain_text(change.reason)
    expect(page.locator(".better")).to_have_count(0)


def test_one_changed_word_of_a_long_paragraph_is_in_view(page, visit):
    visit("compare/{strict}/{lenient}")
    expect(page.locator(".diff mark")).to_have_text(["word300", "changed"])
    expect(page.locator(".diff ins mark")).to_be_in_viewport()
    expect(page.locator(".diff ins")).not_to_contain_text("word100")
    page.locator(".diff ins button").first.click()
    expect(page.locator(".diff ins")).to_contain_text("word100")


def test_every_metric_is_compared_at_its_real_level_with_its_errors(page, visit, folder):
    visit("compare/{sound}/{raising}")
    expect(lines(page, "broken rows").first).to_contain_text("cannot read this")
    match = strop.compare(folder.runs["sound"], folder.runs["raising"]).metrics["match"]
    lines(page, "Metrics").filter(has_text="match").click()
    expect(page.get_by_role("heading", name="Difference on match")).to_be_visible()
    text = "{}97.5% interval {} to {}".format(*numbers(match.difference, *match.ci, signed=True))
    expect(page.locator(".verdict")).to_contain_text(text)


def test_where_lower_is_better_failures_sort_worst_and_digits_are_pythons(page, visit, folder):
    visit("run/{sized}?sort=-score")
    scores = lines(page).locator(".graded")
    worst = "15,049.0"
    expect(scores).to_have_text(
        [f"counts as {worst}", *[worst] * 4, *["0.9999"] * 3, *["0.000090"] * 4]
    )
    cost = dollars(folder.runs["sized"].usage.cost)
    expect(page.locator(".stat", has_text="Cost").locator(".value")).to_have_text(cost)
    page.get_by_role("searchbox").fill('"provider error"')
    expect(lines(page)).to_have_count(1)


def test_the_list_and_its_plot_show_the_direction(page, visit):
    visit("?q=size+complete")
    expect(lines(page, "Runs").locator(".scored")).to_contain_text(["lower is better"] * 2)
    expect(page.locator(".plot")).to_contain_text("lower is better")
    better, worse = (
        page.locator(f".point[aria-label^={name}] circle").bounding_box()["y"]
        for name in ("resized", "sized")
    )
    assert better < worse


def test_no_filter_is_hidden(page, visit):
    visit("run/{both}?grade=C")
    expect(lines(page)).to_have_count(11)
    page.get_by_role("link", name="size, lower is better").click()
    expect(lines(page)).to_have_count(12)
    visit("run/{both}?grade=C&metric=size")
    expect(page.get_by_role("link", name="Correct 0")).to_have_attribute("aria-current", "true")


def test_runs_of_one_name_keep_their_own_labels(page, visit, folder):
    old, new = (f"same #{folder.runs[name].log_path.stem[-6:]}" for name in ("twin", "same"))
    visit("?q=same")
    page.get_by_label(f"Select {old}").check()
    page.get_by_label(f"Select {new}").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h1")).to_have_text(f"{new} is better than {old}")
    page.get_by_role("button", name="Swap").click()
    expect(page.locator("h1")).to_have_text(f"{old} is worse than {new}")


def test_rows_that_are_not_applicable_and_named_scores(page, visit):
    visit("run/{parts}?grade=N&row=1")
    expect(lines(page).locator(".graded")).to_have_text(["n/a"] * 4)
    expect(page.locator(".stats")).to_contain_text("4 not applicable")
    expect(page.locator(".mark")).to_contain_text("not applicable")
    expect(page.get_by_role("list", name="Named scores")).to_contain_text("fields.cited0.750")


def test_macro_f1_and_a_matrix_for_each_closed_choice(page, visit, folder):
    visit("run/{two}")
    expect(page.locator(".stat").first).to_contain_text(f"{folder.runs['two'].mean_score:.3f}")
    expect(page.locator(".stat").first).to_contain_text("not a mean")
    page.get_by_role("link", name="Target idea, answered bug: 8").click()
    page.get_by_role("link", name="urgent", exact=True).click()
    page.get_by_role("link", name="Target false, answered true: 4").click()
    expect(lines(page)).to_have_count(4)


def test_judges_are_named_and_the_lowest_rating_is_not_correct(page, visit):
    visit("run/{judged}?row=1&metric=clear")
    expect(part(page, "Judge: polite")).to_contain_text("Kind words.")
    expect(part(page, "Judge: clear")).to_contain_text("Opaque.")
    expect(page.locator(".mark", has_text="clear").locator(".grade")).to_have_count(0)
    expect(lines(page).locator(".grade")).to_have_count(0)


def test_labels_give_a_calibration(page, visit, folder):
    visit("run/{judged}")
    page.get_by_role("link", name="Calibration").click()
    expect(page.locator(".facts dd").first).to_contain_text("0.750 (95% interval")
    expect(lines(page, "In dispute")).to_have_count(3)


def test_the_list_leads_from_a_judges_score_to_its_calibration(page, visit):
    visit("")
    page.get_by_role("link", name="labelled", exact=True).click()
    expect(page.locator(".facts dd").first).to_contain_text("0.750 (95% interval")


def test_a_long_agent_is_folded_and_its_timeline_stays_put(page, visit):
    visit("run/{agent}?row=1")
    expect(page.get_by_role("button", name="Show all 1,500 lines")).to_be_visible()
    assert page.locator(".panel .body").evaluate("body => body.scrollHeight") < 2 * 900
    call = page.locator(".call.tool").nth(20)
    call.click()
    expect(page.locator(".conversation")).to_contain_text("page20")
    expect(call).to_be_in_viewport()


def test_a_providers_reasoning_is_shown(page, visit):
    visit("run/{thinker}?row=1")
    page.get_by_text("earlier turns").click()
    expect(page.locator(".reasoning p")).to_have_text([f"Thought {n}." for n in range(5)])


def test_the_next_row_never_shows_the_last_ones_grade_and_images_enlarge(page, visit):
    visit("run/{photos}?row=1")
    expect(page.locator(".panel .mark")).to_contain_text("1.000")
    held = []
    page.route("**/data?at=samples*", lambda route: held.append(route))
    page.keyboard.press("j")
    expect(page.locator(".panel h2")).to_have_text("Row 2")
    expect(page.locator(".panel .mark")).to_have_count(0)
    while not held:
        page.wait_for_timeout(20)
    with page.expect_response("**/data?at=samples*") as answer:
        held[0].continue_()
    page.unroute("**/data?at=samples*")
    assert len(answer.value.json()["files"]) == 1
    page.locator(".picture").first.click()
    expect(page.get_by_role("dialog", name="Attached image")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".panel .mark")).to_contain_text("0.000")


def test_a_conversation_shows_its_turns_and_its_simulated_user(page, visit):
    visit("run/{talk}?row=1")
    expect(part(page, "Output").locator(".role")).to_have_text(["user", "assistant"] * 2)
    expect(part(page, "Output").locator("pre").first).to_have_css("unicode-bidi", "plaintext")
    expect(part(page, "Simulated user")).to_contain_text("Find order 7.")
    expect(page.locator(".stat", has_text="Cost")).to_contain_text("user $")


@pytest.mark.parametrize(
    ("address", "texts"),
    [
        ("run/{app}?row=1", ["Messages to", "gpt-4o-mini", "Be brief."]),
        ("run/{stored}?row=1", ["stored answers", "Stored conversation", "$0.2500"]),
        ("run/{cascade}", ["Escalated100%2 of 2"]),
        ("run/{cascade}?row=1", ["escalated", "discarded"]),
        ("run/{preferred}", ["12 tied, 12 of them flipped"]),
        ("run/{batch}?row=1", ["batched", "Latencynot reported", "$15.00"]),
        ("run/{decided}", ["Decided early"]),
        ("compare/{baseline}/{decided}", ["is better", "allows for stopping early"]),
        ("search/{thrift}", ["cheaper than the original", "for 1,000 calls: 90%"]),
    ],
)
def test_each_kind_of_run_says_what_is_particular_to_it(page, visit, address, texts):
    visit(address)
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def test_escape_and_reloading_return_to_the_place_in_the_list(page, visit):
    visit("?sort=name")
    last = lines(page, "Runs").last.get_by_role("link")
    last.click()
    expect(lines(page)).to_have_count(12)
    page.keyboard.press("Escape")
    expect(last).to_be_focused()
    expect(last).to_be_in_viewport()
    assert page.url.endswith("sort=name") and page.evaluate("scrollY") > 0
    page.reload()
    expect(last).to_be_in_viewport()


def test_a_resumed_run_updates_its_comparison_and_says_what_was_paid(page, viewer):
    def run(name, down=False, **options):
        def script(request):
            return strop.ProviderError("Down.") if down and request.text.startswith("a") else "yes"

        program, llm = (
            strop.pipeline(QA, strop.module("a -> b")),
            strop.scripted(script, price=(40, 40)),
        )
        options |= {"llm": llm, "name": name, "cache": False}
        return strop.evaluate(program, ROWS, strop.detect_match(), **options)

    old, new = run("old"), run("new", budget=strop.Budget(max_calls=1), concurrency=1)
    page.goto(f"{viewer.url}#/compare/{old.log_path.name}/{new.log_path.name}")
    expect(page.get_by_role("alert")).to_contain_text("has no scored rows")
    new = run("new", resume=run("new", down=True, resume=new))
    expect(page.locator(".verdict")).to_contain_text("12 unchanged")
    assert new.spent.cost > new.usage.cost
    page.goto(f"{viewer.url}#/run/{new.log_path.name}")
    expect(page.locator(".stats")).to_contain_text(f"{dollars(new.spent.cost)} paid")


def test_a_live_update_does_not_swallow_a_click(page, viewer):
    strop.evaluate(QA, ROWS, strop.detect_match(), llm=strop.scripted("yes"), name="first")
    page.goto(viewer.url)
    page.get_by_role("link", name="first").hover()
    page.mouse.down()
    strop.run_dataset(QA, ROWS, llm=strop.scripted("yes"), name="second")
    with page.expect_response(lambda response: "second" in response.text()):
        pass
    page.evaluate("new Promise(requestAnimationFrame)")
    page.mouse.up()
    expect(page.locator("h1")).to_have_text("first")


SEARCH = """
import time, strop
llm = strop.scripted(lambda request: print(flush=True) or time.sleep(600))
rows = [{"q": f"{n}", "a": "x"} for n in range(40)]
strop.compile(strop.module("q -> a"), strop.BootstrapFewShot(), rows, strop.detect_match(), llm=llm)
"""


def test_a_killed_search_is_shown_as_stopped(page, viewer):
    with subprocess.Popen([sys.executable, "-c", SEARCH], stdout=subprocess.PIPE) as search:
        try:
            search.stdout.readline()
            page.goto(viewer.url)
            lines(page, "Optimizations").click()
            expect(page.locator("h1 .tag")).to_have_text("running")
        finally:
            search.send_signal(signal.SIGKILL)
    expect(page.get_by_role("status").first).to_contain_text("Its process ended")


def test_an_export_of_many_runs_compares_them_and_labels_only_the_best(page, logs, monkeypatch):
    for n in range(12):
        llm = strop.scripted("yes" if n == 5 else "no", price=(n + 1, n + 1))
        strop.evaluate(QA, ROWS, strop.detect_match(), llm=llm, name=f"run{n}.", cache=False)
    monkeypatch.setattr(standalone, "_MOST_PAIRS", 21)
    exported = standalone.export_html([logs], "runs.html").absolute().as_uri()
    for first, said in ((3, "run5. is better than run3."), (0, "use strop view, or export just")):
        page.goto(exported)
        expect(page.locator(".point text")).to_have_text(["run5.", "run0."])
        page.get_by_label(f"Select run{first}.").check()
        page.get_by_label("Select run5.").check()
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("main")).to_contain_text(said)


def test_a_replayed_search_says_what_was_paid_and_its_lineage_keeps_its_place(page, viewer):
    grid = {"instructions": [f"Answer, please {n}." for n in range(30)]}
    with serve(lambda call: {"a": "yes"}) as server:
        options = {"llm": server.llm(price=(1e3, 1e3)), "progress": False}
        for _ in range(2):
            tuned = strop.optimize_grid(QA, ROWS[:2], strop.detect_match(), grid, **options)
    result = strop.optimization_result(tuned)
    page.goto(f"{viewer.url}#/search/{result.log_path.name}")
    total = page.locator(".spend tr", has_text="total")
    expect(total).to_contain_text(f"{dollars(result.usage.cost)}$0.00")
    last = page.locator(".lineage .point").last
    last.evaluate("point => point.scrollIntoView()")  # as Playwright cannot in Firefox
    last.locator("text").click()  # nor does it find the middle of an SVG link there
    expect(page.locator(".lineage .point").last).to_have_class(re.compile("current"))
    assert page.locator(".lineage").evaluate("tree => tree.scrollLeft") > 0


def test_a_score_that_failures_may_flatter_is_marked(page, viewer):
    error = strop.metric_custom(lambda got, row: 0, higher_is_better=False)
    run = strop.evaluate(QA, ROWS, error, llm=strop.scripted(fails_on_q1))
    assert "perhaps too good" in str(run)
    page.goto(viewer.url)
    expect(page.locator(".scored")).to_contain_text("flattered by failures")
