"""Submitting, querying, following and acting, on a real pool."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.waiting import wait_until

import kuntur
from kuntur import EventType, JobId, JobStatus

pytestmark = pytest.mark.usefixtures("here")

TRUE = {"executable": "/bin/true", "transfer_executable": False}
NEVER = {**TRUE, "requirements": "false"}


def shell(script, **more):
    return {**TRUE, "executable": "/bin/sh", "arguments": ["-c", script], **more}


def values(jobs, name):
    return [job[name] for job in jobs]


def test_text_file_and_mapping_describe_the_same_jobs(here):
    text = 'executable = /bin/true\n+Colour = "red"\nqueue 2\n'
    (here / "job.sub").write_text(text)
    mapping = {"executable": Path("/bin/true"), "+Colour": '"red"'}
    for jobs in (
        kuntur.submit(text),
        kuntur.submit(here / "job.sub"),
        kuntur.submit(mapping, count=2),
    ):
        assert jobs == [JobId(jobs[0].cluster, 0), JobId(jobs[0].cluster, 1)]
        done = kuntur.wait(jobs, timeout=60, attributes=["Colour", "exitcode"])
        assert done == [{"Colour": "red", "exitcode": 0}] * 2


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_pwd_names_the_folder_in_which_a_job_runs(here, monkeypatch, transfer):
    monkeypatch.setenv("PWD", "/")
    # A shell would mend a stale PWD by itself.
    code = "import os; print(os.path.samefile(os.environ['PWD'], '.'))"
    keys = {"executable": sys.executable, "arguments": ["-c", code], "getenv": True}
    keys |= {"output": "out", "should_transfer_files": transfer}
    kuntur.wait(kuntur.submit(TRUE | keys), timeout=60)
    assert (here / "out").read_text() == "True\n"


def test_each_entry_of_a_list_is_one_word(here):
    items = ["plain", "liver 3", "", " 5'UTR ", '12" disk', "cost$(x)", "$(DOLLAR)(y) $(ProcId)"]
    keys = {
        **TRUE,
        "executable": "/bin/sh",
        "arguments": ["-c", 'printf "[%s]" "$@" "$A"', "sh", "$(Item)", "last"],
        "environment": {"A": "$(Item)"},
        "output": "out.$(ProcId)",
    }
    kuntur.wait(kuntur.submit(keys, items=items), timeout=60)
    printed = [(here / f"out.{number}").read_text() for number in range(len(items))]
    assert printed == [f"[{item}][last][{item}]" for item in [*items[:-1], "$(y) 6"]]


def test_a_data_frame_makes_a_job_for_each_row():
    import pandas

    frame = pandas.DataFrame({"id": ["a b", "$(c)"], "n": [1, 2], "dose (mg)": [0.5, None]})
    keys = {**TRUE, "hold": True, "arguments": "$(id) $(n) $(dose)"}
    jobs = kuntur.submit(keys, items=frame.set_index("id"))
    assert values(kuntur.query(jobs), "Arguments") == ["a' 'b 1 0.5", "$(c) 2 ''"]
    kuntur.remove(jobs)


def test_item_data(here):
    plain = kuntur.submit(shell("exit $(Item)"), items=range(3), count=2)
    rows = [{"word": "it's", "n": 1}, {"word": 'a "b"', "n": 2}]
    greet = shell('echo "$0 $GREETING"', output="out.$(n)", environment={"GREETING": "hi 'you'"})
    words = greet.pop("arguments")
    items = [{"arguments": [*words, row["word"]], "n": row["n"]} for row in rows]
    named = kuntur.submit(greet, items=items)
    assert values(kuntur.wait(plain, timeout=60), "ExitCode") == [0, 0, 1, 1, 2, 2]
    kuntur.wait(named, timeout=60)
    assert (here / "out.1").read_text() == "it's hi 'you'\n"
    assert (here / "out.2").read_text() == "a \"b\" hi 'you'\n"


def test_mistakes_raise_and_misspelt_keys_warn():
    with pytest.raises(kuntur.KunturError, match="no-such-program"):
        kuntur.submit({"executable": "no-such-program"})
    with pytest.warns(UserWarning, match="Did you mean request_memory") as caught:
        kuntur.submit({**TRUE, "request_memroy": 10})
    assert caught[0].filename == __file__
    with pytest.raises(kuntur.KunturError):
        kuntur.query(constraint="JobStatus ==")


def test_queries_give_plain_values():
    jobs = kuntur.submit({**NEVER, "+Mixed": '{1, "a", [b = 2.5], undefined}'}, count=3)
    cluster = jobs[0].cluster
    (whole,) = kuntur.query(jobs[1])
    assert (whole["ProcId"], whole["JobStatus"]) == (1, JobStatus.IDLE)
    assert whole["Mixed"] == [1, "a", {"b": 2.5}, None]
    assert kuntur.query(
        cluster, constraint="ProcId > 0", attributes=["ProcId * 10", "Absent"], limit=1
    ) == [{"ProcId * 10": 10, "Absent": None}]
    assert kuntur.history(cluster) == []
    assert kuntur.remove(cluster, reason="enough") == 3
    assert kuntur.query(cluster) == []
    assert all("enough" in why for why in values(kuntur.history(cluster), "RemoveReason"))
    assert len(kuntur.history(cluster, limit=2)) == 2


def test_an_empty_list_names_no_job():
    jobs = kuntur.submit(NEVER)
    assert kuntur.remove([]) == kuntur.hold([], constraint="true") == 0
    assert (
        kuntur.query([]) == kuntur.history([]) == kuntur.wait([]) == list(kuntur.events([])) == []
    )
    assert kuntur.remove(jobs) == 1


def test_waiting_for_finished_kept_and_unknown_jobs():
    gone, kept = kuntur.submit(TRUE), kuntur.submit({**TRUE, "leave_in_queue": True})
    kuntur.wait(gone + kept, timeout=60)
    assert values(kuntur.wait(gone + kept, timeout=0), "JobStatus") == [JobStatus.COMPLETED] * 2
    for unknown in (JobId(gone[0].cluster, 1), 10**9):
        with pytest.raises(kuntur.KunturError, match="neither the queue nor the history"):
            kuntur.wait(unknown)
    kuntur.remove(kept)


def test_a_timeout_leaves_the_job_alone():
    jobs = kuntur.submit(NEVER)
    with pytest.raises(TimeoutError):
        kuntur.wait(jobs, timeout=0.1)
    assert kuntur.remove(jobs) == 1
    assert values(kuntur.wait(jobs, timeout=60), "JobStatus") == [JobStatus.REMOVED]


def test_a_hold_ends_the_wait_whenever_it_comes():
    (job,) = kuntur.submit(shell("sleep 0.3; exit 3", on_exit_hold="ExitCode == 3"))
    for _ in ("during the wait", "before it"):
        with pytest.raises(kuntur.JobError, match=f"Job {job} is held: .*OnExitHold") as caught:
            kuntur.wait(job, timeout=60)
        assert caught.value.job == job
    with pytest.raises(TimeoutError):
        kuntur.wait(job, timeout=0, raise_on_hold=False)
    kuntur.remove(job)


def test_waiting_for_a_job_whose_turn_has_not_come():
    jobs = kuntur.submit(shell("sleep 0.1", max_materialize=1), count=4)
    assert values(kuntur.wait(jobs[2], timeout=60), "ExitCode") == [0]
    assert len(kuntur.wait(jobs[0].cluster, timeout=60)) == 4


def test_events_tell_the_whole_story_however_late():
    job, other = kuntur.submit({**TRUE, "hold": True}, count=2)
    assert kuntur.hold(job) == 1
    from_now = kuntur.events(timeout=60)
    assert (kuntur.hold(job), kuntur.release(job, reason="go"), kuntur.release(job)) == (0, 1, 0)
    live = list(kuntur.events(job, timeout=60))
    kinds = [event.type for event in live]
    assert (kinds[0], kinds[-1]) == (EventType.SUBMIT, EventType.JOB_TERMINATED)
    assert {EventType.JOB_RELEASED, EventType.EXECUTE} <= set(kinds)
    assert list(kuntur.events(job, timeout=60)) == live
    first = next(event for event in from_now if event.cluster == job.cluster)
    assert (first.type, first.details["Reason"][:2]) == (EventType.JOB_RELEASED, "go")
    kuntur.remove(other)


def test_waits_and_futures_ride_through_a_restart_of_the_schedd(pool, here):
    gate = here / "gate"
    jobs = kuntur.submit(shell(f"until [ -e '{gate}' ]; do sleep 0.05; done"))

    def await_gate():
        import time

        while not gate.exists():
            time.sleep(0.05)
        return "through"

    with ThreadPoolExecutor() as threads, kuntur.Executor() as executor:
        try:
            waiting = threads.submit(kuntur.wait, jobs, timeout=120)
            story = threads.submit(list, kuntur.events(jobs, timeout=120))
            future = executor.submit(await_gate)
            wait_until(future.running, "the function to start")
            os.kill(pool.pid("schedd"), signal.SIGKILL)
        finally:
            gate.touch()
        assert values(waiting.result(), "ExitCode") == [0]
        assert future.result(120) == "through"
        assert story.result() == list(kuntur.events(jobs, timeout=60))
