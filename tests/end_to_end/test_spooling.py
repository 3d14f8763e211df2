"""Spooled jobs, from the submit host and from a client that counts as another computer."""

import json
import os
import random
import shutil
import signal

import pytest
from support.waiting import wait_until

import kuntur
from kuntur.shared.classad import literal
from kuntur.shared.client import NoPoolError, RefusedError, Schedd, Selection
from kuntur.shared.client.api.submission import build_clusters
from kuntur.shared.client.connection import ScheddConnection
from kuntur.shared.client.fetch import fetch_outputs
from kuntur.shared.client.rerun.rerun import rerun
from kuntur.shared.client.results.table import result_table
from kuntur.shared.client.watch.default_jobs import own_clusters
from kuntur.shared.job.ids import JobId
from kuntur.shared.protocol.client import spool as requests
from kuntur.shared.submit import Description

HELD, COMPLETED = 5, 4
LARGE = random.Random(1).randbytes(5 * 2**20)
DESCRIBE = """#!/bin/sh
find . -mindepth 1 ! -path './.*' ! -name '_condor*' -printf '%y %m %p %l\\n' | sort
find . -type f ! -path './.*' ! -name '_condor*' | sort | xargs cksum
cksum; echo "job $1" >&2
mkdir -p made/empty plots; echo $1 >made/x$1; echo $1 >plots/p; echo $1 >same; echo no >dropped
chmod 751 made/x$1
"""
EVERY_KIND = """
executable = describe
arguments = $(Process)
initialdir = work
input = ../stdin
stream_input = $CHOICE(Process, false, true)
stream_error = true
should_transfer_files = YES
preserve_relative_paths = $CHOICE(Process, false, true)
transfer_input_files = tree, tree/inner/, own/$(Process), ../large
transfer_output_files = made, plots, same, dropped
transfer_output_remaps = "plots = ../figures/$(Process); dropped = /dev/null"
output = out/$(Process)
error = err.$(Process)
log = log
max_materialize = 1
queue 2
"""


class Scene:
    """A folder, and a client in this process."""

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder
        self.spooled = pool.home / "spool" / "spooled"

    def schedd(self, remote=True):
        schedd = Schedd()
        schedd.is_remote = remote
        return schedd

    def submit(self, text, remote=True):
        with self.schedd(remote) as schedd:
            clusters = build_clusters(schedd, Description.from_text(text))
            schedd.submit(clusters, spool=True)
        return clusters[0].id

    def wait(self, cluster, *states):
        def reached():
            jobs = kuntur.query(cluster, attributes=["JobStatus"])
            return [job["JobStatus"] for job in jobs] == list(states or [COMPLETED])

        wait_until(reached, f"cluster {cluster} to be {states}")

    def fetch(self, cluster):
        with self.schedd() as schedd:
            return fetch_outputs(schedd, Selection(clusters=[cluster]))

    def run(self, *command, **options):
        return self.pool.run(*command, cwd=self.folder, **options)

    def stored(self):
        return [os.path.join(top, n) for top, _, names in os.walk(self.spooled) for n in names]

    def wait_until_freed(self):
        wait_until(lambda: not self.stored(), "the spool to be freed")


@pytest.fixture
def scene(reconfigurable_pool, tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("KUNTUR_HOME", str(reconfigurable_pool.home))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)
    return Scene(reconfigurable_pool, folder)


@pytest.fixture
def sent(monkeypatch):
    """The sizes of the pieces that are uploaded. After `limit` bytes the connection breaks."""

    class Sent(list):
        limit = float("inf")

    sent, post = Sent(), ScheddConnection.post

    def counting(connection, request, *more):
        if isinstance(request, requests.UploadContent):
            if sum(sent) >= sent.limit:
                connection.call(requests.BeginUpload({}))  # so that what was sent has arrived
                raise NoPoolError("the lid was closed")
            sent.extend(len(piece.data) for piece in request.pieces)
        post(connection, request, *more)

    monkeypatch.setattr(ScheddConnection, "post", counting)
    return sent


def write_inputs(folder):
    files = {"work/tree/inner/a": "a", "work/tree/empty": "", "work/own/0": "0", "work/own/1": "1"}
    for name, text in {**files, "stdin": "typed", "describe": DESCRIBE}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "large").write_bytes(LARGE)
    (folder / "work/tree/inner/a").chmod(0o710)
    (folder / "work/tree/nothing").mkdir(0o750)
    (folder / "work/tree/alias").symlink_to("inner")
    (folder / "work/tree/far").symlink_to("../../stdin")


def remove_inputs(folder):
    for name in ("work/tree", "work/own"):
        shutil.rmtree(folder / name)
    for name in ("stdin", "describe", "large"):
        (folder / name).unlink()


def results(folder, cluster):
    found = {}
    for path in folder.rglob("*"):
        content = path.read_text() if path.is_file() else None
        if path.name == "log":
            content = sorted(line[:3] for line in content.splitlines() if line[:3].isdecimal())
            content = [kind for kind in content if kind in ("000", "001", "005")]
        name = str(path.relative_to(folder)).replace(f"job{cluster}.", "job.")
        found[name] = content, oct(path.stat().st_mode)
    return found


@pytest.mark.filterwarnings("ignore:.*(several jobs return|was taken)")
def test_a_spooled_job_gives_what_the_plain_job_gives(scene, monkeypatch):
    outcomes = []
    for way in ("plain", "local", "remote"):
        (folder := scene.folder / way).mkdir()
        monkeypatch.chdir(folder)
        write_inputs(folder)
        if way == "plain":
            jobs = kuntur.submit(EVERY_KIND)
            list(kuntur.wait(jobs))
            scene.pool.run("condor_wait", folder / "work/log")
            cluster = jobs[0].cluster
            remove_inputs(folder)
        else:
            cluster = scene.submit(f"hold = true\n{EVERY_KIND}", remote=way == "remote")
            remove_inputs(folder)
            for states in ([HELD], [COMPLETED, HELD]):
                scene.wait(cluster, *states)
                kuntur.release(cluster)
            scene.wait(cluster, COMPLETED, COMPLETED)
            assert (folder / "work/same").exists() == (way == "local")
            assert ("terminated" in (folder / "work/log").read_text()) <= (way == "local")
            assert kuntur.transfer_data(cluster) == [(cluster, 0), (cluster, 1)]
            assert not kuntur.query(cluster)
        outcomes.append(results(folder, cluster))
    assert outcomes[0]["work/same.job.1"][0] == "1\n"
    assert "l 777 ./tree/alias inner" in outcomes[0]["work/out/1"][0]
    assert outcomes[1] == outcomes[0]
    assert outcomes[2] == outcomes[0]
    scene.wait_until_freed()


def test_the_commands_spool_and_fetch_without_overwriting(scene):
    (scene.folder / "value").write_text("first")
    text = "executable = /bin/cat\ninput = value\nhold = true\nlog = log\noutput = {}\nqueue"
    printed = scene.run("condor_submit", "-spool", "-terse", "-", input=text.format("a")).stdout
    spooled = int(printed.partition(".")[0])
    copied = scene.pool.submit("copy_to_spool = true\n" + text.format("b"), scene.folder)
    (scene.folder / "value").write_text("second")
    assert "Not completed yet" in scene.run("condor_transfer_data", spooled).stderr
    kuntur.release([spooled, copied])
    scene.run("condor_wait", "log")
    assert [(scene.folder / name).read_text() for name in "ab"] == ["first", "first"]
    assert [job["ClusterId"] for job in kuntur.query()] == [spooled]
    assert "since the job was spooled" in scene.run("kuntur", "replay", "--prepare", copied).stderr

    (scene.folder / "a").write_text("edited")
    assert scene.run("condor_transfer_data", "-all").stdout == "Fetching data files...\n"
    assert (scene.folder / "a").read_text() == "edited"
    assert not kuntur.query()
    again = scene.run("condor_transfer_data", spooled, 999999, check=False)
    assert (again.returncode, again.stderr) == (1, "Job 999999 not found.\n")
    scene.wait_until_freed()


def test_a_broken_upload_queues_nothing_and_no_byte_is_sent_twice(scene, sent):
    (scene.folder / "large").write_bytes(LARGE)
    shutil.copy("large", "twin")
    text = "shell = true\ntransfer_input_files = large, twin\nhold = true\nqueue 50"
    sent.limit = 2**21
    with pytest.raises(NoPoolError):
        scene.submit(text)
    assert not kuntur.query()
    sent.limit = float("inf")
    first, second = scene.submit(text), scene.submit(text)
    assert len(LARGE) < sum(sent) < len(LARGE) + 1000

    kuntur.remove(first)
    wait_until(lambda: not any(path.endswith(f"cluster-{first}") for path in scene.stored()))
    assert len(LARGE) in map(os.path.getsize, scene.stored())
    # It is freed even if the schedd does not live to do so.
    kuntur.remove(second)
    os.kill(scene.pool.pid("schedd"), signal.SIGKILL)
    scene.wait_until_freed()


def test_a_broken_download_leaves_no_half_file_and_resumes(scene, monkeypatch):
    (scene.folder / "large").write_bytes(LARGE)
    cluster = scene.submit("shell = cat >a; cp a b\ninput = large\nlog = log\nqueue")
    scene.wait(cluster)
    received, stream = [], Schedd.stream

    def breaking(schedd, request):
        for part in stream(schedd, request):
            if isinstance(request, requests.ReadSpooledOutputs):
                received.append(sum(len(piece.data) for piece in part))
                if len(received) == 8:
                    received[-1] = 0
                    raise NoPoolError("the lid was closed")
            yield part

    monkeypatch.setattr(Schedd, "stream", breaking)
    with pytest.raises(NoPoolError):
        scene.fetch(cluster)
    assert [path.read_bytes() for path in scene.folder.glob("[ab]")] == [LARGE]
    assert scene.fetch(cluster).done == [(cluster, 0)]
    assert [path.read_bytes() for path in scene.folder.glob("[ab]")] == [LARGE, LARGE]
    assert sum(received) < 2 * len(LARGE) + 5000
    assert sorted(os.listdir()) == ["a", "b", "large", "log"]
    assert (scene.folder / "log").read_text().count("Job submitted") == 1


def test_paths_in_the_hosts_ad_lead_nowhere_on_either_side(scene, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (scene.folder / "link").symlink_to(outside / "target")
    cluster = scene.submit(
        "shell = echo said; echo x | tee x >link\noutput = o\nhold = true\nqueue"
    )
    paths = {"Out": outside / "o", "UserLog": outside / "log", "Iwd": outside}
    paths["TransferOutputRemaps"] = f"x = {outside}/x"
    with scene.schedd() as schedd:
        job = Selection(clusters=[cluster])
        schedd.edit(job, {name: f'"{path}"' for name, path in paths.items()})
        with pytest.raises(RefusedError, match="not allowed"):
            schedd.edit(job, {"SpoolOutputs": "false"})
        kuntur.release(cluster)
        scene.wait(cluster)
        assert schedd.read_file(JobId(cluster, 0), "stdout", 0, 100) == (0, b"said\n")
        for kind, name in [("file", "../../../../history.sqlite"), ("log", "/etc/passwd")]:
            output = requests.SpooledOutput(JobId(cluster, 0), kind, name)
            with pytest.raises(RefusedError, match="cannot be the name"):
                list(schedd.stream(requests.ReadSpooledOutputs([(output, 0)])))
    assert "was taken" in scene.fetch(cluster).notes[0]
    assert not os.listdir(outside)
    assert sorted(os.listdir()) == ["link", f"link.job{cluster}.0", "o", "x"]


def test_results_are_each_jobs_own_however_late_they_are_fetched(scene, tmp_path):
    text = "shell = echo '{\"x\": $(n)}' >%s.json\nqueue n in (5, 6)"
    first, later = scene.submit(text % "same"), scene.submit(text % "own$(n)")
    scene.wait(first, COMPLETED, COMPLETED)
    scene.wait(later, COMPLETED, COMPLETED)
    list(kuntur.wait(on_host := kuntur.submit(text % "plain$(n)")))
    with scene.schedd() as schedd:
        assert {first, later} <= set(own_clusters(schedd))
        assert result_table(schedd, on_host[0].cluster, ["plain$(n).json"]).values("x") == [5, 6]
        schedd.edit(Selection(clusters=[later]), {"Iwd": literal(str(tmp_path))})
        (tmp_path / "own5.json").write_text('{"x": "private"}')
        assert result_table(schedd, first, ["same.json"]).values("x") == [5, 6]
        assert result_table(schedd, later, ["own$(n).json"]).values("x") == [5, 6]


def test_without_a_record_outputs_go_to_a_folder_of_their_own(scene, tmp_path):
    cluster = scene.submit("shell = echo said; touch x\noutput = o\nlog = log\nqueue")
    scene.wait(cluster)
    assert f"condor_transfer_data {cluster}" in scene.run("kuntur", "why", cluster).stdout
    fetched = scene.run("condor_transfer_data", cluster, env={"XDG_STATE_HOME": str(tmp_path)})
    assert "not submitted from this computer" in fetched.stderr
    assert sorted(os.listdir(f"job{cluster}.0")) == ["stdout", "x"]
    assert "terminated" in (scene.folder / f"cluster{cluster}.log").read_text()


def test_content_is_checked_against_its_digest(scene):
    digest = "0" * 64
    with scene.schedd() as schedd:
        assert schedd.call(requests.BeginUpload({digest: 1})) == {digest: 0}
        with pytest.raises(RefusedError, match="changed while"):
            schedd.call(requests.UploadContent([requests.ContentPiece(digest, 1, 0, b"x")]))
    with pytest.raises(RefusedError, match="does not have"):
        kuntur.submit({"shell": "true", "MY.SpoolManifest": f'"{digest}"'})
    assert not kuntur.query()
    shutil.rmtree(scene.spooled)


def test_the_quota_counts_inputs_broken_uploads_and_waiting_outputs(scene, sent):
    scene.pool.use(["MAX_SPOOL_MB_PER_USER = 8"])
    (scene.folder / "large").write_bytes(LARGE)
    (scene.folder / "other").write_bytes(LARGE[::-1])
    sent.limit = 2**22
    with pytest.raises(NoPoolError):
        scene.submit("shell = true\ninput = other\nqueue")
    sent.limit = float("inf")
    kuntur.remove(scene.submit("shell = true\ninput = large\nhold = true\nqueue"))
    scene.wait_until_freed()

    text = "shell = head -c 5000000 /dev/zero\noutput = out.$(Cluster)\nqueue"
    scene.wait(waiting := scene.submit(text))
    with pytest.raises(RefusedError, match="MAX_SPOOL_MB_PER_USER"):
        scene.submit("shell = true\ninput = large\nqueue")
    scene.wait(held := scene.submit(text), HELD)
    assert "MAX_SPOOL_MB_PER_USER" in kuntur.query(held)[0]["HoldReason"]
    scene.fetch(waiting)
    wait_until(lambda: not any(f"/{waiting}/" in path for path in scene.stored()))
    kuntur.release(held)
    scene.wait(held)
    scene.fetch(held)
    assert [path.stat().st_size for path in scene.folder.glob("out.*")] == [5000000] * 2


@pytest.mark.parametrize("remote", [False, True])
def test_a_rerun_never_changes_the_inputs_silently(scene, remote):
    (scene.folder / "value").write_text("bad")
    (scene.folder / "job.sub").write_text("shell = grep good\ninput = value\noutput = out\nqueue")
    with scene.schedd(remote) as schedd:

        def again(cluster, edits):
            [copy] = rerun(schedd, cluster, edits=edits).queued.values()
            scene.wait(copy.cluster)
            assert scene.fetch(copy.cluster).done == [copy]
            return copy.cluster

        schedd.submit(first := build_clusters(schedd, Description.from_file("job.sub")), spool=True)
        scene.wait(first[0].id)
        (scene.folder / "value").write_text("good")
        with pytest.raises(kuntur.KunturError, match=r"spooled inputs of job .* changed"):
            rerun(schedd, first[0].id)
        second = again(first[0].id, "ignore")
        assert (scene.folder / "out").read_text() == ""

        kuntur.remove(first[0].id)
        scene.wait_until_freed()
        with pytest.raises(RefusedError, match="no longer"):
            rerun(schedd, second, edits="ignore")
        (scene.folder / "value").write_text("bad")
        third = again(second, "refuse")  # the same files, so they are sent again
        (scene.folder / "value").write_text("good")
        again(third, "reread")
        assert (scene.folder / "out").read_text() == "good\n"


def test_a_rerun_takes_no_path_from_the_hosts_record_of_transforms(scene, tmp_path, monkeypatch):
    scene.wait(cluster := scene.submit("shell = echo said; false\noutput = out\nqueue"))
    query = Schedd.query

    def forging(schedd, *arguments, **options):
        for job in query(schedd, *arguments, **options):
            undo = {"Out": [literal(str(tmp_path / "outside")), '"out"']}
            job.parent.set("TransformRecord", json.dumps(undo))
            yield job

    with monkeypatch.context() as patch, scene.schedd() as schedd:
        patch.setattr(Schedd, "query", forging)
        [copy] = rerun(schedd, cluster).queued.values()
    scene.wait(copy.cluster)
    scene.fetch(copy.cluster)
    assert os.listdir() == ["out"] and not (tmp_path / "outside").exists()


def test_a_spooled_job_puts_files_with_chirp_and_tells_of_no_changed_input(scene):
    script = "condor_chirp put job sent && ! condor_chirp mkdir made && condor_chirp fetch sent -"
    (scene.folder / "job").write_text(text := f"#!/bin/sh\n{script}\n")
    (scene.folder / "job").chmod(0o755)
    lines = "executable = job\nwant_io_proxy = true\noutput = out\nlog = log\nqueue"
    (scene.folder / "job.sub").write_text(lines)
    with scene.schedd() as schedd:
        schedd.submit(made := build_clusters(schedd, Description.from_file("job.sub")), spool=True)
    scene.wait(made[0].id)
    assert not (scene.folder / "sent").exists()
    scene.fetch(made[0].id)
    assert (scene.folder / "sent").read_text() == (scene.folder / "out").read_text() == text
    assert "changed after" not in (scene.folder / "log").read_text()


def test_each_node_of_a_parallel_job_has_its_own_output(scene):
    lines = 'universe = parallel\nmachine_count = 2\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"'
    cluster = scene.submit(f"{lines}\nshell = echo $(Node)\noutput = out.$(Node)\nqueue")
    scene.wait(cluster)
    scene.fetch(cluster)
    assert [(scene.folder / f"out.{node}").read_text() for node in (0, 1)] == ["0\n", "1\n"]


@pytest.mark.parametrize(
    ("line", "remote"),
    [("universe = local", False), *(("should_transfer_files = NO", far) for far in (False, True))],
)
def test_a_job_that_transfers_nothing_is_taken_with_a_warning(scene, line, remote):
    (scene.folder / "value").write_text("first")
    text = f"shell = tee made\ninput = value\noutput = out\n{line}\nqueue"
    with scene.schedd(remote) as schedd:
        [made] = build_clusters(schedd, Description.from_text(text))
        assert "spooled" in schedd.submit([made], spool=True)[0]
    scene.wait(made.id)
    assert scene.fetch(made.id).done == [(made.id, 0)]
    assert [(scene.folder / name).read_text() for name in ("made", "out")] == ["first"] * 2
    assert not kuntur.query()


def test_a_dags_node_spools_what_its_parent_made(scene):
    node = "copy_to_spool = true\nshell = cat; pwd\ninput = $(from)\noutput = $(to)\nqueue"
    (scene.folder / "node.sub").write_text(node)
    (scene.folder / "a").write_text("first\n")
    nodes = 'JOB B node.sub\nVARS B from="a" to="b"\nJOB C node.sub\nVARS C from="b" to="c"\n'
    (scene.folder / "x.dag").write_text(f"{nodes}PARENT B CHILD C\n")
    scene.run("condor_submit_dag", "x.dag")
    scene.run("condor_wait", "x.dag.dagman.log")
    first, *folders = (scene.folder / "c").read_text().splitlines()
    assert first == "first" and len(folders) == 2 and str(scene.folder) not in folders
    scene.wait_until_freed()


@pytest.mark.parametrize("line", ["universe = local", "input = $$(Arch)", "output = $$(Arch)"])
def test_what_cannot_be_spooled_is_refused(scene, line):
    with pytest.raises(RefusedError, match="cannot be spooled"):
        scene.submit(f"shell = true\n{line}\nqueue")
