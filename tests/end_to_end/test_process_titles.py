"""`ps -ef | grep condor` and `pgrep` show the daemons by name."""

import getpass
import subprocess

import psutil
from support.waiting import wait_until
from support.web import Server


def titles(pool):
    """What `ps` shows for each process beneath the pool's master, by process id."""
    [master] = [each["pid"] for each in pool.processes() if each["name"] == "master"]
    pids = [master, *(each.pid for each in psutil.Process(master).children(recursive=True))]
    return titles_of(pids)


def titles_of(pids):
    ps = ["ps", "-ww", "-o", "pid=,args=", "-p", ",".join(map(str, pids))]
    rows = (line.split(None, 1) for line in subprocess.check_output(ps, text=True).splitlines())
    return {int(pid): title.strip() for pid, title in rows}


def test_each_daemon_has_its_name_and_keeps_its_environment(pool):
    shown = titles(pool)
    machines = set(pool.run("condor_status", "-af", "Machine").stdout.split())
    assert {f"condor_startd {machine}" for machine in machines} < set(shown.values())
    assert f"condor_master {pool.home}" in shown.values()
    for each in pool.processes():
        if each["name"] not in ("redis", "rabbitmq"):
            name = f"condor_{each['name']}"
            assert shown[each["pid"]].split()[0] == name
            # The kernel keeps 15 characters of the short name.
            found = subprocess.check_output(["pgrep", "-x", name[:15]], text=True).split()
            assert str(each["pid"]) in found
            assert psutil.Process(each["pid"]).environ()["KUNTUR_HOME"] == str(pool.home)


def test_dagman_and_agents_are_named_and_pass_nothing_on(pool, tmp_path):
    script = tmp_path / "env.sh"
    script.write_text(
        f"#!/bin/sh\nenv >{tmp_path}/$1.new; mv {tmp_path}/$1.new {tmp_path}/$1.env\n"
        f"while [ $1 = job ] && [ ! -e {tmp_path}/go ]; do sleep 0.1; done\n"
    )
    script.chmod(0o755)
    (tmp_path / "a.sub").write_text("executable = env.sh\narguments = job\ngetenv = true\nqueue\n")
    (tmp_path / "one.dag").write_text("JOB A a.sub\nSCRIPT PRE A env.sh pre\n")
    pool.run("condor_submit_dag", "one.dag", cwd=tmp_path)
    try:
        wait_until((tmp_path / "job.env").exists, "the node's job")
        shown = [title.split() for title in titles(pool).values()]
    finally:
        (tmp_path / "go").touch()
    assert ["one.dag"] in [words[2:] for words in shown if words[0] == "condor_dagman"]
    agents = [words[1:] for words in shown if words[0] == "condor_agent"]
    assert any(user == getpass.getuser() and of.startswith("startd.") for user, of in agents)
    for name in ("pre.env", "job.env"):
        assert "SPT_" not in (tmp_path / name).read_text()


def test_the_web_server_is_named_with_its_port(pool):
    with Server(pool) as server:
        shown = titles_of(each.pid for each in psutil.Process().children())
        assert f"condor_web {server.url.rpartition(':')[2]}" in shown.values()
