"""The parts of `htcondor2` that need no pool, beside HTCondor's own."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

LOG = Path(__file__).parents[1] / "shared/eventlog/htcondor-23.9/text.txt"

keys = st.sampled_from(["executable", "arguments", "x", "y", "MY.Project"])
pieces = st.sampled_from(["a", "b c", '"q"', "$(z:1)", "$(Process)", "$$(Cpus)", "=", "$(DOLLAR)"])
values = st.lists(pieces, min_size=1, max_size=3).map("".join)
queues = st.sampled_from(["", "3", "w in (a b)", "2 v, w from (\n1, 2\n3 4 5\n)", "in (a, b)"])


@pytest.mark.slow
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(keys, values, min_size=1), queues)
def test_descriptions_are_read_alike(same, data, queue):
    same(
        """
        text = "".join(f"{key} = {value}\\n" for key, value in data.items())
        submit = htcondor2.Submit(f"# note\\n{text}queue {queue}\\n")
        (
            dict(submit), submit.getQArgs(), [submit.expand(key.upper()) for key in data],
            submit.itemdata() and list(submit.itemdata()), str(htcondor2.Submit(data)),
        )
        """,
        data=data,
        queue=queue,
    )


@pytest.mark.parametrize(
    "name",
    [
        "AdType",
        "DaemonType",
        "JobAction",
        "JobStatus",
        "QueryOpt",
        "TransactionFlag",
        "JobEventType",
        "SubmitMethod",
        "FileTransferEventType",
        "DrainType",
        "CompletionType",
        "CredType",
    ],
)
def test_enumerations_have_the_same_numbers(ours, same, name):
    members = ours.run(f"list(htcondor2.{name}.__members__)")
    same(f"[int(htcondor2.{name}[member]) for member in members]", members=members)


def test_a_description_survives_being_printed_and_pickled(ours):
    assert (
        ours.run(
            r"""
        submit = htcondor2.Submit({"a": "1\nqueue 99\n@end x", "+B": 2}, queue="x in (\n1\n2\n)")
        copies = [htcondor2.Submit(str(submit)), pickle.loads(pickle.dumps(submit))]
        [(each == submit, each["my.b"], list(each.itemdata())) for each in copies]
        """
        )
        == [[True, "2", [{"x": "1"}, {"x": "2"}]]] * 2
    )


@pytest.mark.parametrize(
    ("count", "itemdata", "arguments"),
    [(0, None, "aabb"), (1, None, "ab"), (0, [{"x": "c"}], "c"), (3, [{"x": "c"}], "ccc")],
)
def test_a_count_or_items_overrule_the_queue_statement(ours, count, itemdata, arguments):
    code = r"""
        submit = htcondor2.Submit("executable = /bin/echo\n+X = \"$(x)\"\nqueue 1 + 1 x in (a b)")
        "".join(ad["X"] for ad in submit.jobs(count, itemdata))
    """
    assert ours.run(code, count=count, itemdata=itemdata) == arguments


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (r'htcondor2.Submit, "a = 1\nqueue\nqueue"', "ValueError", "line 3"),
        (r'htcondor2.Submit, {"a b": 1}', "ValueError", "not a valid name"),
        ('htcondor2.Submit.from_dag, "x.dag", {"Bogus": 1}', "KeyError", "Bogus"),
        ('htcondor2.JobEventLog, "/no/such/log"', "HTCondorException", "No such file"),
        ("htcondor2.Credd", "NotImplementedError", "Kuntur does not have"),
    ],
)
def test_mistakes_are_named(ours, call, kind, words):
    error = ours.run(f"raised({call})")
    assert kind in error and words in error[-1]


def test_version_1_keeps_its_own_habits(ours):
    assert ours.run(
        """
        import htcondor, warnings
        from htcondor.dags.exceptions import DuplicateNodeName
        with warnings.catch_warnings(record=True) as caught:
            submit = htcondor.Submit({"a": "1", "queue": "3"})
        kind = pickle.loads(pickle.dumps(next(htcondor.JobEventLog(log)).type))
        kinds = htcondor.JobEventType
        (
            dict(submit), list(submit.itemdata()), "no effect" in str(caught[0].message),
            f"{kind} {kind!s} {kind:d}", kind is kinds.SUBMIT is kinds.values[0],
            kind is kinds.names["SUBMIT"],
        )
        """,
        log=LOG,
    ) == [{"a": "1"}, [], True, "SUBMIT SUBMIT 0", True, True]


def test_settings_can_be_changed_for_this_process(ours):
    assert ours.run(
        """
        param = htcondor2.param
        param["MAX_JOBS_PER_OWNER"], param["Mine"] = "2 * 3", "$(MAX_JOBS_PER_OWNER)x"
        changed = param["max_jobs_per_owner"], param["MINE"], "MINE" in list(param)
        htcondor2.reload_config()
        changed, param.get("MINE")
        """
    ) == [[6, "2 * 3x", True], None]


def test_events_are_read_alike(same):
    events = same(
        """
        [
            (event.type.name, event.cluster, event.proc, event.timestamp, repr(event))
            + (str(event).splitlines()[0],)
            + tuple(event.get(key) for key in keys.split())
            for event in htcondor2.JobEventLog(log).events(0)
        ]
        """,
        log=LOG,
        keys="MyType EventTime EventTypeNumber ReturnValue TerminatedNormally TerminatedBySignal "
        "HoldReason HoldReasonCode MemoryUsage RunRemoteUsage LogNotes SlotName RequestCpus",
    )
    assert len(events) == LOG.read_text().count("\n...\n")


def test_a_pickled_reader_notices_that_its_log_was_begun_again(ours, tmp_path):
    log = tmp_path / "log"
    log.write_bytes(LOG.read_bytes()[:1000].replace(b"000 (", b"000 (9"))
    ours.run("reader = htcondor2.JobEventLog(log); len(list(reader.events(0)))", log=log)
    shutil.copy(LOG, log)
    whole = ours.run("list(map(str, htcondor2.JobEventLog(log).events(0)))", log=LOG)
    assert ours.run("list(map(str, pickle.loads(pickle.dumps(reader)).events(0)))") == whole


@pytest.mark.parametrize("cut", [0, 1, 200, 1000])
def test_a_reader_goes_on_where_it_stopped_also_once_pickled(ours, tmp_path, cut):
    whole = ours.run("list(map(str, htcondor2.JobEventLog(log).events(0)))", log=LOG)
    log = tmp_path / "log"
    log.write_bytes(LOG.read_bytes()[:cut])
    ours.run("reader = htcondor2.JobEventLog(log)", log=log)
    first = ours.run("[str(event) for _, event in zip([0, 1], reader.events(0))]")
    shutil.copy(LOG, log)
    rest = ours.run("list(map(str, pickle.loads(pickle.dumps(reader)).events(stop_after=0)))")
    assert first + rest == whole
    assert ours.run("list(map(str, reader.events(0)))") == rest
