import subprocess

import pytest
from support.sshd import Sshd

from kuntur.shared.errors import KunturError
from kuntur.shared.system.ssh import SshDestination, ssh_command


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("submit", ("submit", "", None)),
        (" ann@submit.example.org\r\n", ("submit.example.org", "ann", None)),
        ("ssh://ann@submit:2222/", ("submit", "ann", 2222)),
        ("ann@example.org@submit", ("submit", "ann@example.org", None)),
        ("ssh://[::1]:22", ("::1", "", 22)),
    ],
)
def test_destinations(text, expected):
    destination = SshDestination.parse(text)
    assert destination == expected
    assert SshDestination.parse(str(destination)) == destination


@pytest.mark.parametrize(
    "text",
    ["", "-v", "-l@host", "ann@-v", "ssh://-v", "a b", "a;b", "$(a)", "a:0", "a:99999", "tcp://a"],
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(KunturError, match="is no host"):
        SshDestination.parse(text)


def test_only_openssh_is_given_its_options(monkeypatch):
    destination = SshDestination("submit", "ann", 2222)
    monkeypatch.setenv("KUNTUR_SSH", "'my tool' login")
    expected = ["my tool", "login", "-p", "2222", "ann@submit", "true"]
    assert ssh_command(destination, "true", ["BatchMode=yes"]) == expected
    monkeypatch.setenv("KUNTUR_SSH", "")
    assert ssh_command(destination, "true", ["BatchMode=yes"])[:2] == ["ssh", "-oBatchMode=yes"]
    monkeypatch.setenv("KUNTUR_SSH", "ssh 'open")
    with pytest.raises(KunturError, match="KUNTUR_SSH is no command line"):
        ssh_command(destination, "true")


def test_a_script_runs_through_a_real_sshd(need_programs, tmp_path, monkeypatch):
    with Sshd(tmp_path, env={"WORD": "two words"}) as sshd:
        monkeypatch.setenv("KUNTUR_SSH", sshd.client_env["KUNTUR_SSH"])
        words = ssh_command(SshDestination.parse("submit"), 'echo "$WORD" "$HOME"; cat')
        result = subprocess.run(words, input=b"\r\n\0~.", capture_output=True)
        assert result.stdout == f"two words {sshd.home}\n".encode() + b"\r\n\0~.", result.stderr
        assert sshd.logins() == 1
