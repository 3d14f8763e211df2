import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.cli.catalog import command_names, load_command
from kuntur.cli.options import (
    CondorCommand,
    OptionUse,
    look_up_option,
    option,
    unsupported,
    uses,
    without_effect,
)
from kuntur.shared.errors import KunturError


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1)
@option("-autoformat", "-af", shortest="-auto", greedy=True, modifiers=True)
@option("-format", shortest="-f", nargs=2)
@option("-long", shortest="-l", is_flag=True)
@option("-limit", shortest="-li", type=int)
@unsupported("-grid", "It has no grid universe.", shortest="-gr")
@without_effect("-debug", "Read the logs.")
def sample(**given):
    return given | {"uses": uses("-autoformat", "-format")}


def parsed(*words):
    return sample.main(list(words), standalone_mode=False)


@pytest.mark.parametrize("word", ["-l", "-lo", "-long", "--long", "--l"])
def test_one_dash_or_two_and_abbreviations(word):
    assert parsed(word)["long"]


def test_options_mix_with_arguments_and_negative_numbers_are_arguments():
    result = parsed("7", "-li", "-3", "-5", "alice", "--", "-long")
    assert (result["limit"], result["long"]) == (-3, False)
    assert result["words"] == ("7", "-5", "alice", "-long")
    assert parsed("--limit=4")["limit"] == 4


def test_uses_keep_their_order_modifiers_and_words():
    assert parsed("-f", "-%d", "A", "-af:l,", "B + 1", "C", "-l", "-format", "", "D")["uses"] == [
        OptionUse("-format", "", ("-%d", "A")),
        OptionUse("-autoformat", "l,", ("B + 1", "C")),
        OptionUse("-format", "", ("", "D")),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-longer"], "unrecognized argument -longer"),
        (["-aut", "A"], "unrecognized argument -aut"),
        (["-long:x"], "unrecognized argument -long:x"),
        (["-af", "-l"], "-autoformat requires another argument"),
        (["-format", "%d"], "-format requires 2 arguments"),
        (["--long=yes"], "-long takes no value"),
    ],
)
def test_mistakes_name_the_option(words, message):
    with pytest.raises(click.UsageError, match=message):
        parsed(*words)


def test_what_is_lacking_is_refused_or_warned_of(capsys):
    with pytest.raises(KunturError, match="does not support -grid"):
        parsed("-gri")
    parsed("-debug")
    assert "-debug has no effect" in capsys.readouterr().err


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["-af", "-af:", "-f", "-l", "-li", "--", "-", "", "3", "-x="])))
def test_any_line_parses_or_is_a_usage_error(words):
    try:
        assert set(parsed(*words)["words"]) <= set(words)
    except click.UsageError as error:
        assert error.format_message()


@pytest.mark.parametrize("name", command_names())
def test_every_shortest_form_reaches_its_own_option(name):
    options = [each for each in load_command(name).params if isinstance(each, click.Option)]
    taken = {None, *(name for each in options for name in each.opts)}
    shortened = [each for each in options if getattr(each, "shortest", None) not in taken]
    assert [look_up_option(each.shortest, options) for each in shortened] == shortened
