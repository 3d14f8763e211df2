"""`kuntur replay`."""

import shutil
import signal
import subprocess

import pytest
from support.explaining import Desk
from support.waiting import wait_until

TRANSFER = "should_transfer_files = YES\n"


@pytest.fixture
def desk(pool, tmp_path):
    (tmp_path / "work").mkdir()
    return Desk(pool, tmp_path / "work")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "replay-" not in str(path))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def finish(desk, lines, script):
    cluster = desk.submit(f"output = out\nerror = err\nlog = log\n{lines}", script)
    desk.run("condor_wait", "log")
    return f"{cluster}.0"


def replay(desk, *words, **options):
    return desk.run("kuntur", "replay", *words, check=False, **options)


@pytest.mark.parametrize("more", ["", "preserve_relative_paths = true\nstream_input = true"])
def test_it_sees_what_the_job_saw_on_its_machine(desk, more):
    write(desk.folder, {"a/b": "1", "dir/c/d": "2", "flat/e": "3", "in": "typed\n", "web": "4"})
    lines = f"""{TRANSFER}{more}
        transfer_input_files = a/b, dir, flat/, file://{desk.folder}/web
        input = in
        arguments = "'two words' $$(OpSys) $$([2 * 3]) $$(DOLLARDOLLAR)(x)"
        environment = "WORD='a ""b"" $c' ARCH=$$(Arch) odd-name=1"
        request_cpus = 2
    """
    script = """
        printf '[%s]' "$@"; cat; find . -type f ! -path '*/.kuntur-*' ! -name '_condor_*' | sort
        tr '\\0' '\\n' < /proc/$$/environ | sed "s|=$TMPDIR$||; s|$PWD|HERE|" | sort
        ulimit -s; test -w "$TMPDIR" -a ${#TMPDIR} -le 70 && echo room for sockets
        grep '^Cpus ' $_CONDOR_MACHINE_AD; echo $$ > result; exit 7
    """
    job = finish(desk, lines, script)
    before = contents(desk.folder)
    result = replay(desk, job)
    assert result.returncode == 7
    assert result.stdout == (desk.folder / "out").read_text()
    assert result.stdout.startswith("[two words][LINUX][6][$$(x)]typed\n")
    assert "room for sockets" in result.stdout
    assert "Changed" not in result.stderr
    assert (desk.folder / f"replay-{job}" / "result").exists()
    assert contents(desk.folder) == before


def test_changed_and_missing_inputs_draw_warnings(desk):
    write(desk.folder, {"kept": "old", "edited": "old", "lost": "old"})
    job = finish(desk, f"{TRANSFER}transfer_input_files = kept, edited, lost", "cat edited")
    write(desk.folder, {"edited": "new"})
    (desk.folder / "lost").unlink()
    result = replay(desk, job)
    assert (result.returncode, result.stdout) == (0, "new")
    gone, changed = (line for line in result.stderr.splitlines() if line.startswith("WARNING"))
    assert "gone" in gone
    assert f"{desk.folder}/lost" in gone
    assert changed.endswith(f"as it is now: {desk.folder}/edited")


@pytest.mark.parametrize("lines", ["", "should_transfer_files = NO", "universe = local"])
def test_a_job_that_runs_in_its_submit_folder_leaves_the_real_files_alone(desk, tmp_path, lines):
    write(tmp_path, {"work/data/undeclared": "1", "beside": "2", "far/kept": "", "work/big": "x"})
    (desk.folder / "linked").symlink_to(tmp_path / "far")
    (desk.folder / "loop").symlink_to(desk.folder)
    words = f"../beside --to={desk.folder}/absolute {tmp_path}/far/named"
    script = """
        cat data/undeclared $1
        for file in relative linked/through ${2#--to=} $3 $PLACE/by_variable
        do echo $$ > $file; done
    """
    job = finish(desk, f"{lines}\narguments = {words}\nenvironment = PLACE={desk.folder}", script)
    before = contents(tmp_path)
    for folder in (f"replay-{job}", f"replay-{job}-2"):
        result = replay(desk, job)
        assert (result.returncode, result.stdout) == (0, "12")
        for name in ("relative", "linked/through", "absolute", "by_variable"):
            assert (desk.folder / folder / name).read_text() != (desk.folder / name).read_text()
        assert not list((desk.folder / folder).glob("replay-*"))
    limited = replay(desk, job, "--copy-limit", 0, "--prepare").stderr
    assert f"--copy-limit is 0: {desk.folder}/" in limited
    assert contents(tmp_path) == before


def test_a_job_with_a_folder_of_its_own_does_not_reach_the_one_above(desk):
    write(desk.folder, {"run/own": "1", "common": "2"})
    lines = "initialdir = run\ninput = ../common\nlog = ../log"
    job = finish(desk, lines, "cat own -; echo $$ > ../result")
    before = contents(desk.folder)
    assert replay(desk, job).stdout == "12"
    assert (desk.folder / f"replay-{job}" / "result").exists()
    assert contents(desk.folder) == before


def test_a_held_job_can_be_prepared_or_entered(desk, tmp_path):
    lines = f"{TRANSFER}hold = true\narguments = $$(OpSys)\nenvironment = \"WORD='it''s' a-b=c\""
    cluster = desk.submit(lines, 'echo "$1 $WORD $OMP_NUM_THREADS $LEAK"; kill -USR1 $$')
    folder = tmp_path / "a b='c'"
    command = replay(desk, cluster, "--prepare", "--dir", folder).stdout
    assert folder.stat().st_mode & 0o777 == 0o700
    assert desk.run("sh", "-c", command, env={"LEAK": "1"}, check=False).stdout == "LINUX it's 1 \n"
    assert "not an empty folder" in replay(desk, cluster, "--dir", folder).stderr
    assert replay(desk, cluster).returncode == 128 + signal.SIGUSR1

    typed = "echo $WORD; ls; exit 5"
    result = replay(desk, cluster, "--shell", input=typed, env={"SHELL": "/bin/sh"})
    assert (result.returncode, result.stdout) == (5, "it's\njob0.sh\n")
    assert desk.run("condor_q", cluster, "-af", "JobStatus", "NumJobStarts").stdout == "5 0\n"
    desk.run("condor_rm", cluster)


def test_a_running_job_goes_on_while_its_replay_is_stopped(desk):
    cluster = desk.submit(TRANSFER, "touch begun; exec sleep 600")
    status = ("condor_q", cluster, "-af", "JobStatus")
    wait_until(lambda: desk.run(*status).stdout == "2\n")
    command = [shutil.which("kuntur", path=desk.pool.env["PATH"]), "replay", str(cluster)]
    with subprocess.Popen(command, cwd=desk.folder, env=desk.pool.env) as replaying:
        wait_until((desk.folder / f"replay-{cluster}.0/begun").exists)
        replaying.terminate()
    assert replaying.returncode == 128 + signal.SIGTERM
    assert desk.run(*status).stdout == "2\n"
    desk.run("condor_rm", cluster)


@pytest.mark.parametrize(
    ("lines", "queue", "complaint"),
    [
        ("", 2, "several jobs"),
        ("universe = parallel\nmachine_count = 1", 1, "parallel universe"),
        ("universe = java", 1, "needs a JVM"),
        ("container_image = docker://example", 1, "needs Apptainer"),
        ("arguments = $$(NoSuchThing)", 1, "NoSuchThing"),
    ],
)
def test_what_cannot_be_replayed_here_is_refused_and_leaves_nothing(desk, lines, queue, complaint):
    cluster = desk.submit(f"hold = true\narguments = Main\n{lines}", queue=queue)
    result = replay(desk, cluster, env={"_CONDOR_JAVA": "/none", "_CONDOR_SINGULARITY": "/none"})
    desk.run("condor_rm", cluster)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert not list(desk.folder.glob("replay-*"))
