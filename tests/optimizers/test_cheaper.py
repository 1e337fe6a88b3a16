import json

import pytest
from sorting_world import right, rows, solve, sorter, tune, writer

import strop
from strop.search.record import read_search

KNOWING = "Mind the tool. Mind the bird."


def model(name, price, wrong=lambda n: False, says="bird"):
    """Right on every row but those that `wrong` picks by their number."""

    async def answer(request):
        kind, number = request.text.split()[-2:]
        return ("fruit" if kind == says else says) if wrong(int(number)) else kind

    llm = strop.scripted(answer, price=price and (price, price))
    llm.name = name
    return llm


def learner(price):
    async def answer(request):
        return solve(request)

    return strop.scripted(answer, price=(price, price))


def search(llms, count=240, program=sorter, big=None, metric=right, settings=(), **options):
    optimizer = strop.Cheaper(llms, **{"margin": 0.05, **dict(settings)})
    options = {"llm": big or model("big", 10), "concurrency": 16} | options
    return tune(program, optimizer, rows(count), metric, **options)


def unreliable_pair():
    return [model("a", 0.1, lambda n: n % 10 == 0), model("b", 0.1, lambda n: n % 10 == 5)]


def test_the_cheapest_model_that_holds_is_returned_with_its_figures():
    mini, tiny = model("mini", 1), model("tiny", 0.1, lambda n: n % 2)
    dear = model("dear", 50)
    lean, result = search([dear, tiny, mini], log=True)
    assert (lean.llm, lean.demos, result.verdict) == (mini, (), "cheaper")
    assert lean(thing="tool 1").kind == "tool"
    saving = result.saving
    assert saving.ci[0] < saving.share < saving.ci[1]
    assert saving.share == pytest.approx(0.9)
    assert 0 < saving.worst_loss["detect_match"] < 0.05
    assert result.held_out.rows == 160
    assert saving.payback == pytest.approx(result.usage.cost / (0.9 * saving.before), abs=1)
    assert len(dear.requests) <= 32
    assert read_search(result.log_path).saving == saving
    assert f"paid for itself after {saving.payback:,} calls" in str(result)


def test_a_cheaper_model_is_taught_by_the_originals_runs():
    lean, result = search([student := learner(1)])
    assert (lean.llm, len(lean.demos), result.verdict) == (student, 4, "cheaper")


def test_demos_and_words_that_change_nothing_are_cut():
    program = sorter.update({"instructions": KNOWING + " Take care." * 30, "demos": rows(6, 900)})
    settings = {"prompt_model": writer(KNOWING)}
    lean, result = search([], program=program, big=learner(10), settings=settings)
    assert (lean.instructions, lean.demos, result.verdict) == (KNOWING, (), "cheaper")
    assert result.saving.payback is None  # the writer has no price


def test_a_cascade_is_found_and_loads_with_its_models(tmp_path):
    (a, b), big = unreliable_pair(), model("big", 10)
    lean, result = search([a, b], big=big)
    assert [each.llm for each in lean.predictors().values()] == [a, b, big]
    assert result.saving.share == pytest.approx(0.78, abs=0.06)
    lean.save(path := tmp_path / "lean.json")
    assert strop.Cheaper.load(sorter, path, [big, b, a]) == lean
    with pytest.raises(strop.ConfigError, match=r"runs on .*'big'"):
        strop.Cheaper.load(sorter, path, [a, b])
    with pytest.raises(strop.StorageError, match=r"Cheaper\.load"):
        sorter.load(path)


def test_a_result_loads_on_no_other_model_than_the_confirmed_one(tmp_path):
    mini, big = model("mini", 1), model("big", 10)
    search([mini], 150, big=big)[0].save(path := tmp_path / "lean.json")
    for _ in "saved", "and saved again":
        for program in sorter, sorter.update({"llm": big}):
            with pytest.raises(strop.StorageError, match=r"Cheaper\.load"):
                program.load(path)
        with pytest.raises(strop.ConfigError, match=r"runs on .*'mini'.*given: .*'big'"):
            strop.Cheaper.load(sorter, path, [big])
        assert sorter.update({"llm": mini}).load(path).llm is mini
        assert strop.Cheaper.load(sorter.update({"llm": mini}), path, []).llm is mini
        strop.Cheaper.load(sorter, path, [big, mini]).save(path)


@pytest.mark.parametrize(("metric", "margin"), [(right, 3), (lambda p, e: 0.0, 0.05)])
def test_a_margin_that_any_program_would_pass_shows_nothing(metric, margin):
    poor = model("poor", 1, lambda n: n % 2)
    lean, result = search([poor], 150, metric=metric, settings={"margin": margin})
    assert (lean.llm.name, result.verdict) == ("big", "unchanged")
    assert "always scores 0" in result.notes[-1]


def outage(n):
    if n >= 900 and n % 4 == 0:
        raise strop.ProviderError("down")


def test_the_originals_outages_do_not_hide_a_loss():
    mini, settings = model("mini", 1, lambda n: n % 20 == 1), {"margin": 0.2}
    test = rows(120, 900)
    _, result = search([mini], 60, big=model("big", 10, outage), testset=test, settings=settings)
    assert result.saving.worst_loss["detect_match"] > 4 / 90
    assert "covers 90 of the 120" in result.notes[-1]


def test_no_key_or_address_is_saved_and_settings_must_match(tmp_path):
    access = {"api_key": "sk-0123456789abcdefghij", "base_url": "http://localhost:9/v1"}
    cold, warm = (strop.chat("openai/mini", temperature=t, **access) for t in (0, 1))
    sorter.update({"llm": cold}).save(path := tmp_path / "lean.json")
    assert not any(value in path.read_text() for value in access.values())
    assert strop.Cheaper.load(sorter, path, [warm, cold]).llm is cold
    with pytest.raises(strop.ConfigError, match="exactly one model"):
        strop.Cheaper.load(sorter, path, [warm])


def test_with_too_few_rows_the_original_is_returned_with_the_rows_it_would_take():
    lean, result = search([model("mini", 1)], count=45, big=(big := model("big", 10)))
    assert (lean.llm, result.verdict, result.saving.holds) == (big, "unchanged", False)
    assert f"about {result.saving.rows_needed} held-out rows" in str(result)
    again = search([model("mini", 1)], 45, testset=rows(result.saving.rows_needed, 900))[1]
    assert again.verdict == "cheaper"


def test_a_loss_that_shows_only_on_held_out_rows_gives_the_original():
    mini = model("mini", 1, lambda n: n >= 900 and n % 5 == 0)
    lean, result = search([mini], 60, testset=rows(100, 900))
    assert (lean.llm.name, result.verdict, result.saving.rows_needed) == ("big", "unchanged", None)


def test_a_small_real_loss_within_the_margin_is_accepted():
    mini = model("mini", 1, lambda n: n % 10 == 0)
    lean, result = search([mini], settings={"margin": 0.25})
    assert (lean.llm, result.held_out.verdict, result.verdict) == (mini, "worse", "cheaper")


def test_every_metric_must_hold_unless_the_margin_names_some():
    mini, metrics = model("mini", 1, lambda n: n % 2), {"any": lambda p, e: 1.0, "right": right}
    _, result = search([mini], 150, metric=metrics)
    assert (result.verdict, result.saving) == ("unchanged", None)
    assert "nothing had a known, lower cost" in result.notes[0]
    _, result = search([mini], 150, metric=metrics, settings={"margin": {"any": 0.05}})
    assert result.verdict == "cheaper"


def test_a_model_that_reports_no_tokens_is_not_taken_for_free():
    def silent(request):
        said = json.dumps({"kind": request.text.split()[-2]})
        return strop.Reply(strop.Message("assistant", said), strop.Usage(1))

    assert search([strop.scripted(silent, price=(1, 1))], 90)[1].verdict == "unchanged"


@pytest.mark.parametrize(("calls", "verdict"), [(30, "unchanged"), (600, "cheaper")])
def test_a_budget_is_kept_and_never_gives_an_unconfirmed_program(calls, verdict):
    lean, result = search([model("mini", 1)], 300, budget=strop.Budget(max_calls=calls))
    assert result.usage.calls <= calls
    assert (result.verdict, lean.llm.name == "big") == (verdict, verdict == "unchanged")


def test_frozen_parts_keep_the_originals_model():
    first = strop.module("thing -> word", llm=strop.scripted("tool 1", price=(1, 1)))
    last = strop.module("word -> kind: enum('fruit', 'tool', 'bird')")
    program, mini = strop.pipeline(strop.frozen(first), last), model("mini", 1)
    lean, _ = search([mini], program=program)
    assert [each.llm for each in lean.predictors().values()] == [first.llm, mini]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: strop.Cheaper([model("local", None)]), "needs a price for local"),
        (lambda: strop.Cheaper("openai/mini"), "list of models"),
        (lambda: strop.Cheaper(margin=-0.1), "size of a loss"),
        (lambda: strop.Cheaper(margin={"f1": 0.1}), "f1"),
        (lambda: strop.BetterTogether([strop.Cheaper()]), "cannot be a stage"),
    ],
)
def test_mistakes_show_before_anything_is_spent(make, message):
    big = model("big", 10)
    with pytest.raises(strop.StropError, match=message):
        tune(sorter, make(), rows(90), llm=big)
    assert not big.requests
