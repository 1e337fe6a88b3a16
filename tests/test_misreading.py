"""What was once misread, overwritten or left uncounted without a word."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

import strop

ROWS = [{"q": "a", "target": "b"}]
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
SHAREGPT = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]


def run(function, data=ROWS):
    return strop.evaluate(strop.module_fn("q -> a", function), data, strop.detect_match())


def read(name, text, **options):
    Path(name).write_text(text)
    return list(strop.read_data(name, **options))


@pytest.mark.parametrize("comment", ["# a, b", "#exported, by me", "# a,b,c"])
def test_a_comment_is_never_taken_for_the_header(comment):
    with pytest.raises(strop.DataError, match="a comment or the header"):
        read("x.csv", f"{comment}\nq,target\na,b\n")
    assert list(strop.read_data("x.csv", header=2)) == ROWS
    assert run(lambda q: "b", "x.csv").scores == [1]


@pytest.mark.parametrize("name", ["#", "#id", "# of items"])
def test_a_header_may_begin_with_a_hash(name):
    assert read("x.csv", f"{name},q\n1,a\n") == [{name: "1", "q": "a"}]


@pytest.mark.parametrize("end", ["\x1a", "\n\x1a", "\n\x1a\n"])
def test_ctrl_z_is_no_data(end):
    assert read("x.csv", f"q,target\na,b{end}") == read("x.json", json.dumps(ROWS) + end) == ROWS
    assert read("x.tsv", f'q\ttarget\n"a\tb{end}') == [{"q": '"a', "target": "b"}]


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_a_git_lfs_pointer_is_refused(name):
    with pytest.raises(strop.DataError, match="git lfs pull"):
        read(name, "version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 123\n")


@pytest.mark.parametrize("turns", [TURNS, SHAREGPT])
def test_the_turns_of_one_row_are_not_rows(turns):
    with pytest.raises(strop.DataError, match="holds one object"):
        read("x.json", json.dumps({"q": "a", "messages": turns}))
    staff = [{"role": "admin", "content": "x"}]
    assert read("x.json", json.dumps({"data": staff})) == staff


def test_sharegpt_turns_are_read():
    assert strop.History(SHAREGPT) == strop.History(TURNS)
    call = {"from": "function_call", "value": '{"name": "f", "arguments": {"x": 1}}'}
    asked, result = strop.History([call, {"from": "observation", "value": "2"}])
    assert asked.tool_calls == (result.call,)
    assert (result.call.name, result.call.arguments, result.content) == ("f", '{"x":1}', "2")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('{"a":1}\nWait, that is wrong. The answer is 2.', "repaired"),
        ('```json\n{"a":1}\n```\n**Correction:** 2', "repaired"),
        (r'{"a": "C:\new\table"}', "repaired"),
        (r'{"a": "See D:\temp"}', "repaired"),
        (r'{"a": "C:\notes.txt"}', "repaired"),
        ('{"a":1}\nNo other number fits 2 - 1. Hope this helps!', "1"),
        (r'{"a": "C:\\new\\table"}', r"C:\new\table"),
        (r'{"a": "Option C:\nyes\nno"}', "Option C:\nyes\nno"),
        (r'{"a": "class C:\n\tpass"}', "class C:\n\tpass"),
    ],
)
def test_a_correction_or_a_bare_windows_path_is_sent_back(reply, answer):
    llm = strop.scripted([reply, '{"a": "repaired"}'])
    assert strop.module("q -> a", llm=llm)(q="?").a == answer


def test_save_keeps_another_runs_log():
    one, other = run(lambda q: "b"), run(lambda q: q)
    with pytest.raises(strop.StorageError, match="another run"):
        one.save(other.log_path)
    assert strop.read_log(other.log_path).scores == [0]
    assert strop.read_log(one.save(one.log_path)).scores == [1]


def test_integer_keys_make_the_same_request_after_loading():
    program = strop.module("q -> a", settings={"logit_bias": {50256: -100, 9: 1}})
    program.save("p.json")
    llm = strop.scripted('{"a": "b"}')
    for each in (program, program.load("p.json")):
        assert strop.evaluate(each, ROWS, strop.detect_match(), llm=llm).scores == [1]
    before, after = (json.dumps(each.prompt.settings) for each in (program, program.load("p.json")))
    assert json.loads(before) == json.loads(after)
    assert program.prompt.digest == program.load("p.json").prompt.digest


@pytest.mark.parametrize(("then", "scores"), [("q -> a", [1]), ("q -> a, why", [None])])
def test_an_outage_is_made_good_only_by_an_answer_to_the_same_messages(then, scores):
    down = strop.scripted([strop.ProviderError("down", retryable=True, retry_after=1e6)])
    first = strop.module("q -> a", llm=down)
    second = strop.module(then, llm=strop.scripted('{"a": "b", "why": "c"}'))

    def app(q):
        with suppress(strop.ProviderError):
            first(q=q)
        return second(q=q).a

    assert run(app).scores == scores
