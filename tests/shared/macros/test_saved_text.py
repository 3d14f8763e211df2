"""Submit, DAG and configuration files in other encodings, and with pasted text."""

import itertools

import pytest

from kuntur.scheduler.dagman.parser import read_dag
from kuntur.shared.config import config_from_text, load_config
from kuntur.shared.macros import MacroError
from kuntur.shared.submit import Description, SubmitOptions, build


def submit_warnings(line):
    warnings = []
    description = Description(
        f"executable = /bin/sh\n{line}\n{'queue' * ('queue' not in line)}", "f"
    )
    build(
        description, config_from_text(), itertools.count(1).__next__, SubmitOptions(warnings.append)
    )
    return warnings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_each_kind_of_file_is_read_in_each_encoding(tmp_path, encoding):
    def saved(text):
        (tmp_path / "f").write_text(text, encoding, newline="\r\n")
        return str(tmp_path / "f")

    if encoding == "utf-16":
        with pytest.raises(MacroError, match="save it as UTF-8"):
            Description.from_file(saved("args = Cañete"))
    else:
        assert Description.from_file(saved("args = Cañete")).text == "args = Cañete"
    assert load_config(saved("# año\nPlace = Cañete\n"), environ={}).lookup("Place") == "Cañete"
    assert list(read_dag([saved("JOB Cañete a.sub\n")]).nodes) == ["Cañete"]


def test_a_stray_byte_in_a_comment_leaves_utf8_whole(tmp_path):
    (tmp_path / "f").write_bytes(b"# a\xf1o\n" + "Place = Cañete".encode())
    assert load_config(tmp_path / "f", environ={}).lookup("Place") == "Cañete"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("output = fit.out  # the result", "not a comment"),
        ("arguments = -n 3 #rounds", "not a comment"),
        ("arguments = -n\u00a03", "no-break space"),
        ("arguments = \u2013n 3", "long dash"),
        ('arguments = "--title \u2018a b\u2019"', "curly quotes"),
        ("environment = \u201cA=1 B=2\u201d", "curly quotes"),
        ("output = a\u200b.out", "invisible"),
        ('output = "a b.out"', "quotes are part of the name"),
        ("queue args in a b # two", "not a comment"),
    ],
)
def test_a_submit_line_that_misleads_draws_a_warning(line, cause):
    [warning] = submit_warnings(line)
    assert warning.startswith("f, line 2: ")
    assert cause in warning


@pytest.mark.parametrize(
    "line",
    [
        "arguments = \"-c 'x # y'\"",
        "arguments = --colour #ff0000 run#2 #1",
        "arguments = l\u2019eau 1\u20132",
        "description = the \u201cbig\u201d run",
        "executable =\nshell = true # nothing",
    ],
)
def test_a_submit_line_that_means_what_it_says_draws_none(line):
    assert submit_warnings(line) == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("request_memory = 2GB # enough", "line of its own"),
        ("requirements = Name == \u201ca\u201d", "curly quotes"),
        ("queue 2 # jobs", "line of its own"),
    ],
)
def test_a_refusal_names_the_cause(line, cause):
    with pytest.raises(MacroError, match=f"line 2: .*{cause}"):
        submit_warnings(line)


@pytest.mark.parametrize(
    "text",
    [
        "QUEUE_SUPER_USERS = root # not guest",
        "QUEUE_SUPER_USERS = root,#guest",
        "QUEUE_SUPER_USERS = root# not guest",
        "QUEUE_SUPER_USERS = $(Admins)\nAdmins = root # not guest",
        "EXECUTE = /scratch # the big disk",
    ],
)
def test_a_comment_in_a_list_or_path_is_refused(text):
    with pytest.raises(MacroError, match=r"line 1: .*line of its own"):
        config_from_text(text).check()


@pytest.mark.parametrize(
    ("value", "cause"),
    [("example.org # ours", "not a comment"), ('"example.org"', "quotes are part of the value")],
)
def test_a_text_setting_that_misleads_draws_a_warning(value, cause):
    [warning] = config_from_text(f"EMAIL_DOMAIN = {value}").warnings
    assert "EMAIL_DOMAIN" in warning
    assert cause in warning


def test_a_dag_line_names_the_cause(tmp_path):
    dag = tmp_path / "f"
    dag.write_text("JOB a a.sub\nSCRIPT POST a check # it")
    [warning] = read_dag([str(dag)]).warnings
    assert "line 2" in warning
    assert "not a comment" in warning
    dag.write_text("JOB a a.sub\nVARS a x=\u201c1\u201d")
    with pytest.raises(MacroError, match=r"line 2: .*curly quotes"):
        read_dag([str(dag)])
