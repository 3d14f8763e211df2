"""What `kuntur down` says before it stops a pool. The pool here is only asked, not stopped."""

import os
import signal

from support.waiting import wait_until

from kuntur.deploy.home import Home
from kuntur.deploy.personal.evictions import report_evictions


def told(pool):
    lines = []
    report_evictions(Home(pool.home), lines.append)
    return "\n".join(lines)


def test_a_dag_is_named_apart_from_its_nodes(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    (tmp_path / "x.dag").write_text("JOB A {\nexecutable = /bin/sleep\narguments = 600\n}\n")
    pool.run("condor_submit_dag", "x.dag", cwd=tmp_path)
    text = wait_until(lambda: "Evicting" in (text := told(pool)) and text, "the node to run")
    dag, node = sorted(map(int, pool.run("condor_q", "-af", "ClusterId").stdout.split()))
    assert f"Evicting 1 running job ({node}.0)" in text and f"Stopping 1 DAG ({dag}.0)" in text


def test_a_hung_schedd_is_not_waited_for(reconfigurable_pool):
    schedd = reconfigurable_pool.pid("schedd")
    os.kill(schedd, signal.SIGSTOP)
    try:
        assert told(reconfigurable_pool).startswith("The schedd does not answer")
    finally:
        os.kill(schedd, signal.SIGCONT)
