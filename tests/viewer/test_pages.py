"""The pages in real Chromium, on scripted runs. Most are tested both served and exported."""

import base64
import gzip
import re
import threading
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

import strop
from strop.viewer import follower
from strop.viewer.standalone import export_html

expect.set_options(timeout=20_000)

ROUTE = strop.module(
    "ticket -> topic: enum('bill', 'bug', 'idea')", instructions="Sort this short ticket by topic."
)
TOPICS = ["bill", "bug", "idea"]
TICKETS = [
    {"ticket": f"Ticket {n} on a {TOPICS[n % 3]}", "target": TOPICS[n % 3]} for n in range(60)
]
MARKUP = '</script><img src=x onerror="document.title=1"><b>bold</b>'
PIXEL = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def weak(request):
    """Calls every idea a bug, and fails on ticket 4."""
    if "Ticket 4 " in request.text:
        return strop.ProviderError("The provider is down.")
    return request.text.split()[-1].replace("idea", "bug")


def strong(request):
    return "idea" if "Ticket 0 " in request.text else request.text.split()[-1]


def learns_from_demos(request):
    return strong(request) if len(request.messages) > 2 else "bug"


def agent(request):
    asked = (request.schema or {}).get("properties", {})
    if "verdict" in asked:
        return {"reasoning": "The counts agree.", "verdict": "correct"}
    if "query" in asked:
        return "widgets"
    return strop.ToolCall("1", "stock", '{"item": "widget"}') if len(request.turns) == 1 else "42"


def stock(item: str) -> int:
    """How many there are."""
    return 42


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    dir = tmp_path_factory.mktemp("private-folder")

    def run(name, script, program=ROUTE, rows=TICKETS, metric=None, price=(1, 1), **options):
        llm, metric = strop.scripted(script, price=price), metric or strop.detect_match()
        options |= {"name": name, "dir": dir, "cache": False}
        return strop.evaluate(program, rows, metric, llm=llm, **options)

    edited = ROUTE.update({"instructions": "Sort this support ticket by topic."})
    steps = strop.pipeline(strop.module("q -> query"), strop.react("query -> a", tools=[stock]))
    judges = {"judge": strop.model_graded_qa(), "length": lambda prediction, expected: 0.25}
    odd = [{"id": MARKUP, "q": MARKUP, "target": "x", MARKUP: 2**63 - 1}]
    runs = {
        "weak": run("weak", weak, epochs=2),
        "strong": run("strong", strong, edited),
        "cut": run("cut", strong, price=None, budget=strop.Budget(max_calls=15)),
        "agent": run("agent", agent, steps, [{"q": "How many?", "target": "42"}], judges),
        "odd": run(MARKUP, {"a": f"{MARKUP}\x1b[2J\u202e"}, strop.module("q -> a"), odd),
    }
    tuned = strop.compile(
        ROUTE,
        strop.BootstrapFewShotWithRandomSearch(),
        trainset=TICKETS[:9],
        valset=TICKETS[9:30],
        testset=TICKETS[30:],
        metric=strop.detect_match(),
        llm=strop.scripted(learns_from_demos),
        name="tuning",
        dir=dir,
        cache=False,
        progress=False,
    )
    (dir / "broken.jsonl").write_text("{")
    with strop.view(dir, browser=False, wait=False) as viewer:
        file = export_html([dir], tmp_path_factory.mktemp("out") / "runs.html")
        yield SimpleNamespace(
            dir=dir,
            file=file,
            runs=runs,
            search=strop.optimization_result(tuned),
            served=viewer.url,
            exported=file.as_uri(),
        )


@pytest.fixture(params=["served", "exported"])
def visit(request, page, folder):
    def go(address=""):
        files = {name: quote(run.log_path.name) for name, run in folder.runs.items()}
        page.goto(f"{getattr(folder, request.param)}#/{address.format(**files)}")

    return go


served_only = pytest.mark.parametrize("visit", ["served"], indirect=True)


def lines(page, table="Rows"):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def expect_samples(page, count):
    expect(page.locator(".pager .note")).to_have_text(f"{count} of 120 samples")


def test_the_list_shows_each_run_as_it_is(page, visit, folder):
    visit()
    run, row = folder.runs["weak"], lines(page, "Runs").filter(has_text="weak")
    expect(row).to_contain_text(f"{run.mean_score:.3f}{run.ci[0]:.3f} to {run.ci[1]:.3f}")
    expect(row.locator(".bad")).to_have_text("2")
    cut = lines(page, "Runs").filter(has_text="cut")
    expect(cut).to_contain_text("partial · 25%")
    expect(cut).to_contain_text("unknown")
    expect(page.locator(".problems")).to_be_in_viewport()
    expect(page.locator(".problems")).to_contain_text("broken.jsonl does not begin like")

    expect(page.locator(".plot .point")).to_have_count(2)
    expect(page.get_by_text("Not shown: 1 run of unknown cost")).to_be_visible()
    page.get_by_role("link", name="Tokens", exact=True).first.click()
    expect(page.locator(".plot .point.hollow")).to_contain_text("cut (partial)")


def test_rows_are_filtered_by_grade_error_epoch_and_words(page, visit):
    visit("run/{weak}")
    page.get_by_role("link", name="Incorrect 42").click()
    expect_samples(page, 42)
    page.get_by_label("epoch", exact=True).select_option("2")
    expect_samples(page, 21)
    page.get_by_label("error", exact=True).select_option("none")
    expect_samples(page, 20)
    page.get_by_role("searchbox").fill('IDEA "ticket 5"')
    expect(lines(page).locator(".id")).to_have_text([f"{n} · 2" for n in (6, 51, 54, 57, 60)])
    page.reload()
    expect_samples(page, 5)
    page.get_by_role("searchbox").fill("(.*")
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.locator(".pager")).to_contain_text("1–50 of 120")


def test_a_cell_of_the_confusion_matrix_filters_the_rows(page, visit):
    visit("run/{weak}")
    expect(page.locator(".matrix tr").nth(2)).to_have_text("bug·38·295%")
    page.get_by_role("link", name="Target bug, answered (failed): 2 samples").click()
    expect(lines(page)).to_contain_text(["provider error"] * 2)
    page.go_back()
    page.get_by_role("link", name="Target idea, answered bug").click()
    expect_samples(page, 40)


@served_only
def test_columns_sort_by_number_with_failures_lowest(page, visit):
    visit("run/{weak}?sort=-id")
    expect(lines(page).first).to_contain_text("Ticket 59")
    page.get_by_role("link", name="score", exact=True).click()
    expect(lines(page).first).to_contain_text("Ticket 4 ")
    page.get_by_role("link", name="score", exact=True).click()
    expect(lines(page).first).to_contain_text("Ticket 0 ")


@served_only
def test_the_spread_is_that_of_the_rows_shown(page, visit, folder):
    visit("run/{strong}?q=%22Ticket+7+%22")
    tokens = folder.runs["strong"].trace(8).metadata.total_tokens
    figures = page.locator(".spread", has_text="Tokens").locator("b")
    expect(figures).to_have_text([str(tokens)] * 3)


def test_a_row_shows_its_trace_its_messages_and_its_judge(page, visit, folder):
    visit("run/{agent}?row=1")
    trace = folder.runs["agent"].trace(1)
    expect(page.locator(".mark").first).to_contain_text("The counts agree.")
    expect(page.locator(".call .kind")).to_have_text([event.kind for event in trace.events])
    depths = page.locator(".call").evaluate_all(
        "calls => calls.map((call) => call.style.getPropertyValue('--depth')).join('')"
    )
    assert depths == "0121222"
    page.locator(".call.model").first.click()
    for part, messages in (("Trace", trace.events[2].messages), ("Judge", trace.judge_messages)):
        said = page.locator(".part", has=page.get_by_role("heading", name=part))
        expect(said.locator(".said > pre")).to_have_text([each.content for each in messages])
    page.locator(".call.tool").click()
    expect(page.locator(".conversation").first).to_contain_text("givenitemwidgetreturned42")


@served_only
def test_another_metric_can_be_chosen(page, visit):
    visit("run/{agent}")
    page.get_by_role("link", name="length").click()
    expect(lines(page).get_by_role("img", name="Partial credit")).to_be_visible()


def test_two_runs_show_the_verdict_the_flipped_rows_and_the_diff(page, visit, folder):
    visit()
    page.get_by_label("Select strong").check()
    page.get_by_label("Select weak").check()
    page.get_by_role("button", name="Compare").click()
    change = strop.compare(folder.runs["weak"], folder.runs["strong"])
    expect(page.locator("h1")).to_have_text("strong is better than weak")
    expect(page.locator(".verdict")).to_contain_text(
        f"{change.difference:+.3f}95% interval {change.ci[0]:+.3f} to {change.ci[1]:+.3f}"
    )
    expect(page.locator(".diff mark")).to_have_text(["short", "support"])
    expect(lines(page, "broken rows").locator(".answer")).to_have_text(["bill1.000", "idea0.000"])
    page.get_by_role("link", name="Fixed 21").click()
    expect(lines(page, "fixed rows")).to_have_count(21)
    page.get_by_role("link", name="The provider is down").click()
    expect(page.locator(".panel")).to_contain_text("Ticket 4 on a bug")


@served_only
def test_a_partial_run_is_marked_wherever_it_shows(page, visit):
    visit("run/{cut}")
    expect(page.get_by_role("status")).to_contain_text("Partial run. 15 of 60 samples finished")
    expect(page.locator(".stat", has_text="Cost")).to_contain_text("unknown")
    visit("compare/{strong}/{cut}")
    expect(page.get_by_role("status")).to_contain_text("cut is partial")
    expect(page.locator(".sides .tag")).to_have_text("partial")


def test_a_search_shows_its_held_out_gain_its_lineage_and_each_diff(page, visit, folder):
    visit()
    page.get_by_role("link", name="tuning").click()
    expect(page.locator(".figure")).to_have_text(f"{folder.search.held_out.difference:+.3f}")
    record = folder.search.record
    scored = [trial for trial in record.trials if trial.score is not None]
    expect(page.locator(".plot .point")).to_have_count(len(scored))
    expect(page.locator(".lineage .point")).to_have_count(len(record.trials))
    expect(page.locator(".lineage .chosen text")).to_have_text(str(record.chosen))
    demos = folder.search.program(record.chosen).demos
    expect(page.locator(".diff ins")).to_contain_text([demo["ticket"] for demo in demos])
    page.locator(".lineage .point").first.click()
    expect(page.get_by_role("heading", name="Candidate 0")).to_be_visible()


def test_whatever_a_log_holds_is_shown_as_text(page, visit):
    visit()
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    lines(page).first.click()
    expect(page.locator(".panel h2")).to_have_text(f"Row {MARKUP}")
    expect(page.locator(".pair")).to_contain_text(f"{MARKUP}\\u001b[2J\\u202e")
    expect(page.locator(".panel")).to_contain_text(f"{MARKUP}{2**63 - 1}")
    expect(page.locator("img")).to_have_count(0)
    expect(page).to_have_title(f"{MARKUP} · strop")


@served_only
def test_it_works_by_keyboard_alone(page, visit):
    visit()
    expect(lines(page, "Runs")).to_have_count(5)
    page.keyboard.press("/")
    page.keyboard.type("weak")
    expect(lines(page, "Runs")).to_have_count(1)
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(lines(page)).to_have_count(50)
    for key in ("j", "j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".panel")).to_contain_text("Ticket 1 on a bug")
    page.keyboard.press("k")
    expect(page.locator(".panel")).to_contain_text("Ticket 0 on a bill")
    page.keyboard.press("Escape")
    expect(lines(page).nth(1).get_by_role("link")).to_be_focused()
    page.keyboard.press("]")
    expect(page.locator(".pager")).to_contain_text("51–100")
    page.keyboard.press("Escape")
    expect(page.locator("h1")).to_have_text("Runs")


@served_only
def test_the_theme_can_be_switched_and_is_remembered(page, visit):
    visit()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 248)")
    page.get_by_role("button", name="Light or dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 20)")


def test_an_address_that_leads_nowhere_says_why(page, visit):
    for address, why in {
        "nonsense/%": "There is nothing at this address",
        "run/gone.jsonl": re.compile("There is no 'gone.jsonl'|does not hold that page"),
        "run/{weak}?row=999": "There is no row 999",
        "compare/{weak}/{agent}": "share no rows",
    }.items():
        visit(address)
        expect(page.locator("main")).to_contain_text(why)


def test_an_export_fetches_nothing_and_names_no_folder(page, folder):
    page.goto(folder.exported)
    expect(lines(page, "Runs")).to_have_count(5)
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0
    policy = page.locator("meta[http-equiv]").get_attribute("content")
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy and "connect-src" not in policy
    packed = re.findall(r'data-address="[^"]*">([^<]*)<', folder.file.read_text("utf-8"))
    held = b"".join(gzip.decompress(base64.b64decode(each)) for each in packed)
    assert b"Ticket 59" in held and folder.dir.name.encode() not in held


def test_a_running_evaluation_updates_live(page, viewer):
    page.goto(viewer.url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    allowed = threading.Semaphore(2)
    llm = strop.scripted(lambda request: allowed.acquire(timeout=60) and strong(request))
    arguments, options = (ROUTE, TICKETS[:5], strop.detect_match()), {"llm": llm, "name": "live"}
    running = threading.Thread(target=strop.evaluate, args=arguments, kwargs=options)
    running.start()
    try:
        expect(lines(page, "Runs")).to_contain_text("running · 40%")
        page.get_by_role("link", name="live").click()
        expect(lines(page)).to_have_count(2)
    finally:
        allowed.release(3)
        running.join()
    expect(lines(page)).to_have_count(5)
    expect(page.locator("h1")).to_have_text("live")
    expect(page.locator(".stat .value").first).to_have_text("0.800")
    viewer.close()
    expect(page.get_by_role("alert")).to_contain_text("The viewer has stopped")
    expect(lines(page)).to_have_count(5)


def test_a_run_read_in_pieces_follows_when_it_is_resumed(page, viewer, monkeypatch):
    monkeypatch.setattr(follower, "PIECE", 4)
    down = True
    llm = strop.scripted(lambda request: (weak if down else strong)(request))
    log = strop.evaluate(ROUTE, TICKETS[:10], strop.detect_match(), llm=llm).log_path
    page.goto(f"{viewer.url}#/run/{log.name}?row=5")
    expect(lines(page).locator(".id")).to_have_text([str(n) for n in range(1, 11)])
    expect(page.locator(".panel")).to_contain_text("The provider is down")
    down = False
    strop.evaluate(ROUTE, TICKETS[:10], strop.detect_match(), llm=llm, resume=log)
    expect(page.locator(".panel .mark")).to_contain_text("1.000")
    expect(page.locator(".stat .value").first).to_have_text("0.700")
    expect(lines(page).locator(".bad")).to_have_count(0)
    expect(lines(page)).to_have_count(10)


def test_a_damaged_line_costs_only_its_own_row(page, viewer):
    log = strop.evaluate(
        ROUTE, TICKETS[:4], strop.detect_match(), llm=strop.scripted(strong)
    ).log_path
    log.write_text(log.read_text().replace('"row":2,', '"row":,'))
    page.goto(f"{viewer.url}#/run/{log.name}")
    expect(lines(page).locator(".id")).to_have_text(["1", "2", "4"])
    expect(page.get_by_role("status")).to_contain_text(["Partial run", "Skipped 1 damaged line"])


def test_answers_without_scores_show_with_their_images(page, viewer, logs):
    program = strop.module("photo: image -> caption")
    rows = [{"photo": strop.Image(PIXEL)}]
    strop.run_dataset(program, rows, llm=strop.scripted("A dot."))
    page.goto(viewer.url)
    expect(lines(page, "Runs")).to_contain_text("no score")
    lines(page, "Runs").click()
    lines(page).click()
    expect(page.locator(".panel")).to_contain_text("A dot.")
    expect(page.locator(".panel img").last).to_have_js_property("naturalWidth", 1)


def test_a_high_score_is_not_called_correct_where_lower_is_better(page, viewer):
    metric = strop.metric_custom(lambda prediction, expected: 7, higher_is_better=False)
    log = strop.evaluate(ROUTE, TICKETS[:2], metric, llm=strop.scripted(strong)).log_path
    page.goto(f"{viewer.url}#/run/{log.name}")
    expect(page.locator(".stats")).to_contain_text("lower is better7.000")
    expect(page.locator(".grade")).to_have_count(0)
