"""Jobs that do not have to run: `reuse_results` and `skip_if_dataflow`."""

import csv
import os
import random
import shutil
import signal
import threading
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.s3 import BUCKET, KEY
from support.transfers import write_files
from support.waiting import wait_until
from support.web import Server

import kuntur
from kuntur.shared.client import Schedd, Selection
from kuntur.shared.client.api.submission import build_clusters
from kuntur.shared.client.fetch import fetch_outputs
from kuntur.shared.job.ids import JobId
from kuntur.shared.submit import Description

EXAMPLE = Path(__file__).parents[2] / "examples" / "study"
PATTERN = "results/$(sample).json"
LARGE = random.Random(1).randbytes(3 * 2**20)
REUSE = "reuse_results = true"
COPY = ("transfer_input_files = data", "output = out")
DATAFLOW = ("skip_if_dataflow = true", "transfer_input_files = data", "transfer_output_files = up")


class Study:
    """A folder, and a client in this process. Its script notes each run, and differs by folder."""

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder

    def script(self, text):
        (self.folder / "job").write_text(
            f"#!/bin/sh\nHERE={self.folder}\necho >>$HERE/runs\n{text}"
        )
        (self.folder / "job").chmod(0o755)

    @property
    def runs(self):
        return len(self.read("runs"))

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, **files):
        write_files(self.folder, files)

    def start(self, *lines, count=1, spool=False, remote=False):
        program = ["executable = job"] if (self.folder / "job").exists() else []
        text = "\n".join([*program, "log = log", *lines, f"queue {count}"])
        with Schedd() as schedd:
            schedd.is_remote = remote
            clusters = build_clusters(schedd, Description.from_text(text))
            schedd.submit(clusters, spool=spool)
        return clusters[0].id

    def finish(self, cluster):
        """Returns the ad of its first job."""
        left = {"attributes": ["JobStatus"]}
        wait_until(
            lambda: all(j["JobStatus"] == 4 for j in kuntur.query(cluster, **left)), "the end"
        )
        with Schedd() as schedd:
            return schedd.find(JobId(cluster, 0))

    def run(self, *lines, **options):
        return self.finish(self.start(*lines, **options))

    def command(self, *words):
        return self.pool.run(*words, cwd=self.folder).stdout

    def saved_files(self):
        return list((self.pool.home / "spool" / "results").glob("*/[0-9]*"))


@pytest.fixture
def study(reconfigurable_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUNTUR_HOME", str(reconfigurable_pool.home))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)
    return Study(reconfigurable_pool, tmp_path)


def source_of(job):
    return job.string("ResultReusedFrom")


def id_of(job):
    return f"{job.integer('ClusterId')}.{job.integer('ProcId')}"


def replace_keeping_time(path, content):
    status = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_what_the_job_returned_comes_back_under_the_new_jobs_names(study, tmp_path):
    study.script(
        "mkdir -p made/empty; cp large made/copy; cat tree/a >made/a; chmod 751 made/a\n"
        """cat; echo warned >&2; echo '{"loss": 3}' >r.json"""
    )
    study.write(**{"tree/a": "A", "stdin": "in"})
    (tmp_path / "large").write_bytes(LARGE)
    usual = (REUSE, "input = stdin", "transfer_input_files = tree, large")
    usual += ("transfer_output_files = made, r.json",)
    first = study.run(*usual, "output = out", "error = err", "stream_error = true")
    study.write(**{"made/a": "edited", "out": "edited"})
    for name in ("job", "large", "tree/a"):
        os.utime(tmp_path / name)
    elsewhere = ("output = new/out", "error = err2", 'transfer_output_remaps = "made = new/m"')
    second = study.run(*usual, *elsewhere, "requirements = false", "request_memory = 77")

    assert (study.runs, source_of(second)) == (1, id_of(first))
    assert [study.read(name) for name in ("new/out", "err2", "new/m/a")] == ["in", "warned\n", "A"]
    assert (tmp_path / "new/m/copy").read_bytes() == LARGE and (tmp_path / "new/m/empty").is_dir()
    assert (tmp_path / "new/m/a").stat().st_mode & 0o777 == 0o751
    assert not list(tmp_path.rglob(".kuntur-*"))
    cluster, told = second.integer("ClusterId"), f"reused the result of job {id_of(first)}"
    study.command("condor_wait", "-wait", 60, "log")
    assert told in study.read("log") and told in study.command("kuntur", "why", cluster)
    [row] = kuntur.results(cluster, "r.json")
    assert (row["outcome"], row["reused"], row["loss"]) == ("succeeded", id_of(first), 3)

    replace_keeping_time(tmp_path / "large", LARGE[::-1])
    assert not source_of(study.run(*usual, *elsewhere))
    replace_keeping_time(tmp_path / "tree/a", b"B")
    study.run(*usual, *elsewhere)
    assert (study.runs, study.read("new/m/a")) == (3, "B")


def test_a_sweep_runs_only_its_changed_job_and_keeps_clashing_names_apart(study, tmp_path):
    study.script("cat in* >same")
    study.write(in0="a", in1="b", in2="c")
    lines = (REUSE, "transfer_input_files = in$(Process)")
    study.run(*lines, count=3)
    for path in tmp_path.glob("same*"):
        path.unlink()
    study.write(in1="x")
    study.run(*lines, count=3)
    assert study.runs == 4
    assert sorted(path.read_text() for path in tmp_path.glob("same*")) == ["a", "c", "x"]


def test_only_a_success_is_saved_and_a_refresh_replaces_it(study):
    study.script("cat $HERE/unlisted; exit $(cat $HERE/code)")
    study.write(code="1", unlisted="old")
    lines = (REUSE, "output = out")
    study.run(*lines)
    study.write(code="0")
    held = study.start(*lines, "on_exit_hold = true")
    wait_until(lambda: kuntur.query(held)[0]["JobStatus"] == 5, "the hold")
    study.run(*lines)
    study.write(unlisted="new")
    fresh = study.run("reuse_results = refresh", "output = out")
    assert source_of(study.run(*lines)) == id_of(fresh)
    assert (study.runs, study.read("out")) == (4, "new")
    assert f"\n{fresh.integer('ClusterId')} " in study.command("kuntur", "saved-results")
    assert "1 saved result" in study.command("kuntur", "saved-results", "--forget", id_of(fresh))
    assert not source_of(study.run(*lines))


def test_a_result_is_saved_under_the_input_that_was_sent(study):
    study.script("cat data; while [ ! -e $HERE/go ]; do sleep 0.05; done")
    study.write(data="looked up", runs="")
    cluster = study.start(REUSE, *COPY, "requirements = MY.MayGo =?= true")
    wait_until(lambda: "ResultLookedUp" in kuntur.query(cluster)[0], "the look-up")
    study.write(data="sent")
    study.command("condor_qedit", cluster, "MayGo", "true")
    wait_until(lambda: study.runs, "the start")
    shadow = study.pool.pid("shadow")
    os.kill(shadow, signal.SIGKILL)
    study.write(data="later", go="")
    study.finish(cluster)
    for data, runs in [("sent", 1), ("looked up", 2), ("later", 3)]:
        study.write(data=data)
        study.run(REUSE, *COPY)
        assert (study.runs, study.read("out")) == (runs, data)


def test_a_damaged_or_evicted_result_means_a_run(study, tmp_path):
    study.pool.use(["MAX_SAVED_RESULTS_MB_PER_USER = 4"])
    study.script("cat data")
    (tmp_path / "data").write_bytes(LARGE)
    study.run(REUSE, *COPY)
    [saved] = study.saved_files()
    saved.write_bytes(LARGE[:-1] + b"?")
    assert "could not be put back" in study.run(REUSE, *COPY).string("ResultNotReusedReason")
    assert source_of(study.run(REUSE, *COPY)) and (tmp_path / "out").read_bytes() == LARGE
    study.run(REUSE, *COPY, "arguments = other")
    assert not source_of(study.run(REUSE, *COPY))
    assert (study.runs, len(study.saved_files())) == (4, 1)
    wait_until(lambda: not list(tmp_path.glob(".kuntur-*")), "the temporary files to go")


def test_an_unlisted_file_in_the_arguments_counts_unless_the_job_writes_it(study, tmp_path):
    study.write(table="1")
    text = f"shell = cat {tmp_path}/table; echo >>{tmp_path}/runs"
    for table, runs in [("1", 1), ("1", 1), ("2", 2), ("2", 2)]:
        study.write(table=table)
        study.run(REUSE, text, "output = out")
        assert (study.runs, study.read("out")) == (runs, table)


def test_unlisted_paths_that_the_job_writes_to_still_show_changes(study, tmp_path):
    study.script("cat $1/table; touch $1/log$$; echo $3 >$2")
    study.write(**{"both/table": "1"})

    def run(word):
        study.run(REUSE, f"arguments = {tmp_path}/both {tmp_path}/left {word}", "output = out")
        return study.runs, study.read("out"), study.read("left").strip()

    assert run("a") == run("a") == (1, "1", "a")
    study.write(**{"both/table": "2"})
    assert run("a") == (2, "2", "a")
    assert run("b") == (3, "2", "b")
    assert run("a") == (4, "2", "a")


def test_a_rerun_of_a_failed_replicate_gets_no_other_result(study):
    study.script("echo $$; ! mkdir $HERE/failed")
    cluster = study.run(REUSE, "output = out$(Process)", count=2).integer("ClusterId")
    [copy] = kuntur.rerun(cluster)
    study.finish(copy.cluster)
    assert study.runs == 3 and study.read("out0") != study.read("out1")


def test_spooled_and_remote_jobs_share_results_with_plain_ones(study, tmp_path):
    study.script("cat data; cp data copy")
    (tmp_path / "data").write_bytes(LARGE)
    first = study.run(REUSE, *COPY, remote=True)
    assert source_of(study.run(REUSE, *COPY, spool=True)) == id_of(first)
    for name in ("out", "copy"):
        (tmp_path / name).unlink()
    remote = study.run(REUSE, *COPY, remote=True)
    with Schedd() as schedd:
        schedd.is_remote = True
        fetch_outputs(schedd, Selection(clusters=[remote.integer("ClusterId")]))
    assert (tmp_path / "out").read_bytes() == (tmp_path / "copy").read_bytes() == LARGE
    assert source_of(study.run(REUSE, *COPY)) == id_of(first) and study.runs == 1


def test_a_dag_runs_only_what_depends_on_a_changed_input(study):
    study.script('cat "$@"')
    node = "executable = job\narguments = $(in)\ntransfer_input_files = $(in)\noutput = $(JOB)"
    inputs = {"A": "a", "B": "b", "C": "A", "D": "B"}
    dag = [f'JOB {name} node.sub\nVARS {name} in="{file}"' for name, file in inputs.items()]
    files = {"node.sub": f"{node}\n{REUSE}\nqueue", "a": "1", "b": "2"}
    study.write(**files, dag="\n".join([*dag, "PARENT A CHILD C", "PARENT B CHILD D"]))
    for runs in (4, 6):
        study.command("condor_submit_dag", "-force", "dag")
        study.command("condor_wait", "-wait", 150, "dag.dagman.log")
        assert study.runs == runs
        study.write(b="3")
    assert (study.read("C"), study.read("D")) == ("1", "3")


def test_a_node_whose_post_script_fails_really_runs_again(study):
    study.script("wc -l <$HERE/runs")
    node = f"executable = job\noutput = out\n{REUSE}\nqueue"
    study.write(node=node, dag="JOB A node\nSCRIPT POST A /bin/grep -q 2 out\nRETRY A 1")
    study.command("condor_submit_dag", "dag")
    study.command("condor_wait", "-wait", 150, "dag.dagman.log")
    assert study.read("out") == "2\n"


def test_a_job_that_waits_for_a_cluster_is_looked_up_after_it(study):
    study.script("while [ ! -e $HERE/go ]; do sleep 0.05; done; cat $1")
    study.write(go="", made="old", data="new")
    second = (REUSE, "arguments = made", "transfer_input_files = made", "output = out")
    study.run(*second)
    (study.folder / "go").unlink()
    first = study.start(REUSE, "arguments = data", "transfer_input_files = data", "output = made")
    waiting = study.start(*second, f"after_clusters = {first}")
    wait_until(lambda: study.runs == 2, "the first job's start")
    study.write(go="")
    assert not source_of(study.finish(waiting)) and study.read("out") == "new"


def test_the_example_study(study, s3, tmp_path):
    """As docs/users/study.md has it. Its package comes from this computer's usual index."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    keys = f"aws_access_key_id = {KEY.key_id}\naws_secret_access_key = {KEY.secret}\n"
    study.write(credentials=f"[lab]\n{keys}")
    variables = {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"), "AWS_PROFILE": "lab"}
    variables |= {"AWS_ENDPOINT_URL": s3.endpoint, "BUCKET": BUCKET}
    variables["XDG_STATE_HOME"] = str(tmp_path / "state")

    def run(*words):
        return study.pool.run(*words, cwd=tmp_path, env=variables).stdout

    def measure_and_fit(*samples):
        run("./measure.py", *samples)
        cluster = run("condor_submit", "-terse", "study.sub").partition(".")[0]
        run("condor_wait", "-wait", 200, "study.log")
        table = run("kuntur", "results", cluster, "--from", PATTERN, "--csv")
        return cluster, list(csv.DictReader(table.splitlines()))

    _, first = measure_and_fit()
    cluster, second = measure_and_fit("c")
    assert [row["sample"] for row in second if not row["reused"]] == ["c"]
    for before, after in zip(first, second, strict=True):
        assert (before["half_life"] == after["half_life"]) == (after["sample"] != "c")
    half_lives = [float(row["half_life"]) for row in second]
    assert half_lives == pytest.approx([40, 28.3, 20, 14.1, 10, 7.1], rel=0.1)
    with Server(study.pool) as server:
        page = server.client().get("/results", params={"cluster": cluster, "from": PATTERN}).text
    assert "half_life against temperature, for 6 jobs" in page


@contextmanager
def serving(files):
    """A web server whose files have strong ETags, except for /plain."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", len(files[self.path]))
            if self.path != "/plain":
                self.send_header("ETag", f'"{sha256(files[self.path]).hexdigest()}"')
            self.end_headers()
            self.wfile.write(files[self.path])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_counts_by_its_etag(study):
    study.script("cat $1")
    with serving(files := {"/plain": b"p"}) as site:
        for data, runs in [("one", 1), ("one", 1), ("two", 2)]:
            files["/data"] = data.encode()
            study.run(
                REUSE, f"transfer_input_files = {site}/data", "arguments = data", "output = o"
            )
            assert (study.runs, study.read("o")) == (runs, data)
        plain = study.run(REUSE, f"transfer_input_files = {site}/plain", "arguments = plain")
    assert "no strong ETag" in plain.string("ResultNotReusedReason")


def test_a_laptops_sweep_runs_only_the_job_whose_s3_object_has_changed(study, s3):
    study.script("cat $1")
    lines = [REUSE, f"transfer_input_files = s3://{BUCKET}/reuse/$(Process)", "output = $(Process)"]
    lines += ["arguments = $(Process)", s3.submit_lines]
    for first, runs in [(b"a", 2), (b"c", 3)]:
        s3.put("reuse/0", first)
        s3.put("reuse/1", b"b")
        study.run(*lines, count=2, remote=runs == 3)
        assert study.runs == runs


@pytest.mark.parametrize("way", ["should_transfer_files = YES", ""], ids=["sent", "in place"])
def test_dataflow_skips_only_what_a_success_has_left_up_to_date(study, tmp_path, way):
    study.script("""echo "{\\"n\\": $(cat data)}" >up; exit $(cat $HERE/code)""")
    study.write(data="1", code="1")
    for name in ("job", "data"):
        os.utime(tmp_path / name, (1e9, 1e9))
    study.run(*DATAFLOW, way)
    study.write(code="0")
    assert study.run(*DATAFLOW, way).evaluate("DataflowJobSkipped") is False
    skipped = study.run(*DATAFLOW, way)
    assert (study.runs, skipped.evaluate("DataflowJobSkipped")) == (2, True)
    [row] = kuntur.results(skipped.integer("ClusterId"), "up")
    assert (row["reused"], row["n"]) == ("up to date", 1)
    (tmp_path / "up").unlink()
    study.run(*DATAFLOW, way)
    study.write(data="2")
    study.run(*DATAFLOW, way)
    assert (study.runs, study.read("up")) == (4, '{"n": 2}\n')
    assert "Dataflow job was skipped." in study.read("log")
