"""Man pages and completion scripts, checked by the programs that read them."""

import subprocess
from pathlib import Path

import pytest
from support.needs import check_programs
from support.poolless import run

from kuntur.cli.reference import describe_all


def output_of(program, *arguments):
    check_programs(program)
    result = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)
    assert result.stderr == ""
    return result.stdout


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """A folder with each shell's completion script, under the shell's name."""
    folder = tmp_path_factory.mktemp("completion")
    for shell in ("bash", "fish", "zsh"):
        (folder / shell).write_text(run(folder, "kuntur", "completion", shell)[1])
    return folder


def test_every_command_and_option_is_explained():
    for command in (each for top in describe_all() for each in top.with_descendants()):
        assert command.summary, command.name
        assert [entry.names for entry in command.options if not entry.help] == [], command.name


@pytest.mark.slow
@pytest.mark.programs
def test_installed_pages_format_cleanly(tmp_path):
    assert run(tmp_path, "kuntur", "man", "--install", "man")[0] == 0
    pages = sorted((tmp_path / "man" / "man1").iterdir())
    assert len(pages) == len(describe_all()) + 1
    assert {"kuntur.1", "kuntur-up.1", "condor_q.1"} < {page.name for page in pages}
    text = output_of("groff", "-man", "-ww", "-Tascii", "-P-cbou", *pages)
    assert "condor_q - show the jobs in the queue" in text
    assert "-format FORMAT EXPR" in text and """Site '"north"'""" in " ".join(text.split())


@pytest.mark.slow
def test_the_shipped_pages_are_current(tmp_path):
    assert run(tmp_path, "kuntur", "man", "--install", "man")[0] == 0
    shipped, written = (
        {page.name: page.read_text() for page in (folder / "man" / "man1").iterdir()}
        for folder in (Path(__file__).parents[2] / "docs", tmp_path)
    )
    assert shipped == written, "run: rm -r docs/man && kuntur man --install docs/man"


@pytest.mark.slow
def test_one_page_by_either_name_with_or_without_man(tmp_path):
    assert run(tmp_path, "kuntur", "man", "rm", "--roff")[1].startswith(".TH CONDOR_RM 1")
    assert "-forcex" in run(tmp_path, "kuntur", "man", "condor_rm", PATH="")[1]
    assert run(tmp_path, "kuntur", "man", "nothing")[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("condor_q -nob", "-nobatch"),
        ("kuntur hold -su", "-subcode"),
        ("kuntur vacate_", "vacate_job"),
        ("htcondor ev", "eventlog"),
        ("htcondor dag th", "throttle"),
        ("kuntur htcondor jobset list --al", "--allusers"),
    ],
)
@pytest.mark.programs
def test_completion_in_bash_and_fish(scripts, line, expected):
    words = line.split()
    asking = (
        f"source {scripts / 'bash'}; COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; "
        f"complete -p {words[0]} >/dev/null && _kuntur {words[0]} {words[-1]}; "
        'echo "${COMPREPLY[@]}"'
    )
    assert output_of("bash", "-c", asking).split() == [expected]
    asking = f"function {words[0]}; end; source {scripts / 'fish'}; complete -C '{line}'"
    assert output_of("fish", "--no-config", "-c", asking).split()[0] == expected


@pytest.mark.slow
@pytest.mark.programs
def test_completion_in_zsh(scripts):
    asking = (
        f"autoload -Uz compinit; compinit -u -D; source {scripts / 'zsh'}; "
        "_describe() { print -l -- ${(P)2} }; words=(condor_rm -); CURRENT=2; $_comps[condor_rm]"
    )
    assert "-forcex:Drop removed (X) jobs" in output_of("zsh", "-f", "-c", asking)
    asking = asking.replace("(condor_rm -); CURRENT=2", "(htcondor dag ''); CURRENT=3")
    assert "throttle:Change the limits" in output_of("zsh", "-f", "-c", asking)
