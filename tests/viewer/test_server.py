import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import webbrowser
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

import strop
from strop.log import reader as log_module
from strop.viewer import documents, follower

ECHO = strop.module("q -> a: enum('yes', 'no')")


def run(size=6, reply="yes", **options):
    rows = [{"q": f"secret {n}", "target": "yes" if n % 3 else "no"} for n in range(size)]
    return strop.evaluate(ECHO, rows, strop.detect_match(), llm=strop.scripted(reply), **options)


def request(viewer, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(viewer.url).netloc)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        answer = response.status, response.read().decode()
    connection.close()
    return answer


def data_path(viewer, *address):
    return f"{urlsplit(viewer.url).path}data?{urlencode([('at', part) for part in address])}"


def get(viewer, *address):
    return json.loads(request(viewer, data_path(viewer, *address))[1])


def summaries(viewer):
    for _ in range(100):
        found = {each["file"]: each["summary"] for each in get(viewer, "index")["runs"]}
        if all(found.values()):
            return found
    raise AssertionError("The list of runs never filled in.")


def pieces(viewer, file, offset=0):
    found = [get(viewer, "run", file, offset)]
    while found[-1]["more"]:
        found.append(get(viewer, "run", file, found[-1]["next"]))
    return found


def positions(found):
    return [position for piece in found for position in piece["columns"]["position"]]


def test_it_listens_on_loopback_only(monkeypatch, logs):
    bound, create = [], socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda at: bound.append(at) or create(at))
    with strop.view(logs, browser=False, wait=False):
        assert bound == [("127.0.0.1", 0)]


@pytest.mark.parametrize("prefix", ["/", "//", "/guess/", "/%C3%A9/", "/../"])
def test_nothing_is_shown_without_the_secret_in_the_address(viewer, prefix):
    run()
    assert request(viewer, prefix)[0] == 403
    assert request(viewer, f"{prefix}data?at=index")[0] == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9000", 200), ("site.test", 403), ("127.0.0.1.site.test:80", 403), ("", 403)],
)
def test_only_loopback_names_are_answered(viewer, host, status):
    assert request(viewer, data_path(viewer, "index"), Host=host)[0] == status


def test_it_only_reads(viewer):
    assert request(viewer, data_path(viewer, "index"), "POST")[0] == 405


def test_logs_outside_the_folder_are_not_served(viewer, logs, tmp_path):
    outside = run(dir=tmp_path / "elsewhere").log_path
    inside = run().log_path
    (logs / "out.jsonl").symlink_to(outside)
    (logs / "in.jsonl").symlink_to(inside)
    (logs / "folder").symlink_to(outside.parent)
    assert set(summaries(viewer)) == {inside.name, "in.jsonl"}
    for name in ("out.jsonl", f"folder/{outside.name}", f"../elsewhere/{outside.name}", outside):
        for address in (("run", name, 0), ("samples", name, 0, 1)):
            assert "There is no" in get(viewer, *address)["problem"]
    assert request(viewer, f"{urlsplit(viewer.url).path}{inside.name}")[0] == 404


def test_a_log_that_becomes_a_link_out_of_the_folder_is_no_longer_served(viewer, tmp_path):
    outside, inside = run(dir=tmp_path / "elsewhere").log_path, run().log_path
    assert positions(pieces(viewer, inside.name))
    inside.unlink()
    inside.symlink_to(outside)
    assert "problem" in get(viewer, "run", inside.name, 0)


def test_the_browsers_arguments_do_not_hold_the_secret(monkeypatch, logs):
    opened, called = [], threading.Event()
    monkeypatch.setattr(webbrowser, "open", lambda url: (opened.append(url), called.set()))
    monkeypatch.setattr(sys, "platform", "linux")
    with strop.view(logs, wait=False) as viewer:
        assert called.wait(10)
        forward = Path(urlsplit(opened[0]).path)
        assert urlsplit(viewer.url).path not in opened[0]
        assert viewer.url in forward.read_text()
        assert forward.parent.stat().st_mode & 0o077 == 0
    assert not forward.exists()


def test_unreadable_files_do_not_hide_the_others(viewer, logs):
    good = run().log_path
    (logs / "data.jsonl").write_text('{"q": 1}\n')
    (logs / "noise.jsonl").write_bytes(b"\xff\x00" * 50)
    (logs / "cut.search.json").write_text('{"format": "strop.se')
    (logs / os.fsdecode(b"\xff.jsonl")).write_text("[")
    os.mkfifo(logs / "pipe.jsonl")
    index = get(viewer, "index")
    assert [each["file"] for each in index["runs"]] == [good.name]
    assert len(index["problems"]) == 4
    assert str(logs) not in json.dumps(index)


def test_the_list_answers_before_it_has_read_every_log(viewer, monkeypatch):
    result = run(name="slow")
    with monkeypatch.context() as patch:
        patch.setattr(documents, "_INDEX_SECONDS", -1)
        (listed,) = get(viewer, "index")["runs"]
    assert (listed["name"], listed["summary"]) == ("slow", None)
    assert summaries(viewer)[result.log_path.name]["mean_score"] == result.mean_score


def test_every_reader_gets_each_sample_once_whoever_read_first(viewer, monkeypatch):
    monkeypatch.setattr(follower, "PIECE", 4)
    file = run(7, epochs=2).log_path.name
    get(viewer, "run", file, 0)
    for _ in range(2):
        assert sorted(positions(pieces(viewer, file))) == list(range(14))


def test_a_growing_log_is_never_read_twice(viewer, logs, tmp_path, monkeypatch):
    result = run(30, dir=tmp_path / "whole")
    whole, growing = result.log_path.read_bytes(), logs / "growing.jsonl"
    decoded, decode = [], log_module._decode_record
    monkeypatch.setattr(log_module, "_decode_record", lambda x: decoded.append(x) or decode(x))
    monkeypatch.setattr(log_module.Log, "read_samples", None)
    seen, offset, written = [], 0, 0
    for size in (len(whole) // 3, len(whole) // 2, len(whole)):  # cut in the middle of lines
        with growing.open("ab") as file:
            written += file.write(whole[written:size])
        *_, last = found = pieces(viewer, growing.name, offset)
        seen, offset = seen + positions(found), last["next"]
        assert last["summary"]["finished"] == len(seen)
    assert sorted(seen) == list(range(30))
    assert [line for line in decoded if line.endswith(b"\n")] == whole.splitlines(keepends=True)
    assert last["summary"]["ci"] == list(result.ci)


def test_a_resumed_run_has_the_totals_that_read_log_gives(viewer):
    down = True

    def reply(request):
        return strop.ProviderError("down") if down and request.text.endswith("1") else "yes"

    file = run(reply=reply, name="again").log_path
    before = pieces(viewer, file.name)[-1]
    down = False
    run(reply=reply, name="again", resume=file)
    after, expected = pieces(viewer, file.name)[-1], strop.read_log(file).to_dict()
    assert (before["summary"]["n_run_errors"], after["summary"]["n_run_errors"]) == (1, 0)
    for name in ("mean_score", "ci", "finished", "spent", "status"):
        assert after["summary"][name] == expected[name]
    assert after["summary"]["usage"].items() >= expected["usage"].items()
    assert after["confusion"][0]["counts"] == [[4, 0, 0], [2, 0, 0]]


def test_a_log_that_is_overwritten_is_read_afresh(viewer, logs, tmp_path):
    file = logs / "latest.jsonl"
    for size, reply in ((3, "yes"), (9, "no"), (6, "yes")):
        result = run(size, reply, dir=tmp_path / "other")
        file.write_bytes(result.log_path.read_bytes())
        summary = summaries(viewer)[file.name]
        assert (summary["rows"], summary["mean_score"]) == (size, result.mean_score)


def test_a_bad_folder_or_a_busy_port_is_explained(viewer, logs):
    with pytest.raises(strop.ConfigError, match="typo is not a folder"):
        strop.view("typo")
    with pytest.raises(strop.ConfigError, match="Pass its folder"):
        strop.view(run().log_path)
    with pytest.raises(strop.ConfigError, match="Cannot listen on port"):
        strop.view(logs, port=urlsplit(viewer.url).port)


async def test_in_a_notebook_it_returns_at_once_with_a_link(monkeypatch, logs):
    monkeypatch.setitem(sys.modules, "ipykernel", sys.modules.get("ipykernel", object()))
    with strop.view(logs, browser=False) as viewer:
        assert f'href="{viewer.url}"' in viewer._repr_html_()
        assert get(viewer, "index")["runs"] == []
    with pytest.raises(ConnectionRefusedError):
        get(viewer, "index")


def test_the_command_prints_its_address_and_serves_until_interrupted(logs):
    file = run().log_path
    command = [sys.executable, "-m", "strop", "view", str(logs), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert list(summaries(process)) == [file.name]
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 0
        finally:
            process.kill()
