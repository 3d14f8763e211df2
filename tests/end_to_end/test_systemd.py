"""The real unit, under a real systemd, driven by the commands in docs/admins/department.md
and docs/admins/operations.md.

The first run downloads a Debian system, so this runs only with KUNTUR_TEST_SYSTEMD=1.
"""

import json
from pathlib import Path

import pytest
from support.container import Container
from support.waiting import wait_until

pytestmark = [
    pytest.mark.systemd,
    pytest.mark.timeout(1800),
]

SUBMIT = """
rm -f ~/go
cat >job.sh <<'END'
#!/bin/sh
echo started as $(id -un)
until [ -e ~/go ]; do sleep 0.2; done
END
chmod +x job.sh
printf 'executable = job.sh\\noutput = out\\nlog = job.log\\nqueue\\n' >job.sub
condor_submit job.sub
"""


def wait_for_a_running_job(host):
    wait_until(lambda: host.shell("condor_q -af JobStatus", "ann") == "2", "a running job", 200)


def finish_job(host):
    """How often it was started."""
    host.shell("touch ~/go; condor_wait -wait 200 job.log", "ann")
    assert host.shell("cat out", "ann") == "started as ann"
    return int(host.shell("grep -c '^001 ' job.log; rm job.log", "ann"))


def job_processes(host):
    return host.shell(
        "grep -l 'job[.]sh\\|condor_exe[c]' /proc/[0-9]*/cmdline", check=False
    ).split()


def test_a_host_is_set_up_restarted_stopped_and_rebooted(needs_root, tmp_path):
    host = Container(tmp_path, "cm.lab.example")
    with host:
        host.shell("useradd --create-home ann; kuntur setup --worker")
        shown = host.shell("systemctl show kuntur").splitlines()
        wanted = {"Type=notify", "Delegate=yes", "WatchdogUSec=2min", "StatusText=Ready"}
        assert wanted | {"ActiveState=active", "UnitFileState=enabled"} <= set(shown)
        host.shell("systemd-analyze verify kuntur.service; systemctl reload kuntur; kuntur doctor")

        host.shell(SUBMIT, "ann")
        wait_for_a_running_job(host)
        running = job_processes(host)
        host.shell("systemctl restart kuntur")
        host.shell("systemctl kill --kill-who=main --signal=KILL kuntur")
        state = "systemctl show kuntur --value -p NRestarts -p ActiveState"
        wait_until(lambda: set(host.shell(state).split()) == {"1", "active"}, "a new master", 200)
        assert set(running) & set(job_processes(host))
        assert finish_job(host) == 1

        journal = host.shell("journalctl -t kuntur -o cat").splitlines()
        daemons = {json.loads(line)["daemon"] for line in journal if line.startswith("{")}
        assert {"master", "schedd", "shadow", "negotiator", "startd", "redis"} <= daemons

        host.shell(SUBMIT, "ann")
        wait_for_a_running_job(host)
        host.shell("kuntur stop")
        assert not job_processes(host)
        wait_until(lambda: "inactive" in host.shell(state), "the service's end")
        host.shell("kuntur setup")
        wait_for_a_running_job(host)
    with host:
        # The shutdown evicted the job, so it need not wait for its lease.
        assert host.shell("grep -c '^004 ' job.log", "ann") == "2"
        assert finish_job(host) == 3


def test_a_worker_joins_and_its_job_outlasts_an_upgrade_and_a_restore(needs_root, tmp_path):
    manager = Container(tmp_path / "cm", "cm.lab.example")
    worker = Container(tmp_path / "node1", "node1.lab.example", beside=manager)
    with manager, worker:
        manager.shell("useradd --create-home ann; kuntur setup")
        token = manager.shell("kuntur token node1.lab.example")
        worker.shell(f"useradd --create-home ann; echo {token} | kuntur join -; kuntur doctor")
        assert worker.shell("systemctl is-enabled kuntur") == "enabled"
        manager.shell(SUBMIT, "ann")
        wait_for_a_running_job(manager)

        manager.shell("kuntur backup saved")
        for host in manager, worker:
            host.shell("kuntur setup")

        manager.shell("condor_submit -append hold=true -append log=later.log job.sub", "ann")
        assert "systemctl stop kuntur" in manager.shell("! kuntur restore saved 2>&1")
        manager.shell("systemctl stop kuntur; kuntur restore --force saved")
        manager.shell("systemctl start kuntur; kuntur doctor")
        assert manager.shell("condor_q -af ClusterId JobStatus", "ann") == "1 2"
        worker.shell("touch ~/go", "ann")
        assert finish_job(manager) == 1


def test_the_web_pages_are_served_without_rights(needs_root, tmp_path):
    unit = Path(__file__).resolve().parents[2] / "deploy/kuntur-web.service"
    with Container(tmp_path, "cm.lab.example") as host:
        host.shell("useradd --create-home ann; kuntur setup")
        host.shell(
            "ln -s $(command -v kuntur) /usr/local/bin; openssl req -x509 -newkey rsa:2048 -nodes "
            "-subj /CN=web -addext subjectAltName=DNS:cm.lab.example "
            "-out /etc/kuntur/web.crt -keyout /etc/kuntur/web.key; "
            f"cp {unit} /etc/systemd/system; systemctl enable --now kuntur-web"
        )
        token = host.shell("kuntur web token", "ann")
        fetch = (
            "import requests; print(requests.get('https://cm.lab.example:8618/', "
            f"headers={{'Authorization': 'Bearer {token}'}}, verify='/etc/kuntur/web.crt').text)"
        )
        page = wait_until(lambda: host.shell(f'python -c "{fetch}"', check=False), "the server")
        assert ">ann<" in page and "No machines" in page
        process = "/proc/$(systemctl show kuntur-web --value -p MainPID)"
        assert host.shell(f"stat -c %u {process}") != "0"
