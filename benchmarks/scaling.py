"""Seconds for each feature at its usual size and at ten times that, with scripted models.

    python benchmarks/scaling.py [--seed N] [WORD ...]

Words choose the cases whose names hold them. A case takes a factor, sets itself up, and returns the
work to time. What grows is the rows, unless its name says otherwise. Another seed gives other data.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from functools import partial
from pathlib import Path

import pandas as pd

import strop

ROWS = 300
WORDS = "my order card app was late twice charged cannot open since the last update please help"
QUIET = {"progress": False}
rng = random.Random()


def labels(count=5):
    return [f"topic {n}" for n in range(count)]


def rows(k, classes=5):
    texts = (" ".join(rng.choices(WORDS.split(), k=rng.randint(5, 40))) for _ in range(ROWS * k))
    return [{"text": text, "target": rng.choice(labels(classes))} for text in texts]


def classifier(classes=5):
    return strop.module(f"text -> topic: enum({', '.join(map(repr, labels(classes)))})")


def model(data, right=0.7, price=(1, 1), name="scripted"):
    """Right on about that share of the rows, and always the same on one row."""
    known = list({row["target"]: None for row in data})
    said = {r["text"]: r["target"] if rng.random() < right else rng.choice(known) for r in data}

    async def answer(request):
        text = said[request.turns[0].content.removeprefix("text: ")]
        return {"runner_up": known[0], "probability": 0.6} if len(request.turns) > 1 else text

    llm = strop.scripted(answer, price=price)
    llm.name = name
    return llm


def judge(*verdicts):
    async def answer(request):
        return {"reasoning": "It reads so.", "verdict": rng.choice(verdicts)}

    return strop.scripted(answer)


def run(data, metric=None, classes=5, right=0.7, **options):
    llm, metric = model(data, right), metric or strop.detect_match()
    return partial(strop.evaluate, classifier(classes), data, metric, llm=llm, **QUIET, **options)


def judged(k):
    rubric = strop.model_graded_rubric("It is apt.", scorer_chat=judge("pass", "pass", "fail"))
    done = run(rows(k), {"apt": rubric})()
    sheet = strop.label_sheet(done, 100 * k)
    pd.read_csv(sheet).assign(label=rng.choices([0, 1], k=100 * k)).to_csv(sheet, index=False)
    return done


def runs(k, count=2, **options):
    data = rows(k, options.get("classes", 5))
    return [run(data, name=f"run {n}", **options)() for n in range(count)]


def traffic(k):
    lines = (json.dumps(row | {"reply": rng.choice(labels())}) for row in rows(k))
    Path("traffic.jsonl").write_text("\n".join(lines))
    return "traffic.jsonl"


def conversations(k, turns):
    async def speak(request):
        return "Tell me more."

    llm = strop.scripted(speak)
    chat = strop.conversation(strop.module("history: history -> reply"), user=llm, max_turns=turns)
    briefs = [{"brief": row["text"]} for row in rows(k)[::10]]
    return partial(strop.evaluate, chat, briefs, lambda got, row: True, llm=llm, **QUIET)


def search(k, optimizer, program=None):
    data = rows(k)
    optimizer = optimizer(data) if callable(optimizer) else optimizer
    arguments = program or classifier(), optimizer, data, strop.detect_match()
    return partial(strop.compile, *arguments, llm=model(data, price=(9, 9)), **QUIET)


def stopping(k):
    data = rows(k)
    return run(data, against=run(data)())


def shown(work):
    return lambda: str(work())


def command(*words):
    line = [sys.executable, "-m", "strop", *map(str, words)]
    return partial(subprocess.run, line, check=True, capture_output=True)


def viewer(*address):
    """The data of one page, from a server that has read nothing yet."""
    query = urllib.parse.urlencode({"at": address}, doseq=True)

    def work():
        with strop.view(browser=False, wait=False) as server:
            page = json.load(urllib.request.urlopen(f"{server.url}data?{query}"))
        assert "problem" not in page, page

    return work


def files(done):
    return [each.log_path.name for each in done]


F1, MATCH = strop.metric_macro_f1(), strop.detect_match()
REWRITE = strop.scripted({"diagnosis": "Vague.", "revised_instructions": "Name the topic."})
CASES = {
    "`score`": lambda k: shown(partial(strop.score, traffic(k), MATCH, output="reply", **QUIET)),
    "Macro-F1": lambda k: shown(run(rows(k), F1)),
    "Macro-F1, by labels": lambda k: shown(run(rows(3, 8 * k), F1, 8 * k)),
    "`evaluate`, by labels": lambda k: shown(run(rows(3, 50 * k), None, 50 * k)),
    "`evaluate`, by epochs": lambda k: shown(run(rows(1), epochs=3 * k)),
    "`pass_at_k`, by epochs": lambda k: run(rows(1), epochs=3 * k)().pass_at_k,
    "`against=`": lambda k: shown(stopping(k)),
    "`conversation`": lambda k: conversations(k, 4),
    "`conversation`, by turns": lambda k: conversations(1, 4 * k),
    "`compare`": lambda k: shown(partial(strop.compare, *runs(k))),
    "`compare` on macro-F1": lambda k: shown(partial(strop.compare, *runs(k, metric=F1))),
    "A ranking, by runs": lambda k: shown(partial(strop.compare, *runs(1, 4 * k))),
    "`prefer`": lambda k: shown(
        partial(strop.prefer, *runs(k), "Apt?", scorer_chat=judge("first", "second"), **QUIET)
    ),
    "`calibrate`": lambda k: shown(partial(strop.calibrate, judged(k))),
    "`Omni`": lambda k: search(k, strop.Omni(REWRITE)),
    "`ReAnchor`": lambda k: search(k, strop.ReAnchor(), strop.with_decisions(classifier())),
    "`Cheaper`": lambda k: search(
        k, lambda data: strop.Cheaper([model(data, name=name) for name in "ab"], margin=0.03)
    ),
    "`strop score`": lambda k: command("score", traffic(k), "--output", "reply"),
    "`strop compare`": lambda k: command("compare", *(each.log_path for each in runs(k))),
    "`strop calibrate`": lambda k: command("calibrate", judged(k).log_path),
    "`strop export`": lambda k: runs(k) and command("export", "logs", "--html", "runs.html"),
    "Viewer: the list, by runs": lambda k: runs(1, 4 * k) and viewer("index"),
    "Viewer: a comparison": lambda k: viewer("compare", *files(runs(k))),
    "Viewer: the next answer to label": lambda k: viewer("label", *files([judged(k)]), "apt", ""),
    "Viewer: a calibration": lambda k: viewer("calibration", *files([judged(k)]), "apt"),
}


def seconds(case, factor):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ |= {"STROP_CACHE_DIR": folder, "STROP_LOG_DIR": ""}
        work = case(factor)
        began = time.perf_counter()
        work()
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rng.seed(given.seed)
    print("| Seconds | Usual size | Ten times that | Ratio |\n|---|--:|--:|--:|")
    for name, case in CASES.items():
        if any(word in name for word in given.words):
            _, usual, large = (seconds(case, factor) for factor in (1, 1, 10))  # the first imports
            print(f"| {name} | {usual:.3f} | {large:.2f} | {large / usual:.0f} |", flush=True)


if __name__ == "__main__":
    main()
