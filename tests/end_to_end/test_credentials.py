"""Proxies and tokens, through a whole pool."""

import os
import signal
import time
from pathlib import Path

import pytest
from support.credentials import make_proxy, make_token
from support.waiting import wait_until

LATER = int(time.time()) + 86400
# It reports what it has, and ends once both have been renewed.
WATCHES = """#!/bin/sh
stat -c %a $X509_USER_PROXY $BEARER_TOKEN_FILE; echo $BEARER_TOKEN_FILE
first=$(cat $X509_USER_PROXY); echo ready
until [ "$(cat $BEARER_TOKEN_FILE)" = renewed ] && [ "$(cat $X509_USER_PROXY)" != "$first" ]; do
    [ -s $BEARER_TOKEN_FILE ] || echo empty; sleep 0.1
done
"""
BOTH = """executable = job.sh
x509userproxy = secrets/x509up
scitokens_file = secrets/token
log = job.log
output = out
stream_output = true
"""


@pytest.fixture
def secrets(tmp_path):
    folder = tmp_path / "secrets"
    folder.mkdir(0o700)
    for name, content in {"x509up": make_proxy(LATER), "token": make_token(3600)}.items():
        (folder / name).touch(0o600)
        (folder / name).write_text(content)
    return folder


def printed(folder):
    words = (folder / "out").read_text().split() if (folder / "out").exists() else []
    return words if "ready" in words else None


def renew(pool, folder, cluster):
    (folder / "secrets/token").write_text("renewed")
    (folder / "secrets/x509up").write_text(make_proxy(LATER + 1))
    pool.run("condor_wait", "-wait", 120, "job.log", cwd=folder)
    query = ("condor_history", cluster, "-af", "ExitCode", "x509UserProxyExpiration")
    return wait_until(lambda: pool.run(*query).stdout.split(), "the history")


@pytest.mark.parametrize("mode", ["YES", "NO"])
def test_a_job_gets_private_copies_that_are_renewed(pool, submit, tmp_path, secrets, mode):
    more = "ln -s $BEARER_TOKEN_FILE link; cmp x509up $X509_USER_PROXY" if mode == "YES" else ""
    (tmp_path / "job.sh").write_text(WATCHES + more)
    (tmp_path / "job.sh").chmod(0o755)
    token = (secrets / "token").read_bytes().strip()
    cluster = submit(f"{BOTH}should_transfer_files = {mode}\nqueue")
    *modes, copy, _ = wait_until(lambda: printed(tmp_path), "the job to start")
    assert (modes, Path(copy).read_bytes().strip()) == (["600", "600"], token)
    name = ".kuntur-credentials/token" if mode == "YES" else "secrets/token"
    assert "holds a credential" in pool.run("condor_tail", f"{cluster}.0", name, check=False).stderr
    (secrets / "token").write_text("")
    assert renew(pool, tmp_path, cluster) == ["0", str(LATER + 1)]
    assert "empty" not in printed(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["job.log", "job.sh", "out", "secrets"]
    wait_until(lambda: not os.path.exists(copy), "the copy to go")
    kept = [path for top in ("log", "spool") for path in (pool.home / top).rglob("*")]
    assert not [path for path in kept if path.is_file() and token in path.read_bytes()]


def test_renewal_goes_on_after_a_restart_of_the_startd(reconfigurable_pool, tmp_path, secrets):
    pool = reconfigurable_pool
    (tmp_path / "job.sh").write_text(WATCHES)
    cluster = pool.submit(
        f"{BOTH}should_transfer_files = YES\ncopy_to_spool = true\nqueue", tmp_path
    )
    wait_until(lambda: printed(tmp_path), "the job to start")
    for startd in pool.pids("startd"):
        os.kill(startd, signal.SIGKILL)
    assert renew(pool, tmp_path, cluster) == ["0", str(LATER + 1)]


def test_a_job_is_held_until_its_token_is_renewed(pool, submit, tmp_path, secrets):
    lines = "scitokens_file = secrets/token\nlog = job.log\noutput = out"
    cluster = submit(f"shell = cat $BEARER_TOKEN_FILE\n{lines}\nhold = true\nqueue")
    (secrets / "token").write_text(make_token(-1))
    pool.run("condor_release", cluster)
    query = ("condor_q", cluster, "-af", "HoldReason")
    wait_until(lambda: "token: it expired" in pool.run(*query).stdout, "the hold")
    (secrets / "token").write_text("renewed")
    pool.run("condor_release", cluster)
    pool.run("condor_wait", "-wait", 120, "job.log", cwd=tmp_path)
    assert (tmp_path / "out").read_text() == "renewed"


def test_a_local_job_uses_the_file_itself(pool, submit, tmp_path, secrets):
    lines = "x509userproxy = secrets/x509up\nlog = job.log\noutput = out\nuniverse = local"
    submit(f"shell = echo $X509_USER_PROXY\n{lines}\nqueue")
    pool.run("condor_wait", "-wait", 120, "job.log", cwd=tmp_path)
    assert (tmp_path / "out").read_text().strip() == str(secrets / "x509up")


def test_a_checkpoint_has_no_copy(pool, submit, tmp_path, secrets):
    script = "[ -e saved ] || { touch saved; exit 85; }; echo ready; sleep 600"
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    submit(f"{BOTH}should_transfer_files = YES\ncheckpoint_exit_code = 85\nqueue")
    wait_until(lambda: printed(tmp_path), "the job to go on")
    files = [path for path in (pool.home / "spool/checkpoints").rglob("*") if path.is_file()]
    saved = b"".join(path.read_bytes() for path in files)
    assert b"saved" in saved
    assert b"PRIVATE KEY" not in saved
    assert (secrets / "token").read_bytes().strip() not in saved
