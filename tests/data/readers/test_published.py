"""Files as people publish them."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop
from strop import DataError, read_data
from strop.data.dataset import Dataset


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def received(kind, cell):
    """What a program gets for a cell."""
    (example,) = Dataset([{"given": cell}], strop.signature(f"given: {kind} -> a"))
    return example.inputs["given"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Где моя посылка"),
        ("cp1250", "Nie mogę się zalogować na swoje konto"),
        ("cp1254", "Şifremi unuttum yardım"),
        ("gbk", "我的包裹在哪里"),
        ("euc_kr", "택배 어디 있나요"),
        ("shift_jis", "私の荷物はどこですか"),
    ],
)
def test_other_encodings_need_no_option(encoding, text):
    name = saved("a.csv", ("q,target\n" + f"{text},x\n" * 5).encode(encoding))
    assert read_data(name)[0]["q"] == text


def test_a_few_foreign_rows_among_english_ones_are_read_rightly():
    rows = [f"Where is the parcel that I ordered on day {n}" for n in range(60)]
    rows += ["Nie mogę zalogować się na swoje konto", "Przesyłka została źle zaadresowana"]
    name = saved("a.csv", "\n".join(["q", *rows]).encode("cp1250"))
    assert [row["q"] for row in read_data(name)] == rows


@pytest.mark.parametrize("text", ["Müller", "Où est passé mon dernier colis", "Где моя посылка"])
def test_utf8_with_a_stray_byte_is_refused(text):
    name = saved("a.csv", ("q,target\n" + f"{text},x\n" * 200).encode() + b"it\x92s,x\n")
    with pytest.raises(DataError, match="not all utf-8.*encoding="):
        read_data(name)


def test_a_long_ascii_start_goes_on_as_utf8_or_is_refused():
    start = "text\n" + ("a" * 99_999 + "\n") * 50
    assert read_data(saved("a.csv", start + "é\n"))[-1] == {"text": "é"}
    with pytest.raises(DataError, match="not all utf-8"):
        read_data(saved("a.csv", (start + "é\n").encode("cp1252")))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl.gz", '{"q": "é", "n": "1"}\n'),
        ("a.CSV.GZ", "q,n\né,1\n"),
        ("a.tsv.gz", "q\tn\né\t1"),
    ],
)
def test_gzipped_text_is_read_and_a_damaged_file_is_refused(name, text):
    packed = gzip.compress(text.encode())
    assert list(read_data(saved(name, packed))) == [{"q": "é", "n": "1"}]
    for damaged in (packed[:-6], packed[:10] + b"\xff" * 20):
        with pytest.raises(DataError, match=name):
            read_data(saved(name, damaged))


@pytest.mark.parametrize(
    "text", ['"a, b",1\nc,2\n', "a, b;1\nc;2\n", "a, b\t1\nc\t2\n", "sep=;\na, b;1\nc;2\n"]
)
def test_a_file_with_no_header_takes_names(text):
    table = read_data(saved("a.csv", text), header=["q", "target"])
    assert list(table) == [{"q": "a, b", "target": "1"}, {"q": "c", "target": "2"}]


def test_a_missing_header_is_told_how_to_give_names():
    name = saved("a.csv", "Which?,oak,B\nWhat?,iron,C\n")
    with pytest.raises(DataError, match=r"header=\[\.\.\.\]"):
        strop.run_dataset(strop.module_fn("q -> a", lambda q: q), name)
    with pytest.raises(DataError, match="list of names"):
        read_data(name, header=False)
    with pytest.raises(DataError, match="row 1: 3 cells under a header of 2"):
        read_data(name, header=["q", "target"], separator=",")


@pytest.mark.parametrize(
    "rows",
    [
        "Hi, you,pay,\nplain,login,\n",
        "Hi, you,pay,\nplain,login\n",
        "Hi, you,pay,,\nplain,login,,\n",
    ],
)
def test_a_stray_comma_before_an_empty_column_is_refused(rows):
    with pytest.raises(DataError, match="row 2: . cells under a header of 3"):
        read_data(saved("a.csv", "q,target,notes\n" + rows))


def test_commas_that_end_rows_shift_nothing():
    for rows in ("a,b,,\nc,d,x,\n", "a,b,x,\nc,d,x\n"):
        table = read_data(saved("a.csv", "q,target,notes\n" + rows))
        assert [row["target"] for row in table] == ["b", "d"]


def formula_book(cell):
    """A workbook whose cell A2 is stored as `cell`, beside a sheet of uncalculated notes."""
    book = openpyxl.Workbook()
    for row in (["q", "target"], [7, "x"]):
        book.active.append(row)
    book.create_sheet("Notes", 0).append(["=1+1"])
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as old, zipfile.ZipFile("a.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b' t="n"><v>7</v>', cell.encode()))
    return "a.xlsx"


@pytest.mark.parametrize("result", ["", "<v/>", "<v>0</v>"])
def test_an_uncalculated_formula_is_refused(result):
    with pytest.raises(DataError, match="cell A2 of sheet 'Sheet' has never been calculated"):
        read_data(formula_book(f"><f>1+1</f>{result}"))


def test_a_calculated_formula_is_its_result():
    assert read_data(formula_book("><f>1+1</f><v>2</v>"))[0]["q"] == 2
    assert read_data(formula_book(' t="str"><f>""</f><v></v>'))[0]["q"] == ""
    assert len(read_data("a.xlsx", sheet="Sheet", header=["a", "b"])) == 2


NESTED = [{"inputs": {"q": city}, "outputs": {"all": [city, "no"]}} for city in ("Oslo", "Rome")]


@pytest.mark.parametrize("form", ["list", "jsonl", "csv"])
def test_a_path_reaches_a_value_inside_an_object(form):
    data = NESTED
    if form == "jsonl":
        data = saved("a.jsonl", "\n".join(map(json.dumps, NESTED)))
    elif form == "csv":
        data = saved("a.csv", pd.DataFrame(NESTED).map(json.dumps).to_csv(index=False))
    echo, metric = (
        strop.module_fn("q -> a", lambda q: q),
        strop.detect_match(target="outputs.all.0"),
    )
    assert strop.evaluate(echo, data, metric, columns={"inputs.q": "q"}).scores == [1, 1]
    assert read_data(read_data(data)[1:], columns={"inputs.q": "q"})[0]["q"] == "Rome"
    with pytest.raises(DataError, match="columns={'inputs.q': 'q'}"):
        strop.evaluate(echo, data, metric)
    with pytest.raises(DataError, match="no column 'inputs.z'"):
        read_data(data, columns={"inputs.z": "q"})


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*"'\" \\\n,]é", "nan", "array("])).map("".join)))
def test_texts_as_pandas_writes_them_are_read_back(texts):
    for cell in (texts, np.array(texts, dtype=object), list(np.array(texts))):
        assert received("list[str]", str(cell)) == texts


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        ("list[float | None]", np.array([1.0, -2.5e-9, np.nan]), [1, -2.5e-9, None]),
        ("list[list[int]]", np.array([[1, -2], [30, 4]]), [[1, -2], [30, 4]]),
        (
            "dict[str, list[str]]",
            {"text": np.array(["a", "b"], dtype=object)},
            {"text": ["a", "b"]},
        ),
    ],
)
def test_arrays_as_pandas_writes_them_are_read_back(kind, cell, value):
    assert received(kind, str(cell)) == value


@pytest.mark.parametrize("cell", [str(np.arange(2000)), "[1 500, 2 000]"])
def test_a_shortened_or_unclear_list_is_refused(cell):
    with pytest.raises(DataError, match="not JSON"):
        received("list[int]", cell)


@pytest.mark.parametrize(
    ("targets", "read"),
    [
        ([["Leonardo", "da Vinci"], ["it's"]], [["Leonardo", "da Vinci"], ["it's"]]),
        ([["a", "b"], "plain"], ["['a', 'b']", "plain"]),
        (['["a", "b"]'], ['["a", "b"]']),
    ],
)
def test_a_column_of_pandas_lists_holds_several_right_texts(targets, read):
    pd.DataFrame({"q": "?", "target": targets}).to_csv("a.csv", index=False)
    assert [each.row.target for each in Dataset("a.csv", strop.signature("q -> a"))] == read


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["hello", "hello é"])
def test_wide_encodings_are_read_with_or_without_a_byte_order_mark(encoding, text):
    name = saved("a.csv", f"q,target\n{text},b\n".encode(encoding))
    assert list(read_data(name)) == [{"q": text, "target": "b"}]


def test_a_download_is_read_whether_or_not_it_was_unpacked():
    for name, data in (("a.csv.gz", b"q\na\n"), ("a.csv", gzip.compress(b"q\na\n"))):
        assert list(read_data(saved(name, data))) == [{"q": "a"}]


def test_a_file_with_no_header_is_not_split_at_a_comma_that_fits_by_chance():
    names = ["q", "target"]
    with pytest.raises(DataError, match="split at ',' or at ';'"):
        read_data(saved("a.csv", "a, b;pos\nc, d;neg\n"), header=names)
    tabbed = saved("a.txt", "a, b\tpos\nc, d\tneg\n")
    assert read_data(tabbed, header=names)[0] == {"q": "a, b", "target": "pos"}


def test_a_stray_comma_is_refused_where_rows_leave_off_their_empty_cells():
    start = "q,target,note\nb,neg\n"
    with pytest.raises(DataError, match="row 3.*begins with a space"):
        read_data(saved("a.csv", start + "hello, world,pos\n"))
    assert read_data(saved("a.csv", start + '"hello, world",pos,seen\n'))[1]["target"] == "pos"


def test_a_path_counts_from_the_end_of_a_list():
    rows = [{"turns": [{"text": "a"}, {"text": "b"}]}, {"turns": []}]
    assert [row["q"] for row in read_data(rows, columns={"turns.-1.text": "q"})] == ["b", None]
