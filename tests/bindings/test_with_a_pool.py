"""Both versions of the bindings, on a real pool."""

import pytest
from support.bindings import Interpreter
from support.waiting import wait_until


@pytest.fixture(scope="module")
def interpreter(pool):
    with Interpreter(ours=True, env=pool.env) as interpreter:
        yield interpreter


@pytest.fixture
def run(interpreter, pool, tmp_path):
    """Runs code in a new folder, where `held` describes a job that `mine` selects."""
    interpreter.run(
        """
        import classad, htcondor
        os.chdir(folder)
        schedd, old, mine = htcondor2.Schedd(), htcondor.Schedd(), f'Iwd == "{folder}"'
        held = {"executable": "/bin/true", "hold": True}
        """,
        folder=tmp_path,
    )
    yield interpreter.run
    pool.run("condor_rm", "-constraint", f'Iwd == "{tmp_path}"', check=False)


def test_a_sweep_is_followed_in_its_log_and_found_in_the_history(run, tmp_path):
    cluster, count, codes = run(
        """
        description = htcondor2.Submit(shell="echo $(word); exit $(Step)", log="log")
        description["output"] = "out.$(ProcId)"
        result = schedd.submit(description, 2, itemdata=iter([{"word": "a"}, {"word": "b"}]))
        events = htcondor2.JobEventLog("log").events(stop_after=120)
        ends = (each for each in events if each.type is htcondor2.JobEventType.JOB_TERMINATED)
        codes = sorted((end.proc, end["ReturnValue"]) for _, end in zip(range(4), ends))
        result.cluster(), result.num_procs(), [code for _, code in codes]
        """
    )
    assert (count, codes) == (4, [0, 1, 0, 1])
    assert [(tmp_path / f"out.{proc}").read_text() for proc in (1, 2)] == ["a\n", "b\n"]
    history = "[f\"{ad['ClusterId']}.{ad['ProcId']}\" for ad in schedd.history(mine, [], *more)]"
    wait_until(lambda: len(run(history, more=[])) == 4)
    ids = run(history, more=[])
    assert run(history, more=[0]) == ids
    assert run(history, more=[1]) == ids[:1]
    assert run(history, more=[-1, ids[2]]) == ids[:2]
    assert run(history, more=[-1, cluster]) == []


def test_jobs_are_queried_edited_and_acted_on(run):
    assert run(
        """
        cluster = schedd.submit(htcondor2.Submit(held), count=3).cluster()
        act = lambda action, jobs: {k: v for k, v in schedd.act(action, jobs).items() if v}
        (
            schedd.edit([f"{cluster}.1"], "Label", classad2.quote('say "hi"')),
            schedd.query(mine, ["Label"], callback=lambda ad: ad.get("Label")),
            len(schedd.query(classad2.ExprTree(mine), limit=2)),
            schedd.query(mine, opts=htcondor2.QueryOpts.SummaryOnly)[0]["Held"],
            act(htcondor2.JobAction.Remove, []),
            act(htcondor2.JobAction.Remove, [f"{cluster}.0", f"{cluster}.9"]),
            schedd.query(f"{mine} && ProcId == 2")[0]["JobSubmitMethod"],
        )
        """
    ) == [
        *(1, ['say "hi"'], 2, 3, {}),
        {"TotalSuccess": 1, "TotalNotFound": 1, "TotalJobAds": 1, "TotalChangedAds": 1},
        2,
    ]


def test_a_hold_takes_a_subcode(run):
    assert run(
        """
        old.submit(htcondor.Submit(executable="/bin/true", requirements="false"))
        old.act(htcondor.JobAction.Hold, mine, ("why", "5"))
        [(ad["HoldReason"][:3], ad["HoldReasonSubCode"]) for ad in old.query(mine)]
        """
    ) == [["why", 5]]


def test_a_spooled_job_keeps_its_input_and_waits_to_be_retrieved(run, tmp_path):
    (tmp_path / "in").write_text("as submitted")
    run(
        """
        description = htcondor2.Submit(held | {"executable": "/bin/cat", "input": "in"}, output="o")
        result = schedd.submit(description, spool=True)
        schedd.spool(result)
        old.spool(list(htcondor.Submit(held).jobs(clusterid=result.cluster())))
        os.remove("in")
        schedd.act(htcondor2.JobAction.Release, mine)
        """
    )
    wait_until(lambda: run('[job["JobStatus"] for job in schedd.query(mine)]') == [4])
    assert run("schedd.retrieve(result.cluster()), schedd.query(mine)")[1] == []
    assert (tmp_path / "o").read_text() == "as submitted"
    assert "spool=True" in run("raised(schedd.spool, schedd.submit(htcondor2.Submit(held)))")[-1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('schedd.act, "Hold", mine', "not a JobAction"),
        ('schedd.submit, htcondor2.Submit(held), "2"', "integer"),
        ('schedd.act, htcondor2.JobAction.Remove, ""', "constraint is empty"),
        ('schedd.query, "JobStatus =="', "expected"),
        ('schedd.submit, htcondor2.Submit(held, request_memory="lots of it")', "request_memory"),
        ("schedd.submit, htcondor2.Submit(held), itemdata=[]", "no jobs"),
        ('htcondor2.Collector().locate, htcondor2.DaemonType.Schedd, "nowhere"', "nowhere"),
        ("htcondor2.Collector().query, htcondor2.AdType.Master", "Master ads"),
    ],
)
def test_a_mistake_is_named_and_queues_nothing(run, call, words):
    error = run(f"raised({call})")
    assert "HTCondorException" in error and words in error[-1]
    assert run("schedd.query(mine)") == []


def test_a_transaction_queues_all_its_jobs_or_none(run):
    run(
        """
        def queue_two(second):
            with old.transaction() as transaction:
                first = htcondor.Submit(held).queue(transaction)
                assert not old.query(mine)
                htcondor.Submit(second).queue_with_itemdata(transaction, 1, iter("ab"))
            return first
        """
    )
    assert "HTCondorValueError" in run('raised(queue_two, {"executable": "/no/such"})')
    assert run("list(old.xquery(mine))") == []
    first = run("queue_two(held)")
    ads = "old.xquery(requirements=mine, projection=['ClusterId'])"
    assert run(f"[ad['ClusterId'] for ad in {ads}]").count(first) == 1
    assert run(f"[type(ad) is classad.ClassAd for ad in {ads}]") == [True] * 3


def test_threads_share_one_schedd_and_one_description(run):
    clusters = run(
        """
        from concurrent.futures import ThreadPoolExecutor
        description = htcondor2.Submit(held)
        def submit_and_count(count):
            cluster = schedd.submit(description, count).cluster()
            return cluster, len(schedd.query(f"ClusterId == {cluster}"))
        list(ThreadPoolExecutor(8).map(submit_and_count, range(1, 25)))
        """
    )
    assert list(dict(clusters).values()) == list(range(1, 25))


def test_the_collector_lists_slots_and_locates_the_schedd(run):
    assert run(
        """
        collector = htcondor.Collector()
        slots = collector.query(htcondor.AdTypes.Startd, "PartitionableSlot", ["TotalCpus"])
        location = collector.locate(htcondor.DaemonTypes.Schedd)
        named = collector.locate(htcondor.DaemonTypes.Schedd, location["Name"])
        htcondor.Schedd(named).submit(htcondor.Submit(held))
        (
            [{name: int(slot[name]) for name in slot} for slot in slots], len(schedd.query(mine)),
            collector.locateAll(htcondor.DaemonTypes.Schedd) == [location],
            htcondor.SecMan().ping(location)["AuthorizationSucceeded"],
        )
        """
    ) == [[{"TotalCpus": 4}] * 2, 1, True, True]


def test_a_dag_is_built_written_and_run(run, pool, tmp_path):
    run(
        """
        from htcondor import dags
        step = htcondor.Submit(shell="echo $(word) >> words", should_transfer_files="NO")
        dag = dags.DAG()
        first = dag.layer(name="a", submit_description=step, vars=[{"word": "one"}] * 2)
        first.child_layer(name="b", submit_description=step, vars=[{"word": "two"}] * 2)
        options = {"MaxJobs": 1, "batch-name": "mine", "UseDagDir": True}
        old.submit(htcondor.Submit.from_dag(str(dags.write_dag(dag, "run")), options))
        """
    )
    pool.run("condor_wait", "-wait", 120, tmp_path / "run/dagfile.dag.dagman.log")
    assert (tmp_path / "run/words").read_text().split() == ["one", "one", "two", "two"]
