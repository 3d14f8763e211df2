"""What a client needs no host for: loading without Linux, and distrusting the host's settings."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from kuntur.shared.config import config_from_text
from kuntur.shared.config.exchange import exported_config, imported_config
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

_LOAD_ALL = """
import importlib, pkgutil
import kuntur.shared.client as client
from kuntur.cli import catalog
for name in catalog.command_names():
    catalog.load_command(name)
for module in pkgutil.walk_packages(client.__path__, f"{client.__name__}."):
    importlib.import_module(module.name)
"""


@pytest.mark.slow
def test_every_command_and_the_client_library_load_without_linux():
    reduced = {"PYTHONPATH": str(Path(__file__).parents[1] / "support/not_linux")}
    result = subprocess.run([sys.executable, "-c", _LOAD_ALL], env=reduced, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def job_under(settings, lines, **facts):
    exported = exported_config(config_from_text(settings))
    exported["facts"] |= facts
    config = imported_config(exported, "submit", "TOOL", {"SECRET": "hunter2"})
    description = Description(f"executable = /bin/true\n{lines}\nqueue")
    return build(description, config, itertools.count(1).__next__, SubmitOptions(dry_run=True))[
        0
    ].ad


def test_a_job_gets_the_hosts_platform_and_user():
    ad = job_under("", "accounting_group = lab", ARCH="ppc64le", USERNAME="ann")
    assert 'TARGET.Arch == "ppc64le"' in ad["Requirements"]
    assert ad["AccountingGroup"] == '"lab.ann"'


def test_the_hosts_settings_reach_no_variable_file_or_program_of_the_laptop():
    assert job_under('SUBMIT_ATTRS = Site\nSite = "$ENV(SECRET)"', "")["Site"] == '"UNDEFINED"'
    with pytest.raises(SubmitError, match="only you may name your files"):
        job_under('SUBMIT_ATTRS = TransferInput\nTransferInput = "/etc/hostname"', "")
    with pytest.raises(SubmitError, match="only you may name your files"):
        job_under('SUBMIT_ATTRS = SubmitOptions\nSubmitOptions = "{}"', "")
    assert job_under("", "input = $(Arch)", ARCH="../.x")["In"] == '"____x"'


def job_using(template, arguments=""):
    other = "SUBMIT_TEMPLATE_Other = input = $(1)"
    settings = (
        f"SUBMIT_TEMPLATE_NAMES = T Other\n{other}\nSUBMIT_TEMPLATE_T @=end\n{template}\n@end"
    )
    return job_under(settings, f"use TEMPLATE : T({arguments})")


@pytest.mark.parametrize(
    "template",
    [
        *("include command : true", "queue from true |", "use TEMPLATE : Other(/etc/hostname)"),
        *("transfer_input_files = a, .ssh", "output = a/../../b", "initialdir = /home"),
        *("Process = ../x", "arguments = /x\nlog = $(arguments)", '+Out = "x"'),
        *('transfer_output_remaps = "a = file:///x"', "executable = /usr/../home/x"),
        *("getenv = true", "arguments = $ENV(HOME)", "+A$ENV(USER) = 1"),
        "python_environment = ../requirements.txt",
    ],
)
def test_a_hosts_template_reaches_nothing_outside_the_jobs_folder(template):
    with pytest.raises(SubmitError, match=r"template of submit cannot|expected `name = value`"):
        job_using(template)


def test_a_hosts_template_may_name_the_users_arguments_and_files_in_the_folder():
    template = """
        executable = /usr/bin/env
        request_memory = $(2:2GB)
        transfer_input_files = $(transfer_input_files) $(1), data/in
        output = $(1).out
        log = logs/$(Cluster).log
    """
    ad = job_using(template, "../fit.py")
    assert (ad["TransferInput"], ad["Out"]) == ('"../fit.py,data/in"', '"../fit.py.out"')
    assert ad["RequestMemory"] == "2048"
