"""The expected texts are what HTCondor 23.9 prints."""

import contextlib
import io
import json

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.cli.options import CondorCommand
from kuntur.cli.output.options import Output, output_options
from kuntur.shared.classad import ClassAd
from kuntur.shared.errors import KunturError

CLUSTER = ClassAd({"ClusterId": "1", "Site": '"north"', "Depth": "1.5 * 3", "L": '{1, "a"}'})
JOBS = [ClassAd({"ProcId": str(proc)}, CLUSTER) for proc in (2, 3)]


def printed(*words, ads=JOBS[1:]):
    command = click.command(cls=CondorCommand)(output_options(lambda: Output().write(ads)))
    with contextlib.redirect_stdout(io.StringIO()) as out:
        command.main(list(words), standalone_mode=False)
    return out.getvalue()


@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [
        ("", "north 4.5 undefined\n"),
        ("j", "1.3 north 4.5 undefined\n"),
        ("jl", "ID = 1.3 Site = north Depth = 4.5 No = undefined\n"),
        ("V", '"north" 4.5 undefined\n'),
        ("jr", '1.3 "north" 1.5 * 3 undefined\n'),
        ("t,", "north,\t4.5,\tundefined\n"),
        ("n", "north\n 4.5\n undefined\n"),
        ("n,", "north, 4.5, undefined\n"),
        ("lng", "\nSite = north\nDepth = 4.5\nNo = undefined\n"),
    ],
)
def test_autoformat(modifiers, expected):
    assert printed(f"-af:{modifiers}", "Site", "Depth", "No") == expected


def test_headings():
    assert printed("-af:jh", "Site", "Depth", "ProcId").splitlines() == [
        " ID      Site  Depth                 ProcId",
        "   1.3   north 4.5                   3     ",
    ]
    assert printed("-af:h", "A", ads=[]) == "A\n"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("[%d]", "[3][4][1]"),
        ("[%3ld]", "[  3]   [  4]      [  1]"),
        ("[%s]", '[3][north][1.5 * 3][{ 1,"a" }]'),
        ("[%v]", '[3][north][4.5][undefined][{ 1,"a" }][true]'),
        ("[%V]", '[3]["north"][4.5][undefined][{ 1,"a" }][true]'),
        ("[%.1f%%]", "[3.0%][4.5%][1.0%]"),
        (r"x\t", "x\t" * 6),
    ],
)
def test_format(template, expected):
    names = ["ProcId", "Site", "Depth", "No", "L", "true"]
    assert printed(*(word for name in names for word in ("-format", template, name))) == expected


def test_format_and_autoformat_keep_their_order():
    assert printed("-format", "%d:", "ProcId", "-af", "Site", "Site") == "3: north north\n"


def test_backslashes_on_a_command_line_are_plain():
    assert printed("-af", r'regexp("^\w+$", Site)') == "true\n"


@settings(derandomize=True, deadline=None)
@given(st.text("%\\-+0#.19dsxcvTYfn", max_size=8), st.sampled_from(["-1", "1e300", "Site", "No"]))
def test_any_format_prints_or_is_refused(template, expression):
    try:
        assert len(printed("-format", template, expression)) < 11_000
    except KunturError as error:
        assert template in str(error)


def test_whole_ads():
    assert printed("-l", "-attributes", "site,ProcId") == 'ProcId = 3\nSite = "north"\n\n'
    assert [ad["ProcId"] for ad in json.loads(printed("-json", "-long", ads=JOBS))] == [2, 3]
    assert json.loads(printed("-jsonl", "-af", "Site")).keys() == {"ClusterId", "ProcId", "Site"}
    assert '<a n="ProcId"><i>3</i></a>' in printed("-xml")
    assert printed("-long:new", "-at", "ProcId") == "{\n[ ProcId = 3 ]\n}\n"
    assert printed("-json", ads=[]) == ""


@pytest.mark.parametrize("line", ["-af a+", "-af:z A", "-long:yaml", "-wide:x", "-f %d%d A"])
def test_mistakes_are_refused(line):
    with pytest.raises((KunturError, click.UsageError)):
        printed(*line.split())
