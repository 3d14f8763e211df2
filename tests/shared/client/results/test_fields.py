"""A job's result file is read as people and programs save it."""

import random

import pytest

from kuntur.shared.client.results import fields
from kuntur.shared.client.results.fields import read_fields
from kuntur.shared.macros import MacroError

CLEAN = {"loss": "0.5", "label": "first run"}


@pytest.mark.parametrize(
    "data",
    [
        b"loss,label\n0.5,first run\n",
        b"\xef\xbb\xbfloss,label\r\n0.5,first run\r\n\r\n",
        b"loss,label\r0.5,first run",
        b"loss\tlabel\n0.5\tfirst run\n",
        b"loss;label\n0,5;first run\n",
        b"\nloss, label\n\n0.5, first run\n,\n",
        b'"","loss","label"\n"1",0.5,"first run"\n',
        b",loss,label\n0,0.5,first run\n",
        b"Results of the fit\n\nloss,label\n0.5,first run\n",
        b"# made by fit.py\nloss,label\n0.5,first run\n",
        "loss,label\r\n0.5,first run\r\n".encode("utf-16"),
    ],
)
def test_a_table_however_it_is_saved(data):
    assert read_fields(data, "r.csv") == CLEAN


def test_a_comma_between_tabs_stays_as_it_is():
    assert read_fields(b"layers\tn\n64,128\t1\n", "r.tsv") == {"layers": "64,128", "n": "1"}


def test_a_lone_number_may_be_in_any_file():
    assert read_fields(b"0.25\n", "r.txt") == {"value": 0.25}


@pytest.mark.parametrize("heading", ["loss", "mean loss"])
def test_a_table_of_one_column(heading):
    assert read_fields(f"{heading}\n0.5\n".encode(), "r.csv") == {heading: "0.5"}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b'\xef\xbb\xbf{"a": 1,\r\n"b": {"c": "x"}}', {"a": 1, "b.c": "x"}),
        (b'[{"a": [1, NaN], "b": 1e999}]', {"a": [1, None], "b": None}),
        (b'{"id": 123456789012345678901234567891}', {"id": 123456789012345678901234567891}),
        (b"0.25\n", {"value": 0.25}),
    ],
)
def test_json(data, expected):
    assert read_fields(data, "r.json") == expected


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("r.json", b'{"a": 1,\n"b": ', "r.json, line 2: not JSON"),
        ("r.json", b" \n", "r.json: the file is empty"),
        ("r.json", b"[" * 100_000, "nested deeper"),
        ("r.json", b'{"a":' * 30 + b"1" + b"}" * 30, "nested deeper"),
        ("r.json", b"1" * 5000, "too many digits"),
        ("r.csv", b"a,b\n1,2\n3,4\n", "r.csv, line 3: a result has headings and one row"),
        ("r.csv", b"a,b\n", "but this has 0"),
        ("r.csv", b"a,a\n1,2\n", "same heading"),
        ("r.json", b'{"a.b": 1, "a": {"b": 2}}', "same heading"),
        ("r.csv", b"loss,0.5\nacc,0.9\n", "r.csv, line 1: .* in a column"),
        ("r.csv", b"a,b\n1,2,3\n", "r.csv, line 2"),
        ("r.csv", bytes(range(256)), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, data, message):
    with pytest.raises(MacroError, match=message):
        read_fields(data, name)


def test_the_quick_way_with_a_plain_table_agrees_with_the_general_one():
    chance, quick = random.Random(1), 0
    cells = ["", "1", "-0.5", "1e-3", "a b", "x/y", "12:30", "total", "---", "#", " 2", "(mg)"]
    for _ in range(1500):
        headings = chance.sample(["a", "loss", "B_2", "total", "sep"], chance.randint(2, 4))
        row = ",".join(chance.choices(cells, k=len(headings)))
        if fields._PLAIN_TABLE.fullmatch(text := f"{','.join(headings)}\n{row}\n"):
            quick += 1
            assert fields._one_row(text, "r") == (headings, row.split(",")), text
    assert quick > 100
