import os
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from support.poolless import run

from kuntur.cli import commands
from kuntur.cli.catalog import command_names, load_command, program_name

SCRIPTS = Path(sys.executable).parent


def test_the_installed_scripts_are_the_commands():
    scripts = {entry.name for entry in distribution("kuntur").entry_points}
    programs = {program_name(name).split()[0] for name in command_names()}
    assert scripts == programs


def test_every_module_of_commands_is_in_the_catalog():
    modules = {path.stem for path in Path(commands.__file__).parent.glob("[!_]*")}
    listed = {load_command(name).callback.__module__ for name in command_names()}
    assert {module.rpartition(".")[2] for module in listed} == modules


def test_each_condor_x_is_also_kuntur_x(tmp_path):
    status, out, _ = run(tmp_path, "condor_version")
    assert (status, out) == run(tmp_path, "kuntur", "version")[:2]
    assert out.startswith("$CondorVersion: ") and "Kuntur-" in out
    assert out == run(tmp_path, "condor_q", "-version")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        *("q", "q -af:h Owner", "status", "history", "rm 1", "hold -all", "release 1.0"),
        *("suspend 1", "continue 1", "vacate_job 1", "qedit 1 A 1", "prio +1 1", "tail 1.0"),
        *("run true", "reschedule"),
    ],
)
def test_without_a_pool_a_command_says_how_to_start_one(tmp_path, line):
    status, out, err = run(tmp_path, *f"condor_{line}".split())
    assert (status, out) == (1, "")
    assert "kuntur up" in err and "Traceback" not in err
    assert not list(tmp_path.iterdir())


def test_a_mistake_exits_with_1_and_is_named(tmp_path):
    status, _, err = run(tmp_path, "condor_q", "-no-such-option")
    assert status == 1 and "-no-such-option" in err
    status, _, err = run(tmp_path, "kuntur", "no.such")
    assert status == 1 and "no.such" in err


def test_bytes_that_are_not_utf8_pass_through():
    result = subprocess.run([SCRIPTS / "condor_q", b"-x\xff"], capture_output=True)
    assert b"argument -x\xff" in result.stderr


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([SCRIPTS / "condor_version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        result = subprocess.run([SCRIPTS / "condor_version"], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert result.stderr.endswith(b"No space left on device\n") and result.stderr.count(b"\n") == 1


@pytest.mark.parametrize("line", ["condor_q", "condor_status", "condor_submit job.sub"])
def test_commands_load_nothing_heavy(tmp_path, line):
    (tmp_path / "job.sub").write_text("executable = /bin/true\nqueue\n")
    err = run(tmp_path, *line.split(), PYTHONPROFILEIMPORTTIME="1")[2]
    loaded = {row.rpartition("|")[2].strip().partition(".")[0] for row in err.splitlines()}
    assert "click" in loaded and "kuntur up" in err
    assert not loaded & {"redis", "pika", "structlog", "msgspec", "asyncio", "psutil"}
