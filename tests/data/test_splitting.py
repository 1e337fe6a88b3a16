from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strop import DataError, signature, split
from strop.data.dataset import Dataset
from strop.data.strata import spread, stratify

ROWS = [{"id": n, "text": f"row {n}", "target": "rare" if n < 10 else "usual"} for n in range(100)]


def ids(parts):
    return [[int(row["id"]) for row in part] for part in parts]


@pytest.mark.parametrize(
    ("sizes", "lengths"),
    [
        ((), [80, 20]),
        ((0.7,), [70, 30]),
        ((0.7, 0.2, 0.1), [70, 20, 10]),
        (([0.6, 0.2],), [60, 20, 20]),
        ((10, 30), [10, 30, 60]),
    ],
)
def test_parts_are_disjoint_complete_and_stratified(sizes, lengths):
    parts = split(ROWS, *sizes)
    assert list(map(len, parts)) == lengths
    assert sorted(n for part in ids(parts) for n in part) == list(range(100))
    assert [sum(row["target"] == "rare" for row in part) * 10 for part in parts] == lengths


def test_a_split_depends_on_the_seed_and_not_on_the_format():
    pd.DataFrame(ROWS).rename(columns=str.title).to_csv("a.csv")
    from_file = [[int(row["Id"]) for row in part] for part in split("a.csv")]
    assert from_file == ids(split(ROWS, seed=0)) != ids(split(ROWS, seed=1))


def test_duplicates_stay_together_whatever_their_id_and_label():
    twins = [{"id": n + 100, "text": f"Row  {n}", "target": "other"} for n in range(100)]
    for part in ids(split(ROWS + twins, 0.5)):
        assert set(Counter(n % 100 for n in part).values()) == {2}


@pytest.mark.parametrize(
    "columns",
    [
        lambda n: {"created": f"t{n}", "ticket": f"the text of ticket {n % 50}"},
        lambda n: {"key": f"{n * 7919:08x}-fade-4a{n:02x}", "agent": "Ann", "q": f"Why {n % 50}?"},
        lambda n: {"system": "Be kind. " * 99, "user": f"u{n}", "q": f"Why {n % 50}?"},
        lambda n: {"at": f"2027-01-02 {n // 60}:{n % 60:02}", "op": "add", "x": n % 50},
    ],
)
def test_duplicates_stay_together_whatever_their_time_or_key(columns):
    train, test = ids(split([{"id": n, **columns(n)} for n in range(200)]))
    assert len(test) == 40
    assert not {n % 50 for n in train} & {n % 50 for n in test}


def test_a_category_is_not_taken_for_a_duplicate():
    _, test = split([{"x": n, "op": ["add", "multiply"][n % 2]} for n in range(100)])
    assert (len(test), {row["op"] for row in test}) == (20, {"add", "multiply"})


def test_groups_and_labels_can_be_named():
    rows = [{"id": n, "Customer": n // 5, "kind": n // 50} for n in range(100)]
    train, test = split(rows, by="kind", group="customer")
    assert not {row["Customer"] for row in train} & {row["Customer"] for row in test}
    assert Counter(row["kind"] for row in test) == {0: 10, 1: 10}


def test_a_part_is_converted_as_the_whole_would_be():
    Path("set").mkdir()
    Path("set/a.png").write_bytes(b"\x89PNG")
    Path("set/a.csv").write_text("id;photo;x\n1;a.png;1.234\n02;a.png;2,5\n")
    typed = signature("photo: image, x: float -> answer")
    parts = [e for part in split("set/a.csv", 0.5) for e in Dataset(part, typed)]
    assert {e.id: e.inputs for e in parts} == {e.id: e.inputs for e in Dataset("set/a.csv", typed)}
    assert {e.id: e.inputs["x"] for e in parts} == {"1": 1234, "02": 2.5}


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((0.8, 0.3), {}, "more than 1"),
        ((80, 30), {}, "more than the 100 rows"),
        ((0.5, 20), {}, "all fractions"),
        ((0.001,), {}, "one would be empty"),
        ((), {"by": "taget"}, "Did you mean 'target'"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(sizes, options, message):
    with pytest.raises(DataError, match=message):
        split(ROWS, *sizes, **options)


@given(
    st.lists(st.integers(0, 4)), st.lists(st.integers(1, 9), min_size=1, max_size=3), st.integers()
)
def test_sizes_and_labels_stay_in_proportion(labels, shares, seed):
    parts = stratify(list(enumerate(labels)), shares, label=lambda item: item[1], seed=seed)
    assert sorted(item for part in parts for item in part) == list(enumerate(labels))
    for part, share in zip(parts, shares, strict=True):
        fraction = share / sum(shares)
        assert abs(len(part) - fraction * len(labels)) < 1
        for label, count in Counter(labels).items():
            assert abs(sum(found == label for _, found in part) - fraction * count) < 2


def test_every_prefix_of_a_spread_covers_the_labels():
    items = list("a" * 20 + "bbb" + "c")
    order = spread(items, label=str, seed=3)
    assert (sorted(order[:3]), sorted(order[3:5])) == (["a", "b", "c"], ["a", "b"])
    assert sorted(order) == items
