"""Functions as jobs, on a real pool."""

import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import types
import uuid
from pathlib import Path

import pytest
from support.waiting import wait_until

import kuntur
from kuntur.shared.client import Schedd, Selection

EXAMPLES = Path(__file__).parents[4] / "examples" / "python"


@pytest.fixture
def tag():
    return uuid.uuid4().hex


@pytest.fixture
def new_executor(here, tag, tmp_path, monkeypatch):
    """Makes executors, and checks afterwards that they left no job, file or thread behind."""
    temporary = tmp_path / "temporary files"
    temporary.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setenv("TMPDIR", str(temporary))
    yield lambda **keys: kuntur.Executor(batch_name=tag, **keys)
    assert kuntur.remove(constraint=tagged(tag)) == 0
    assert not list(temporary.iterdir())
    assert not followers()


def tagged(tag):
    return f'JobBatchName == "{tag}"'


def followers():
    return [thread for thread in threading.enumerate() if thread.name == "kuntur-executor"]


def test_results_closures_and_submit_keys(new_executor, here, tag):
    offset = 10
    with new_executor(request_memory="200MB", environment={"WHO": "you all"}) as executor:
        added = executor.submit(lambda x, fn: x + fn + offset, 1, fn=2)
        who = executor.submit(lambda: os.environ["WHO"])
        moved = executor.submit(os.chdir, "/")
        large = executor.submit(lambda data: data * 2, b"x" * 3_000_000)
        assert len(followers()) == 1
    assert (added.result(0), who.result(0), moved.result(0)) == (13, "you all", None)
    assert large.result(0) == b"x" * 6_000_000
    assert kuntur.history(constraint=tagged(tag), limit=1)[0]["RequestMemory"] == 200
    assert not list(here.iterdir())
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


def test_map_is_one_cluster_of_chunks(new_executor, tag):
    with new_executor() as executor:
        assert list(executor.map(pow, range(7), [2] * 9, chunksize=3)) == [n**2 for n in range(7)]
        assert list(executor.map(abs, [])) == []
        with pytest.raises(ValueError, match="chunksize"):
            executor.map(abs, [1], chunksize=0)
    jobs = kuntur.history(constraint=tagged(tag))
    assert (len(jobs), len({job["ClusterId"] for job in jobs})) == (3, 1)


def test_an_exception_comes_with_its_remote_traceback(new_executor):
    class OwnError(Exception):
        pass

    def deep_inside():
        raise OwnError("no luck")

    with new_executor() as executor:
        error = executor.submit(deep_inside).exception(60)
    assert (type(error), error.args) == (OwnError, ("no luck",))
    assert "in deep_inside" in "".join(traceback.format_exception(error))


def test_each_way_to_fail_is_explained(new_executor):
    class StubbornError(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def stubborn():
        raise StubbornError(1, 2)

    def last_words():
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(7)

    failures = {
        "returned a lock that cannot be pickled": lambda: threading.Lock(),
        "raised something that cannot be unpickled": stubborn,
        "killed by signal 9": lambda: os.kill(os.getpid(), signal.SIGKILL),
        r"(?s)exited with code 7.*out of luck": last_words,
    }
    with new_executor() as executor:
        futures = {message: executor.submit(function) for message, function in failures.items()}
        with pytest.raises(TypeError, match="pickle"):
            executor.submit(id, threading.Lock())
    for message, future in futures.items():
        with pytest.raises(kuntur.JobError, match=message):
            future.result(0)


@pytest.mark.parametrize(("act", "fate"), [(kuntur.hold, "held"), (kuntur.remove, "removed")])
def test_a_held_or_removed_job_fails_its_future(new_executor, tag, act, fate):
    with new_executor() as executor:
        future = executor.submit(time.sleep, 100)
        wait_until(future.running, "the job to start")
        assert not future.cancel()
        act(constraint=tagged(tag), reason="too slow")
        with pytest.raises(kuntur.JobError, match=f"was {fate}: too slow"):
            future.result(60)


def test_cancelling_removes_the_jobs(new_executor, tag):
    executor = new_executor(requirements="false")
    first, second = executor.submit(int), executor.submit(int)
    assert first.cancel()
    assert first.cancel()
    assert concurrent.futures.wait([first, second], timeout=0).done == {first}
    with pytest.raises(TimeoutError):
        next(executor.map(abs, range(5), timeout=0))
    assert len(kuntur.query(constraint=tagged(tag))) == 1
    executor.shutdown(cancel_futures=True)
    assert second.cancelled()


def test_cancelling_jobs_that_never_entered_the_queue(new_executor):
    executor = new_executor(requirements="false", max_idle=1)
    results = executor.map(abs, range(5))
    executor.shutdown(cancel_futures=True)
    with pytest.raises(concurrent.futures.CancelledError):
        next(results)


def test_futures_outlive_a_shutdown_that_does_not_wait(new_executor):
    executor = new_executor()
    future = executor.submit(lambda: time.sleep(0.5) or "late")
    executor.shutdown(wait=False)
    assert not future.done()
    assert future.result(60) == "late"
    executor.shutdown()


def test_the_users_own_files_travel_too(new_executor, here):
    (here / "in.txt").write_text("abc")

    def shout():
        print("shouting")
        Path("out.txt").write_text(Path("in.txt").read_text().upper())
        return os.getcwd() == os.environ["_CONDOR_SCRATCH_DIR"]

    files = {"transfer_input_files": ["in.txt"], "transfer_output_files": "out.txt"}
    with new_executor(output="said", transfer_output_remaps='"out.txt=loud"', **files) as executor:
        assert executor.submit(shout).result(60)
    assert ((here / "loud").read_text(), (here / "said").read_text()) == ("ABC", "shouting\n")


def test_the_files_that_a_function_writes_come_back(new_executor, here):
    (here / "in.txt").write_text("abc")
    before = (here / "in.txt").stat().st_mtime_ns

    def plot():
        Path("figures/empty").mkdir(parents=True)
        Path("figures/a.png").write_text("a")
        Path("copy.txt").symlink_to("in.txt")
        tempfile.mkstemp()
        raise ValueError("and then it failed")

    with new_executor(transfer_input_files="in.txt") as executor:
        assert isinstance(executor.submit(plot).exception(60), ValueError)
    files = {str(p.relative_to(here)): p.read_text() for p in here.rglob("*") if p.is_file()}
    assert files == {"in.txt": "abc", "copy.txt": "abc", "figures/a.png": "a"}
    assert (here / "in.txt").stat().st_mtime_ns == before


def test_an_exception_is_not_hidden_by_a_missing_output(new_executor):
    with new_executor(transfer_output_files="fit.dat") as executor:
        raised, forgot = executor.submit(int, "x"), executor.submit(int)
    assert isinstance(raised.exception(0), ValueError)
    assert "fit.dat" in str(forgot.exception(0))


def test_a_call_runs_its_modules_as_they_were_submitted(new_executor, here, tag, monkeypatch):
    (here / "lab").mkdir()
    (here / "lab/__init__.py").write_text("")
    model = "def answer():\n    from . import later\n    return later.VALUE, __file__"
    sources = {"lab/model.py": model, "lab/later.py": "VALUE = 1", "lab_lazy.py": "VALUE = 2"}
    for name, text in sources.items():
        (here / name).write_text(text)
    monkeypatch.syspath_prepend(here)
    from lab.model import answer

    def lazily():
        import lab_lazy

        return lab_lazy.VALUE

    with new_executor(requirements="MY.Go =?= true") as executor:
        futures = [executor.submit(answer), executor.submit(lazily)]
        (here / "lab/model.py").write_text("def answer(): return 'edited'")
        futures.append(executor.submit(answer))  # this program still has the old one
        for name in sources:
            (here / name).write_text("VALUE = 'edited'")
        with Schedd() as schedd:
            schedd.edit(Selection(constraint=tagged(tag)), {"Go": "true"})
    as_loaded = (1, str(here / "lab/model.py"))
    assert [future.result(0) for future in futures] == [as_loaded, 2, as_loaded]


def test_a_missing_module_is_named(new_executor, monkeypatch):
    monkeypatch.setitem(sys.modules, "lab_absent", module := types.ModuleType("lab_absent"))
    exec("def answer(): return 42", vars(module))
    with new_executor() as executor, pytest.raises(kuntur.JobError, match=r"lab_absent.*Install"):
        executor.submit(module.answer).result(60)


def test_max_workers_and_an_initializer(new_executor, here):
    def prepare(value):
        global PREPARED
        PREPARED = value

    def alone(n):
        (here / "running").mkdir()  # fails if another call is under way
        time.sleep(0.2)
        while not (here / "go").exists():
            time.sleep(0.05)
        (here / "running").rmdir()
        return PREPARED + n

    with new_executor(max_workers=1, initializer=prepare, initargs=(10,)) as executor:
        results = executor.map(alone, range(3))
        cancelled, last = executor.submit(alone, 0), executor.submit(alone, 3)
        cancelled.cancel()
        (here / "go").touch()
    assert cancelled.cancelled()
    assert [*results, last.result(0)] == [10, 11, 12, 13]
    with pytest.raises(kuntur.KunturError, match="mp_context"):
        new_executor(mp_context="spawn")


def test_a_repeated_argument_is_stored_once(new_executor, tmp_path, tag):
    table = [{"row": n, "text": str(n) * 20} for n in range(20_000)]

    def stored():
        files = (tmp_path / "temporary files").rglob("*")
        return sum(path.lstat().st_size for path in files if not path.is_dir())

    def look(name, options):
        return name, options["table"][7] is options["row"]

    with new_executor(requirements="MY.Go =?= true") as executor:
        options = {"table": table, "row": table[7]}
        first = executor.submit(look, "first", options)
        once = stored()
        results = executor.map(look, ["a", ("b", "c"), "d", "e", "f", "g"], [options] * 6)
        assert stored() < 2.5 * once
        with Schedd() as schedd:
            schedd.edit(Selection(constraint=tagged(tag)), {"Go": "true"})
    assert first.result(0) == ("first", True)
    assert list(results) == [(name, True) for name in ["a", ("b", "c"), *"defg"]]


@pytest.mark.parametrize(
    "ending", ["with executor: future.result()", "executor.shutdown()", "pass"]
)
def test_an_interrupted_program_removes_its_jobs(new_executor, tag, ending):
    program = f"""
import signal, time, kuntur
signal.signal(signal.SIGINT, signal.default_int_handler)
executor = kuntur.Executor(batch_name="{tag}")
future = executor.submit(time.sleep, 100)
{ending}"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: kuntur.query(constraint=f"{tagged(tag)} && JobStatus == 2"), "a start")
        process.send_signal(signal.SIGINT)
        process.wait(60)


@pytest.mark.parametrize(
    ("example", "expected"), [("primes.py", "78498 primes"), ("sweep.py", "2^30 = 1073741824")]
)
def test_examples(new_executor, example, expected):
    assert expected in subprocess.check_output([sys.executable, EXAMPLES / example], text=True)


def test_an_evicted_or_retried_call_runs_again(new_executor, here, tag):
    def third_time_lucky():
        with (here / "runs").open("a") as runs:
            runs.write("x")
        match (here / "runs").read_text():
            case "x":
                time.sleep(100)
            case "xx":
                raise OSError
        return "lucky"

    with new_executor(max_retries=3) as executor:
        future = executor.submit(third_time_lucky)
        wait_until(lambda: future.running() and (here / "runs").exists(), "the first run")
        with Schedd() as schedd:
            schedd.act("vacate", Selection(constraint=tagged(tag)))
        assert future.result(60) == "lucky"


def test_a_missing_interpreter_is_named(new_executor):
    with new_executor(executable="/no/such/python") as executor:
        error = executor.submit(int).exception(60)
    assert "was held" in str(error)
    assert "/no/such/python" in str(error)


def test_asyncio_can_use_it(new_executor):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

    with new_executor() as executor:
        assert asyncio.run(main()) == 32
