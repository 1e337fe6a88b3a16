"""What a release stored must open in every later one. Never edit a sample: add a version.

The log and the search record are of scripted models. The recorded and cached reply is a real one.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import strop
from strop.models.batches.record import records_in
from strop.models.cache import Cache, cache_key
from strop.runtime.messages import Prompt
from strop.search.record import read_search

FORMATS = Path(__file__).parent / "formats"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
REQUEST = strop.Request(
    Prompt(settings={"temperature": 0, "max_tokens": 20}),
    (strop.Message("user", "What is the capital of France?"),),
    "sample",
)


def legs(animal: str) -> int:
    """How many legs an animal has."""
    return 4


AGENT = strop.react("question, photo: image -> answer: int", tools=[legs])
DEMO = {"question": "Et l'araignée ?", "photo": PNG, "answer": 8}
TUNED = AGENT.update({"instructions": "Count.", "demos": [DEMO], "max_iterations": 3})


def each_version(name):
    """Run a test on each folder that has a sample of this name. Version 1 has them all."""
    later = sorted(path.parent for path in FORMATS.glob(f"v[2-9]/{name}"))
    return pytest.mark.parametrize("folder", [FORMATS / "v1", *later], ids=lambda path: path.name)


@each_version("log.jsonl")
def test_a_log_opens_whole(folder):
    log = strop.read_log(folder / "log.jsonl")
    assert (log.status, log.scores, log["judge"].mean_score) == ("complete", [1, None], 0.5)
    assert log.get_samples().error[1] == "provider error: HTTP 500"
    trace = log.trace("a")
    assert [event.kind for event in trace.events] == ["module", "model", "tool", "model"]
    assert trace.messages[0].content.startswith("Count.")
    assert trace.messages[1].attachments[0].data == PNG
    assert "They agree." in trace.judge_messages[-1].content
    assert trace.metadata.cost > 0


@each_version("program.json")
def test_a_saved_program_loads(folder):
    assert AGENT.load(folder / "program.json") == TUNED


@pytest.mark.parametrize(
    ("template", "sent"),
    [
        ("Keep {{ question }} in {question}", "Keep { question } in it"),
        ("{{ other }} {{question}} {{{question}}}", "{ other } {question} {it}"),
        ('{% if x %}{question} {{"a": 1}}', '{% if x %}it {"a": 1}'),
    ],
)
def test_a_template_saved_before_jinja_was_read_sends_what_it_did(template, sent):
    saved = json.loads((FORMATS / "v1" / "program.json").read_text("utf-8"))
    saved["modules"][""]["template"] = template
    Path("old.json").write_text(json.dumps(saved))
    AGENT.load("old.json").save("new.json")
    for path in ("old.json", "new.json"):
        turn = AGENT.load(path).render(question="it", photo=PNG).messages[-1]
        assert turn.content.splitlines()[0] == sent


def test_a_search_record_of_version_2_opens():
    record = read_search(FORMATS / "v2" / "sample.search.json")
    assert (record.version, record.verdict, record.saving.holds) == (2, "cheaper", True)
    assert record.saving.share == pytest.approx(0.9)
    assert record.trials[record.chosen].cost_per_row == pytest.approx(record.saving.after)
    assert record.state(record.chosen)[""]["model"]["name"] == "small"


def test_a_search_record_of_version_1_opens():
    record = read_search(FORMATS / "v1" / "sample.search.json")
    assert (record.verdict, record.held_out.difference) == ("better", 1)
    assert len(record.state(record.chosen)[""]["demos"]) == 1


@each_version("replies.sqlite")
def test_a_cache_still_answers(folder, tmp_path):
    (tmp_path / "cache").mkdir()
    shutil.copy(folder / "replies.sqlite", tmp_path / "cache")
    with closing(Cache()) as cache:
        assert "Paris" in cache.get(cache_key("sample", REQUEST.draw)).message.content


@each_version("recording.jsonl")
async def test_a_recording_replays(folder):
    llm = strop.recorded("ollama/smollm2:360m", folder / "recording.jsonl", record=False)
    assert "Paris" in (await llm.complete(REQUEST)).message.content


def test_a_batch_record_opens(tmp_path):
    """The sample is of the record's version 1, which came with version 2 of the log."""
    shutil.copy(FORMATS / "v2" / "batch.json", tmp_path)
    (record,) = records_in(tmp_path).values()
    assert (record.id, record.count, len(record.keys)) == ("b0", 2, 2)
