import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest

import strop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux does")

PEAK = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
"""


def run_capped(code, *arguments):
    cap = "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)"
    command = [sys.executable, "-c", cap + PEAK + code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_files_past_a_limit_are_refused_under_a_memory_cap():
    cases = {
        "line.csv": ("a,b\n1,", "x" * 40_000_000, "row 2: over 16,000,000 characters"),
        "line.tsv": ("a\tb\n1\t", "x" * 17_000_000, "row 2: over 16,000,000 characters"),
        "quote.csv": ('a,b\n1,2\n"', ("x" * 99 + "\n") * 400_000, "row 3: over 16,000,000"),
        "wide.csv": ("", "a," * 1_000_000, "the limit is 20,000"),
        "long.jsonl": ('{"a": "', "x" * 40_000_000, "line 1: one JSON object of over"),
        "deep.jsonl": ('{"a": ', "[" * 1_000_000, "more than 100 levels"),
        "just.jsonl": ('{"a": ', "[" * 101 + "]" * 101 + "}", "more than 100 levels"),
        "digits.jsonl": ('{"a": ', "9" * 1_000_000 + "}", "too many digits"),
    }
    for name, (start, rest, _) in cases.items():
        Path(name).write_text(start + rest)
    with zipfile.ZipFile("bomb.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "x")
        archive.infolist()[0].file_size = 2 * 10**9
    cases["bomb.xlsx"] = ("", "", "unpacks to 2,000,000,000 bytes")
    megabyte = gzip.compress(b"x" * 10**6)
    for name, size, message in [
        ("line.csv.gz", 40, "16,000,000"),
        ("bomb.csv.gz", 5000, "unpacks"),
    ]:
        Path(name).write_bytes(gzip.compress(b"a,b\n1,") + megabyte * size)
        cases[name] = ("", "", message)
    code = """
import strop
for name in sys.argv[1:]:
    try:
        print(strop.read_data(name))
    except strop.DataError as error:
        print(error)
"""
    for said, (name, (_, _, message)) in zip(run_capped(code, *cases), cases.items(), strict=True):
        Path(name).unlink()
        assert said.startswith(name) and message in said


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("a.csv", "text,target\n", "%s,a\n"), ("a.jsonl", "", '{"text": "%s", "target": "a"}\n')],
)
def test_a_big_file_is_never_all_in_memory_and_needs_no_pandas(name, header, line):
    with Path(name).open("w", encoding="utf-8") as file:
        file.write(header)
        file.writelines(line % f"{n} 😀 {'word ' * 400}" for n in range(30_000))
    code = """
from strop import signature
from strop.data.dataset import Dataset
task = signature("text -> answer")
Dataset([{"text": "a"}], task)
before = peak()
print(sum(1 for _ in Dataset(sys.argv[1], task)), "pandas" in sys.modules, peak() - before)
"""
    rows, pandas, megabytes = run_capped(code, name)[0].split()
    Path(name).unlink()
    assert (rows, pandas) == ("30000", "False")
    assert int(megabytes) < 40  # the file has 60


def test_a_workbook_too_big_to_load_is_refused_under_a_memory_cap():
    for name, stray in {"far.xlsx": "XFD1048576", "near.xlsx": "K1000000"}.items():
        book = openpyxl.Workbook()
        book.active.append(["text", "target"])
        book.active[stray] = "x"
        book.save(name)
    code = """
import strop
for name in sys.argv[1:]:
    try:
        strop.read_data(name)
    except strop.DataError as error:
        print(error)
"""
    far, near = run_capped(code, "far.xlsx", "near.xlsx")
    assert "limit" in far and "stray cell" in far and "stray cell" in near
    with pytest.raises(strop.DataError, match="1,000,000 rows and 11 columns"):
        strop.read_data("near.xlsx")


def test_reading_parquet_leaves_no_library_in_memory():
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a", "b"]}), "a.parquet")
    code = """
import strop
print(len(strop.read_data("a.parquet")), {"pyarrow", "numpy"} & set(sys.modules))
"""
    assert run_capped(code) == ["2 set()"]
