import pytest

import strop

ROWS = [{"n": str(n), "target": "yes"} for n in range(300)]


def run(name, price, misses):
    async def answer(request):
        return "no" if int(request.text.split()[-1]) < misses else "yes"

    llm = strop.scripted(answer, price=price and (price, price))
    program = strop.module("n -> answer")
    return strop.evaluate(program, ROWS, strop.detect_match(), llm=llm, name=name, progress=False)


def test_the_cheapest_must_be_shown_to_be_within_the_margin_and_have_a_price():
    runs = run("big", 10, 0), run("mid", 2, 0), run("near", 1, 4), run("tiny", 0.1, 90)
    ranking = strop.compare(*runs, run("local", None, 0))
    assert ranking.cheapest().label == "mid"
    assert ranking.cheapest(0.1).label == "near"
    assert ranking.cheapest(0.001).label == "big"
    assert ranking.to_dict()["cheapest"] == 1
    text = " ".join(str(ranking).split())
    assert "mid, which is shown to be within 0.03 on detect_match of the leader, at 20%" in text
    assert "near is cheaper and not shown to be worse" in text
    assert "1 of the runs, which may be cheaper" in text


def test_without_prices_none_is_the_cheapest():
    ranking = strop.compare(*(run(name, None, 0) for name in "abc"))
    assert ranking.cheapest() is None
    assert "cheapest" not in str(ranking)


def test_a_row_that_the_provider_failed_is_not_a_free_answer():
    def answer(request):
        if int(request.text.split()[-1]) % 2:
            raise strop.ProviderError("down")
        return "yes"

    llm, program = strop.scripted(answer, price=(10, 10)), strop.module("n -> answer")
    patchy = strop.evaluate(program, ROWS, strop.detect_match(), llm=llm, progress=False)
    whole, half = strop.compare(run("big", 10, 0), patchy).usage["cost"]
    assert half == pytest.approx(whole)
    best = strop.optimize_grid(program, ROWS[:40], strop.detect_match(), {"seed": [1, 2]}, llm=llm)
    assert strop.optimization_result(best).trials.cost_per_row[0] == pytest.approx(whole)
