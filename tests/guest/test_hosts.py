"""A department's pool as the manual sets it up, and a personal pool through a logout."""

import pytest

COMPLETED = 4
# The worker is a container with its own systemd, /etc and /var, on the guest's network.
MAKE_NODE = """
    mkdir -p /srv/node1/root /srv/node1/var
    cp -a /etc /srv/node1/etc
    cd /srv/node1
    rm -rf etc/kuntur etc/fstab etc/systemd/system/multi-user.target.wants
    echo 127.0.1.2 node1.example.org >>etc/hosts
    systemd-id128 new >etc/machine-id
    echo node1.example.org >etc/hostname
    mkdir -p etc/kuntur/config.d
    printf 'NUM_CPUS = 4\\nMEMORY = 1024\\n' >etc/kuntur/config.d/size
    cat >/etc/systemd/system/node1.service <<'END'
    [Service]
    Delegate=yes
    KillMode=mixed
    ExecStartPre=mount --bind / /srv/node1/root
    ExecStartPre=mount --make-private /srv/node1/root
    ExecStartPre=mount --bind /srv/node1/etc /srv/node1/root/etc
    ExecStartPre=mount --bind /srv/node1/var /srv/node1/root/var
    ExecStart=systemd-nspawn --boot --keep-unit --machine=node1 --directory=/srv/node1/root
    [Install]
    WantedBy=multi-user.target
    END
    systemctl enable --now node1
"""
RUN_IN_OWN_POOL = """
    export KUNTUR_HOME=~/pool
    echo 'queue 6' | condor_submit -terse - executable=/bin/cat arguments=/proc/self/cgroup \\
        'output=seen.$(Process)' log=seen-log >/dev/null 2>&1
    condor_wait -wait 300 seen-log >/dev/null
    cat seen.*
"""
INSMOD = """import ctypes, sys
image = open(sys.argv[1], "rb").read()
ctypes.CDLL(None).init_module(image, len(image), b"")""".replace("\n", "; ")
ON_NODE = "nsenter --all --target=$(machinectl show node1 --value --property=Leader)"


def test_a_failed_set_up_leaves_no_unit_and_no_choice_behind(guest):
    printed = guest.shell("""
        mkdir -p /etc/systemd/system/kuntur.service.d
        printf '[Service]\\nExecStartPre=false\\n' >/etc/systemd/system/kuntur.service.d/fail.conf
        if kuntur setup --name 127.0.0.1 --port 7000; then exit 1; fi
        rm -r /etc/systemd/system/kuntur.service.d
    """)
    assert "kuntur.service did not start" in printed
    assert guest.shell("systemctl is-active kuntur", check=False) in ("inactive", "failed")
    assert guest.shell("systemctl is-enabled kuntur", check=False) == "not-found"


@pytest.fixture(scope="module")
def department(guest):
    guest.shell("echo 127.0.0.1 localhost cm.example.org >/etc/hosts")  # which misleads getfqdn
    guest.shell(MAKE_NODE)
    assert "cm.example.org is the central manager" in guest.shell("kuntur setup")
    guest.wait_until(f"{ON_NODE} systemctl is-active -q multi-user.target")
    guest.shell(f"kuntur token node1.example.org | grep -o 'kuntur1_.*' | {ON_NODE} kuntur join -")
    return guest


def test_users_jobs_run_on_a_joined_worker_also_after_a_reboot(department):
    def run_jobs():
        clusters = {user: department.submit(user, "who", "id -un") for user in ("alice", "bob")}
        for user, cluster in clusters.items():
            assert department.fate(cluster)["LastRemoteHost"].endswith("@node1.example.org")
            assert department.shell("cat who.out; rm who.out", user) == user
        for findings in map(department.shell, ("kuntur doctor", f"{ON_NODE} kuntur doctor")):
            assert "WARN" not in findings

    run_jobs()
    waiting = department.submit("alice", "waits", "true", "hold = true")
    department.reboot()
    department.wait_until("condor_status -af Machine | grep -q node1", seconds=300)
    department.shell(f"condor_release {waiting}", "alice")
    assert department.fate(waiting)["JobStatus"] == COMPLETED
    run_jobs()


def test_open_mpi_5_runs_once_the_host_has_a_network(department):
    if not department.shell("command -v mpicc", check=False):
        pytest.skip("needs Open MPI in the guest")
    department.wait_until(f"{ON_NODE} grep -rq 'no network but loopback' /var/lib/kuntur/log")
    department.shell(f"""
        if ! ip link add lab type dummy; then
            python3 -c '{INSMOD}' $(find /usr/lib -name dummy.ko)
            ip link add lab type dummy
        fi
        ip address add 192.0.2.1/24 dev lab
        ip link set lab up
        {ON_NODE} condor_reconfig
    """)
    program = """#include <mpi.h>
        #include <stdio.h>
        int main() {
            int one = 1, sum;
            MPI_Init(0, 0);
            MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            printf("%d\\n", sum);
            return MPI_Finalize();
        }"""
    department.shell(f"echo '{program}' >sum.c; mpicc -o sum sum.c", "alice")
    lines = ["universe = mpi", "machine_count = 2", "request_cpus = 2", "request_memory = 384"]
    lines += ["transfer_input_files = sum", "error = mpi.err"]
    fate = department.fate(department.submit("alice", "mpi", "exec ./sum", *lines))
    printed = department.shell("cat mpi.out mpi.err", "alice")
    assert (fate.get("ExitCode"), printed.split()[:4]) == (0, ["4"] * 4), printed


def test_a_personal_pool_says_how_to_outlive_a_logout_and_then_does(guest):
    printed = guest.shell("""
        systemctl stop kuntur node1 || true
        echo KillUserProcesses=yes >>/etc/systemd/logind.conf
        systemctl restart systemd-logind
        session='KUNTUR_HOME=~/pool kuntur up; echo $XDG_SESSION_ID >up; sleep 900'
        su --login bob -c "$session" >/tmp/up.out 2>&1 &
        until [ -e ~bob/up ]; do sleep 0.3; done
        cat /tmp/up.out
    """)
    assert "will stop when you log out" in printed
    assert "loginctl enable-linger bob" in printed
    guest.shell("loginctl enable-linger bob; loginctl terminate-session $(cat ~bob/up)")
    guest.wait_until("[ $(loginctl show-user bob --value --property=State) = lingering ]")
    findings = guest.shell("KUNTUR_HOME=~/pool kuntur doctor", "bob")
    assert "ok    cgroups: v2" in findings
    assert "logs out" not in findings
    memberships = guest.shell(RUN_IN_OWN_POOL, "bob").split()
    assert len(memberships) == 6
    assert all("/job_" in each for each in memberships)
