"""What a release stored must open in every later one. Never edit a sample: add a version.

The log and the search record are of scripted models. The recorded and cached reply is a real one.
"""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

import strop
from strop.models.cache import Cache, cache_key
from strop.runtime.messages import Prompt
from strop.search.record import read_search

VERSIONS = sorted((Path(__file__).parent / "formats").iterdir())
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

pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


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


def test_a_saved_program_loads(folder):
    assert AGENT.load(folder / "program.json") == TUNED


def test_a_search_record_opens(folder):
    record = read_search(folder / "sample.search.json")
    assert (record.verdict, record.held_out.difference) == ("better", 1)
    assert len(record.state(record.chosen)[""]["demos"]) == 1


def test_a_cache_still_answers(folder, tmp_path):
    (tmp_path / "cache").mkdir()
    shutil.copy(folder / "replies.sqlite", tmp_path / "cache")
    with closing(Cache()) as cache:
        assert "Paris" in cache.get(cache_key("sample", REQUEST.draw)).message.content


async def test_a_recording_replays(folder):
    llm = strop.recorded("ollama/smollm2:360m", folder / "recording.jsonl", record=False)
    assert "Paris" in (await llm.complete(REQUEST)).message.content
