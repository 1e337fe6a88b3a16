import datetime
import enum
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strop import DataError, Signature, read_data, signature
from strop.data.dataset import Dataset
from strop.signatures.field import Field
from strop.signatures.record import input_columns

PNG = b"\x89PNG\r\n\x1a\n"
UNDECLARED = Signature({"text": Field("text", Any)}, {})


def dataset(source, text="text -> answer", **options):
    if isinstance(source, str) and "\n" in source:
        Path("data.csv").write_text(source, encoding="utf-8")
        source = "data.csv"
    return Dataset(source, signature(text) if isinstance(text, str) else text, **options)


def scored(_columns):
    return {"target": None}


def labels(kind, *cells, **options):
    rows = read_data([{"text": "a", "target": cell} for cell in cells], **options)
    return [e.row.target for e in dataset(rows, f"text -> answer: {kind}", targets=scored)]


def test_the_same_rows_have_the_same_keys_and_fingerprint_in_every_format():
    rows = [
        {"id": 7, "code": "4", "n": 3, "x": 1.0, "ok": True, "note": None, "target": 2.5},
        {"id": 9, "code": "5", "n": 10, "x": 0.25, "ok": False, "note": "hi", "target": 4},
    ]
    frame = pd.DataFrame(rows).astype({"code": float})
    frame.to_excel("a.xlsx", index=False)
    frame.to_parquet("a.parquet")
    Path("a.json").write_text(json.dumps(rows))
    csv = "ID;Code;N;X;OK;Note;Target \n7;4;3;1;TRUE;;2,5\n9;5;10,0;0,25;no;hi;4\n"
    text = "code, n: int, x: float, ok: bool, note: str | None -> y: float"
    clean = dataset(rows, text)
    for source in (csv, frame, "a.xlsx", "a.parquet", "a.json"):
        other = dataset(source, text)
        assert repr(list(other)) == repr(list(clean))
        assert other.fingerprint == clean.fingerprint


def test_an_example_has_its_position_id_inputs_and_whole_row():
    data = dataset("Text,n,target,Other\na,1,007,007\nb,2,x,\na,1,y,NA\n", "text, n: int -> answer")
    first, second, third = data
    assert (data.name, len(data), data.has_ids) == ("data.csv", 3, False)
    assert (third.index, third.id, third.inputs) == (2, 3, {"text": "a", "n": 1})
    assert first.row == {"text": "a", "n": 1, "target": "007", "Other": "007"}
    assert tuple(input_columns(first.row)) == ("text", "n")
    digest = "d1ee7f16049f449264332de60746ec64"  # logs store it, so it must not change
    assert (first.key, third.key) == (f"{digest}#1", f"{digest}#2")
    assert not second.key.startswith(digest)


def test_the_fingerprint_covers_every_cell_and_the_order():
    rows = [{"text": str(n), "other": n} for n in range(70)]
    changed = [[{"text": "0", "other": -1}, *rows[1:]], rows[::-1], rows[:-1], rows]
    assert len({dataset(version).fingerprint for version in changed}) == 4


@pytest.mark.parametrize(
    ("cells", "ids"),
    [(["1", "20"], [1, 20]), (["1.0", "2.0"], [1, 2]), (["007", "7"], ["007", "7"])],
)
def test_ids_are_numbers_only_when_all_are_written_so(cells, ids):
    assert [e.id for e in dataset("id,text\n" + "".join(f"{c},a\n" for c in cells))] == ids


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("txet,target\na,b\n", "text -> a", "data.csv has no column 'text'.*Did you mean 'txet'"),
        ("id,target\n1,b\n", "text -> a", r"\(found: id, target\). If it has another name"),
        ("kind,body\ntext,a\nlink,b\ntext,c\n", "text -> a", "has no column 'text'"),
        ("word\nant\nbee\ncat\ntext\nzoo\n", "text -> a", "has no column 'text'"),
        ("text,target\n", "text -> a", "data.csv has no rows"),
        ([], "text -> a", "The data has no rows"),
        ("Title\n\ntext,target\na,b\n\n ,c\n", "text -> a", "data.csv, row 6: text is empty"),
        ("text,target\na,b\nc,\n", "text -> a", "row 3: target is empty"),
        ("text,target\na,NA\n", "text -> a: int", r"row 2: target is empty \('NA'\)"),
        ("text,target\na,b\nc,\n", UNDECLARED, "row 3: target is empty"),
        ([{"text": "a", "target": []}], "text -> a", "row 1: target is empty"),
        ("text,label\na,b\n", "text -> a", "data.csv has no column 'target'"),
        ("n,target\n1,a\nmany,b\n", "n: int -> a", "row 3: n: .*valid integer.*'many'"),
        ("n,target\n9,a\n", "n: int[1, 5] -> a", "row 2: n: .*less than or equal to 5"),
        ("id,text,target\n1,a,b\n1,c,d\n", "text -> a", "row 3: duplicate id 1, first in row 2"),
        ("id,text,target\n1,a,b\n,c,d\n", "text -> a", "row 3: id is empty"),
        ("TEXT,Text,target\na,b,c\n", "text -> a", "'TEXT' and 'Text', and either could be"),
        ([{"text": "\ud83d", "target": "a"}], "text -> a", "row 1: an input has half a character"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_file_row_and_cause(source, text, message):
    with pytest.raises(DataError, match=message):
        dataset(source, text, targets=scored)


def test_a_metrics_missing_column_gets_the_files_name():
    def targets(columns):
        raise DataError(f"has no column 'gold' (found: {', '.join(columns)}).")

    with pytest.raises(DataError, match=r"^data.csv has no column 'gold' \(found: text\)"):
        dataset("text\na\n", targets=targets)


@pytest.mark.parametrize(
    "columns",
    [{"body": "text", "Best Answer": "target"}, {"text": "Body", "target": "best answer"}],
)
def test_columns_maps_names_either_way_round(columns):
    (example,) = dataset("Report,2024\nBody,Best Answer\na,b\n", columns=columns)
    assert example.row == {"text": "a", "target": "b"}


def test_columns_never_overwrites_or_ignores_a_column():
    with pytest.raises(DataError, match="two columns called 'text'"):
        dataset("text,body\na,b\n", columns={"body": "text"})
    with pytest.raises(DataError, match="no column 'bdy'.*Did you mean 'body'"):
        dataset("text,body\na,b\n", columns={"bdy": "target"})


def test_the_inputs_names_find_the_header_under_a_title_as_wide_as_the_table():
    assert [e.inputs for e in dataset("My questions\nText\na\n")] == [{"text": "a"}]


def test_empty_cells_are_none_or_left_out_where_that_is_allowed():
    class Inputs(pydantic.BaseModel):
        text: str
        n: int | None
        tone: str = "dry"

    class Outputs(pydantic.BaseModel):
        answer: int | None

    typed = signature(inputs=Inputs, outputs=Outputs)
    (example,) = dataset("text,n,tone,target\na,NA,,\n", typed, targets=scored)
    assert (example.inputs, example.row.target) == ({"text": "a", "n": None}, None)
    (spelt_out,) = Dataset([{"text": "a", "n": None, "tone": "dry"}], typed)
    assert example.key == spelt_out.key


def test_pydantic_types_are_converted_and_their_validators_left_to_the_call():
    class Size(enum.Enum):
        SMALL = 1

    class Point(pydantic.BaseModel):
        x: int

    class Inputs(pydantic.BaseModel):
        size: Size
        day: datetime.date
        point: Point
        cents: int

        @pydantic.field_validator("cents")
        @classmethod
        def from_euros(cls, euros):
            return euros * 100

    typed = signature(inputs=Inputs, outputs=Point)
    (example,) = dataset('size,day,point,cents\n1,2024-01-31,"{""x"": 1}",2\n', typed)
    day = datetime.date(2024, 1, 31)
    assert example.inputs == {"size": Size.SMALL, "day": day, "point": Point(x=1), "cents": 2}
    for cell in ("01/02/2024", "45366"):
        with pytest.raises(DataError, match="Write a date as in"):
            dataset([example.inputs | {"day": cell}], typed)


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        ("str", ["007", "NA", 4, 4.0, 1.5, "[1, 2]"], ["007", "NA", "4", "4", "1.5", "[1, 2]"]),
        ("int", ["4", " 4.0", 4.0, np.int64(4), "1e3", "−3", "１２"], [4, 4, 4, 4, 1000, -3, 12]),
        ("int", ["1,000", "12345678901234567890123"], [1000, 12345678901234567890123]),
        ("float", ["1.234", 2], [1.234, 2.0]),
        ("float", ["1,234", "2,5", "1\u202f234,5", "0,125"], [1.234, 2.5, 1234.5, 0.125]),
        ("float", ["1,234", "2.5", "1'000.5", "1,00,000"], [1234.0, 2.5, 1000.5, 100000.0]),
        ("float", ["1.234", "1.234,5"], [1234.0, 1234.5]),
        ("bool", ["TRUE", " no", 1, "FALSCH"], [True, False, True, False]),
        (
            "enum('Low', 'very high', 'None')",
            ["low ", "Very_High", "None"],
            ["Low", "very high", "None"],
        ),
        ("enum('a', 'A')", ["a", "A"], ["a", "A"]),
        ("Literal[1, 2]", ["1", "2.0"], [1, 2]),
        ("list[int]", ["[1, 2]", ["3"], "[]"], [[1, 2], [3], []]),
        ("list[str]", ["['a', \"it's\"]"], [["a", "it's"]]),
        ("dict[str, int]", ['{"a": "1"}'], [{"a": 1}]),
        ("int", [["1", "2"], "[3, 4]"], [[1, 2], [3, 4]]),
        ("str", [[4, "four"]], [["4", "four"]]),
    ],
)
def test_targets_take_the_outputs_type(kind, cells, values):
    assert repr(labels(kind, *cells)) == repr(values)


@pytest.mark.parametrize("kind", ["int", "float", "bool", "enum('a', 'b')", "list[str]"])
def test_a_judges_criterion_stays_as_typed(kind):
    criterion = "It should name 3 causes, and no more."
    assert labels(kind, criterion) == [criterion]


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        ("float", ["1,234"], "could be 1234 or 1.234"),
        ("float", ["1,234", "1.5", "2,5"], "could be 1234 or 1.234"),
        ("int", ["1.000"], "could be 1.000 or 1000"),
        ("int", ["1.5"], "answer is an integer"),
        ("enum('positive', 'negative')", ["postive"], "Did you mean 'positive'"),
        ("float", ["12%"], "Write the number alone"),
        ("float", ["$5"], "Write the number alone"),
        ("float", ["(5)"], "Write the number alone"),
        ("int", ["10²"], "Write the number alone"),
        ("float", ["#DIV/0!"], "spreadsheet error"),
        ("list[str]", ["a; b"], "Write a list as JSON"),
        ("list[str]", ["['a' ... 'b']"], "not JSON"),
        ("list[str]", ["[" * 100_000], "not JSON"),
    ],
)
def test_an_ambiguous_target_is_an_error(kind, cells, message):
    with pytest.raises(DataError, match=f"row 1: target is .*{message}"):
        labels(kind, *cells)


def test_a_point_before_three_digits_is_not_guessed_in_a_semicolon_file():
    with pytest.raises(DataError, match="row 2: x is '1.234'.*decimal="):
        dataset("x;y\n1.234;a\n", "x: float -> y")
    for mark, value in ((".", 1.234), (",", 1234)):
        (example,) = dataset(read_data("data.csv", decimal=mark), "x: float -> y")
        assert example.inputs == {"x": value}


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]))
def test_a_formatted_amount_is_read_back(cents, marks):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert labels("float", cell) == [cents / 100]


def test_label_columns_are_converted_by_the_output_they_belong_to():
    (example,) = dataset(
        "text,N,Gold,other\na,1,yes,2\n",
        "text -> n: int, ok: bool",
        names=["gold"],
        targets=lambda _: {"gold": "ok"},
    )
    assert repr(example.row) == "Row(text='a', n=1, gold=True, other='2')"
    (example,) = dataset("text,target\na,4\n", signature("text -> n: int").with_reasoning())
    assert example.row.target == 4


def test_a_failed_formula_is_never_an_input():
    pd.DataFrame({"text": ["a", "#REF!"]}).to_excel("a.xlsx", index=False, startrow=2)
    with pytest.raises(DataError, match="a.xlsx, row 5: text is the spreadsheet error #REF!"):
        dataset("a.xlsx")


def test_labels_are_converted_at_scoring_time_when_no_outputs_are_declared():
    data = dataset('text,target\n007,4\nb,"1,234"\n', UNDECLARED, targets=scored)
    first, second = data
    assert first.row == {"text": "007", "target": "4"}
    converted = data.expected(first, {"n": Field("n", int)})
    assert (converted.target, tuple(input_columns(converted))) == (4, ("text",))
    assert data.expected(first, {"n": Field("n", str)}) is data.expected(first, {}) is first.row
    with pytest.raises(DataError, match="data.csv, row 3: target is '1,234'"):
        data.expected(second, {"x": Field("x", float)})


def test_an_image_is_found_beside_the_file_and_known_by_its_content():
    made = []
    for folder, name, content in (
        ("a", "1.png", PNG),
        ("b", "2.png", PNG),
        ("c", "1.png", PNG * 2),
    ):
        Path(folder).mkdir()
        Path(folder, name).write_bytes(content)
        Path(folder, "data.csv").write_text(f'photo,more,text\n{name},["{name}"],{folder}.png\n')
        data = dataset(f"{folder}/data.csv", "photo: image, more: list[image] -> answer")
        (example,) = data
        path = str(Path(folder, name).absolute())
        assert example.inputs == {"photo": path, "more": [path]}
        assert example.row.text == f"{folder}.png"
        made.append(example.key)
    assert made[0] == made[1] != made[2]
    Path("c/1.png").unlink()
    with pytest.raises(DataError, match="row 2: photo.*There is no file"):
        dataset("c/data.csv", "photo: image -> answer")


def test_editing_the_source_changes_nothing():
    rows = [{"text": "a"}]
    from_list, from_file = dataset(rows), dataset("text\na\n")
    rows[0]["text"] = "b"
    Path("data.csv").write_text("text\nb\n")
    assert [e.inputs for e in (*from_list, *from_file)] == [{"text": "a"}] * 2
