import pytest
from click.testing import CliRunner

from kuntur.cli.commands.classad_eval import command
from kuntur.shared.errors import KunturError


def run(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout.splitlines()


def test_the_ad_is_shown_whenever_it_has_changed():
    assert run("x = y", "x", "[y = 7]", "x", "x == 7", "-quiet", "x=6; y=1", "x + y") == [
        "[ x = y ]",
        "undefined",
        "[ x = y; y = 7 ]",
        "7",
        "true",
        "7",
    ]


def test_expressions_may_look_like_options_or_ads():
    assert run("-quiet", "-17", "-true", "--4", "[a = 1].a") == ["-17", "error", "4", "1"]


def test_files_replace_the_ads(tmp_path):
    job, machine = tmp_path / "job.ad", tmp_path / "machine.ad"
    job.write_text("Need = 2\nFits = TARGET.Cpus >= Need\n")
    machine.write_text("[ Cpus = 4 ]")
    arguments = ["-file", job, "Fits", "-target-file", machine, "Fits", "-my-file", machine, "Need"]
    assert run("-quiet", *arguments) == ["undefined", "true", "undefined"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["1 +"], "expected a value"),
        (["a = 1 +"], "expected a value"),
        (["-file"], "needs the name of a file"),
        (["-file", "/no/such.ad"], "cannot read /no/such.ad"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(KunturError, match=message):
        run(*arguments)


def test_help():
    assert any("-target-file" in line for line in run("-help"))
