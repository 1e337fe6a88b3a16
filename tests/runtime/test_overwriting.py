"""No command or `save` destroys a file of another kind, or a better one of its own."""

from pathlib import Path

import pytest
from stand_in import fault, serve

import strop

PROGRAM = strop.module("q -> a")
DATA = "q,target\n" + "".join(f"q{n},x\n" for n in range(40))


def test_each_kind_of_file_replaces_only_its_own_kind(command):
    Path("data").write_text(DATA)
    Path("site").write_text("<!doctype html><title>Mine</title>")
    Path("rows").write_text('{"q": "a", "meta": {"format": "strop.log"}}\n')
    run = strop.evaluate(
        PROGRAM, [{"q": "a", "target": "x"}], lambda p, e: 1, llm=strop.scripted("x")
    )

    def exporter(flag):
        def export(path):
            code, _, said = command("export", run.log_path, flag, path)
            if code:
                raise strop.StorageError(said)

        return export

    writers = {"log": run.save, "program": PROGRAM.save}
    writers |= {"csv": exporter("--csv"), "html": exporter("--html")}
    for name, write in [*writers.items()] * 2:
        write(name)
    Path("labelled").write_bytes(Path("csv").read_bytes().replace(b"\r\n", b',"label"\r\n'))
    files = {
        name: Path(name).read_bytes() for name in ["data", "site", "rows", "labelled", *writers]
    }
    for name, write in writers.items():
        for other in files.keys() - {name}:
            with pytest.raises(strop.StorageError, match="will not overwrite"):
                write(other)
    assert files == {name: Path(name).read_bytes() for name in files}


@pytest.mark.parametrize(
    ("answer", "optimizer", "flags", "code", "others"),
    [
        (lambda call: fault(503), "gepa", [], 3, 0),
        (lambda call: {"a": "x"}, "gepa", [], 0, 0),
        (lambda call: {"a": "x"}, "labeled", ["--require-better"], 1, 1),
    ],
    ids=["outage", "unchanged", "unconfirmed"],
)
def test_optimize_keeps_an_earlier_program(command, answer, optimizer, flags, code, others):
    Path("data.csv").write_text(DATA)
    PROGRAM.update({"instructions": "Tuned last week."}).save("out.json")
    with serve(answer) as server:
        ended, said, _ = command(
            *("optimize", "data.csv", "--signature", "q -> a", "--out", "out.json", *flags),
            *("--llm", "compatible/t", "--base-url", server.url, "--set", "max_retries=0"),
            *("--optimizer", optimizer),
        )
    assert (ended, PROGRAM.load("out.json").instructions) == (code, "Tuned last week.")
    assert "left as it was" in said
    assert [bool(PROGRAM.load(path).demos) for path in Path().glob("*_out_*.json")] == [
        True
    ] * others
