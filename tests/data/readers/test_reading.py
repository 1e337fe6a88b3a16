import csv
import dataclasses
import io
import json
import pickle
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from strop import DataError, read_data

ROWS = [
    {"text": "Café, très bon", "target": "007"},
    {"text": 'Two\nlines; "quoted"', "target": "NA"},
    {"text": "None", "target": "1.10"},
]
CLEAN = 'text,target\n"Café, très bon",007\n"Two\nlines; ""quoted""",NA\nNone,1.10\n'
SEMICOLONS = 'text;target\nCafé, très bon;007\n"Two\nlines; ""quoted""";NA\nNone;1.10\n'
TABS = 'text\ttarget\nCafé, très bon\t007\n"Two\nlines; ""quoted"""\tNA\nNone\t1.10\n'
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)

reuses_folder = settings(
    max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def saved(text, name="data.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("data.xlsx")
    return "data.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        TABS,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "Reviews\n\n" + CLEAN,
        "Reviews,\n,\n" + CLEAN,
        '"Reviews" of March\n' + CLEAN,
        "Reviews, by month\n" + SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("None", "\n,\n  \nNone") + ",\n\n",
        CLEAN.replace("text,target", " text ,target "),
        CLEAN.replace(",target", ", target").replace(",0", ", 0").replace(",1", ", 1"),
        CLEAN.replace("target", "target,").replace("007", "007,"),
    ],
)
def test_a_csv_as_people_save_it_gives_the_clean_rows(text):
    assert list(read_data(saved(text))) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("name", "text"), [("a.CSV", CLEAN), ("a.tsv", TABS), ("a.jsonl", LINES)])
def test_the_usual_encodings_need_no_option(name, text, encoding):
    if (name, encoding) == ("a.jsonl", "cp1252"):  # too little to tell by
        with pytest.raises(DataError, match="unclear"):
            read_data(saved(text, name, encoding))
    else:
        assert list(read_data(saved(text, name, encoding))) == ROWS


@pytest.mark.parametrize("text", ["x™", "xв", "x→≤", "<meta charset=windows-1252> é", "\x1b[1mé"])
def test_utf8_is_never_taken_for_windows_1252(text):
    assert read_data(saved(f"text,target\n{text},b\n"))[0]["text"] == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_big_file_is_decoded_by_accents_far_from_its_start(encoding):
    french = "Où est passé le café ? " * 40 + "Déjà"
    text = "text\n" + ("a" * 999 + "\n") * 1100 + f"{french}\n" * 1100
    assert read_data(saved(text, encoding=encoding))[-1] == {"text": french}


def test_another_encoding_can_be_named():
    name = saved("text\nПривет\n", encoding="cp1251")
    assert list(read_data(name, encoding="cp1251")) == [{"text": "Привет"}]
    with pytest.raises(DataError, match="data.csv is not all utf-8"):
        read_data(name, encoding="utf-8")


def test_export_details_above_a_table_are_skipped():
    text = "Exported,2024-01-01\nBy,Support\n\na,b,c\n1,2,3\n4,5,6\n7,8,9\n"
    assert read_data(saved(text))[0] == {"a": "1", "b": "2", "c": "3"}


def test_a_header_that_is_repeated_in_joined_exports_is_no_row():
    table = read_data(saved("\ufeffa,b\n1,b\n\ufeffa,b\n3,4\n"))
    assert list(table) == [{"a": "1", "b": "b"}, {"a": "3", "b": "4"}]


def test_an_invisible_character_does_not_hide_a_column():
    assert read_data(saved("a,\u200bb\n1,2\n"), columns={"b": "c"}).columns == ("a", "c")


def test_an_unnamed_column_is_kept():
    assert list(read_data(saved(",text\n0,a\n1,b\n")))[1] == {"column_1": "1", "text": "b"}
    assert read_data(saved("a,b,\n1,2,x\n3,4,y\n"))[0] == {"a": "1", "b": "2", "column_3": "x"}


def test_a_single_column_is_not_split_at_its_punctuation():
    table = read_data(saved("text\nHi; there\nYes, please\nNo\nMaybe\n"))
    assert [row["text"] for row in table] == ["Hi; there", "Yes, please", "No", "Maybe"]


def test_header_and_separator_can_be_named():
    table = read_data(saved("x~y\na~b\n1~2\n"), header=2, separator="~", columns={"A": "text"})
    assert list(table) == [{"text": "1", "b": "2"}]


def test_quotes_in_an_unquoted_tsv_swallow_no_rows():
    table = read_data(saved('text\tn\n"Great film\t1\nso good"\t2\n"Wow" he said\t3\n', "a.tsv"))
    assert [row["text"] for row in table] == ['"Great film', 'so good"', '"Wow" he said']


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'a,b\n1,2\n"open,3\n4,5\n', "a.csv, row 3: a cell opens a quote"),
        ("a.csv", 'a,b\n"open,3\n4,5\n"again,6\n', "a.csv, row 2: a cell opens a quote"),
        ("a.csv", 'a,b\n"x\ny",2\nHi, you,3\n5,6\n', r"row 3 \(line 4\): 3 cells under a header"),
        ("a.csv", 'a,b\n"open,3\n4,5"\n6,7\n', "row 2: a quote runs over several lines"),
        ("a.csv", "a,b, a\n1,2,3\n", "row 1: two columns are called 'a'"),
        ("a.jsonl", '{"a": 1}\n\n{"a": oops}\n', "a.jsonl, line 3: not valid JSON"),
        ("a.jsonl", '{"a": 1}\n{"a": "cut', "line 2: not valid JSON"),
        ("a.json", '[\n{"a": 1},\n"text"]', r"row 2 \(line 3\): a row is a JSON object"),
        ("a.json", '[{"a": 1},', "ends before its array does"),
        ("a.json", '{"a": {"0": "x"}}', "holds one object"),
        ("a.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several lists of rows"),
        ("a.xlsx", "a,b\n", "cannot be read as a workbook"),
        ("a.parquet", "a,b\n", "cannot be read as Parquet"),
        ("a.docx", "a,b\n", "not a kind of file that strop reads"),
    ],
)
def test_a_broken_file_is_refused_with_the_place_and_the_cause(name, text, message):
    with pytest.raises(DataError, match=message):
        read_data(saved(text, name))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("dta.csv", "no file dta.csv. Did you mean 'data.csv'"),
        ("http://127.0.0.1/data.csv", "is an address"),
        ({"text": ["a"]}, "list of dicts"),
        ([{"text": "a"}, "b"], "row 2: a row is a dict"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a'"),
    ],
)
def test_what_is_not_data_is_refused(source, message):
    saved(CLEAN)
    with pytest.raises(DataError, match=message):
        read_data(source)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"version": 1, "examples": ROWS})),
        ("a.json", LINES),
        ("a.jsonl", json.dumps(ROWS)),
        ("a.jsonl", LINES.replace("\n", "\r\n \r\n")),
    ],
)
def test_json_is_read_by_its_shape(name, text):
    assert list(read_data(saved(text, name))) == ROWS


def test_an_excel_number_is_what_the_sheet_shows():
    name = workbook(Data=[["Title"], [], [None, "n", "code"], [None, 4, "007"], [None, 1.5, "NA"]])
    assert repr(list(read_data(name))) == "[{'n': 4, 'code': '007'}, {'n': 1.5, 'code': 'NA'}]"


def test_a_sheet_of_notes_is_passed_over_and_two_tables_need_a_choice():
    train, test = [["a", "b"], [1, 2]], [["a", "b"], [3, 4]]
    assert read_data(workbook(Notes=[["Read"], ["me"]], Empty=[], Train=train))[0]["a"] == 1
    name = workbook(Train=train, Test=test)
    with pytest.raises(DataError, match="several sheets.*sheet='Train'"):
        read_data(name)
    assert read_data(name, sheet="test")[0] == read_data(name, sheet=1)[0] == {"a": 3, "b": 4}
    with pytest.raises(DataError, match="Did you mean 'Test'"):
        read_data(name, sheet="Tset")


class Review(pydantic.BaseModel):
    text: str
    target: str


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).set_index("text"),
        pl.DataFrame,
        pl.LazyFrame,
        pa.Table.from_pylist,
        iter,
        lambda rows: [Review(**row) for row in rows],
        lambda rows: [dataclasses.make_dataclass("R", ["text", "target"])(**row) for row in rows],
        lambda rows: pd.DataFrame(rows).to_parquet("a.parquet") or Path("a.parquet"),
    ],
)
def test_frames_objects_and_parquet_give_the_same_rows_every_time(make):
    table = read_data(make(ROWS))
    assert list(table) == list(table) == ROWS
    assert len(table) == 3


def test_missing_values_are_none_and_integers_stay_integers():
    frame = pd.DataFrame(
        {
            "k": ["a", "b"],
            "n": [4, None],
            "m": pd.array([1, None], dtype="Int64"),
            "s": ["x", None],
            "t": pd.to_datetime(["2024-01-01", None]),
        }
    )
    first, second = read_data(frame)
    assert repr((first["n"], first["m"])) == "(4, 1)"
    assert second == {"k": "b", "n": None, "m": None, "s": None, "t": None}
    assert read_data(frame.to_dict("records"))[1] == second
    assert read_data(saved('{"a": NaN, "b": 1}', "a.jsonl"))[0] == {"a": None, "b": 1}


def test_a_slice_is_a_table():
    table = read_data(ROWS)
    assert list(table[1:][1:]) == [table[-1]] == ROWS[2:]
    assert repr(table[:2]) == "<Table of 2 rows: text, target>"


def test_a_big_file_is_kept_as_it_was_read():
    rows = [{"n": str(n), "text": f"{n}, line\n" * 100_000} for n in range(7)]
    name = saved("n,text\n" + "".join(f'{row["n"]},"{row["text"]}"\n' for row in rows))
    table = read_data(name)
    saved("n,text\n1,edited\n")
    assert all(a == b == row for a, b, row in zip(table, table, rows, strict=True))
    assert list(pickle.loads(pickle.dumps(table))) == rows


cells = st.text(st.sampled_from("ab1 ,;\t|\"'\né😀")).map("x{}".format)


@reuses_folder
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_writes_is_read_back(rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("text", "target"), *rows])
    assert [tuple(row.values()) for row in read_data(saved(out.getvalue()))] == rows


@reuses_folder
@given(st.integers(2**16 - 80, 2**16), st.sampled_from([None, 1]))
def test_json_is_read_wherever_a_block_ends(padding, indent):
    rows = [{"a": "x" * padding, "b": [True, None, -1.5e-7, "😀"]}, {"a": "y", "b": 12345}]
    assert list(read_data(saved(json.dumps(rows, indent=indent), "a.json"))) == rows


@reuses_folder
@given(st.text('{}[]":,;\t\n a1\\\0', max_size=30), st.sampled_from(["a.csv", "a.tsv", "a.json"]))
def test_any_text_gives_rows_or_a_data_error(text, name):
    try:
        table = read_data(saved(text, name))
    except DataError as error:
        assert name in str(error)
    else:
        assert len(list(table)) == len(table)


def test_a_long_cell_is_read_whatever_the_processs_csv_limit_which_is_left_alone():
    Path("long.csv").write_text(f'text,target\n"{"x" * 200_000}",a\n')
    usual = csv.field_size_limit(100)
    try:
        assert len(read_data("long.csv")[0]["text"]) == 200_000
        assert csv.field_size_limit() == 100
    finally:
        csv.field_size_limit(usual)
