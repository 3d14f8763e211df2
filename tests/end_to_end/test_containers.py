"""Containers through a real Apptainer, with images built here."""

import subprocess

import pytest
from support.apptainer import build_images, installed_apptainer
from support.needs import need
from support.waiting import wait_until

OFFERS = "HasContainer && HasSingularity && HasSIF && HasSandboxImage && HasDocker"


@pytest.fixture(scope="module")
def images(need_programs, second_pool, tmp_path_factory):
    need_programs("ldd", "unshare")
    need(subprocess.run(["unshare", "--user", "true"]).returncode == 0, "user namespaces")
    apptainer, folder = installed_apptainer(), tmp_path_factory.mktemp("images")
    build_images(apptainer, folder)
    second_pool.use([f"SINGULARITY = {apptainer}", "MACHINE_RESOURCE_GPUs = GPU-a, GPU-b"])
    offering = ("condor_status", "-constraint", OFFERS, "-af", "Name")
    wait_until(lambda: second_pool.run(*offering).stdout, "the trial run")
    yield folder
    second_pool.reset()


@pytest.fixture
def submit(second_pool, images, tmp_path):
    def submit(script, *lines):
        (tmp_path / "job").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "job").chmod(0o755)
        base = ["executable = job", "output = out", "log = job.log"]
        return second_pool.submit("\n".join([*base, *lines, "queue"]), tmp_path)

    return submit


def log_with(folder, text):
    def read():
        log = (folder / "job.log").read_text() if (folder / "job.log").exists() else ""
        assert text in log or "Job was held" not in log, log
        return text in log and log.endswith("...\n") and log

    return wait_until(read, text)


@pytest.mark.parametrize("line", ["container_target_dir = /srv", "should_transfer_files = NO"])
def test_a_token_is_there_inside_the_image(submit, images, tmp_path, line):
    (tmp_path / "token").write_text("opaque")
    image = f"container_image = {images}/image.sif"
    submit("cat $BEARER_TOKEN_FILE", image, "scitokens_file = token", line)
    log_with(tmp_path, "Job terminated")
    assert (tmp_path / "out").read_text() == "opaque"


def test_condor_chirp_works_in_an_image_without_python(second_pool, submit, images, tmp_path):
    script = """
        condor_chirp set_job_attr Progress 7 && condor_chirp set_job_attr_delayed ChirpLast 8
        condor_chirp put /etc/image seen
    """
    lines = ["want_io_proxy = true", "should_transfer_files = YES", "container_target_dir = /srv"]
    job = submit(script, f"container_image = {images}/image.sif", "error = err", *lines)
    assert "(return value 0)" in log_with(tmp_path, "Job terminated"), (
        tmp_path / "err"
    ).read_text()
    assert (tmp_path / "seen").read_text() == "inside\n"
    assert second_pool.run("condor_history", job, "-af", "Progress", "ChirpLast").stdout == "7 8\n"


@pytest.mark.parametrize(
    ("image", "lines", "folder"),
    [
        ("image.sif", ["should_transfer_files = YES", "container_target_dir = /srv"], "/srv"),
        ("root/", ["should_transfer_files = YES"], "$_CONDOR_SCRATCH_DIR"),
        ("image.sif", ["should_transfer_files = NO"], "$_CONDOR_JOB_IWD"),
    ],
)
def test_a_job_runs_inside_its_image(second_pool, submit, images, tmp_path, image, lines, folder):
    script = f"""
        cat /etc/image; echo "$1|$WORD|${{CUDA_VISIBLE_DEVICES%-*}}"
        [ "$PWD" = "{folder}" ] && [ -r "$_CONDOR_JOB_AD" ] && echo made > result
        exit 255
    """
    words = ["arguments = \"'a `b`'\"", 'environment = "WORD=\'$HOME ""x"", y\'"']
    job = submit(script, f"container_image = {images}/{image}", "request_GPUs = 1", *words, *lines)
    assert "(return value 255)" in log_with(tmp_path, "Job terminated")
    assert (tmp_path / "out").read_text() == 'inside\na `b`|$HOME "x", y|GPU\n'
    assert (tmp_path / "result").read_text() == "made\n"
    (tmp_path / "result").unlink()
    replayed = second_pool.run("kuntur", "replay", job, cwd=tmp_path, check=False)
    assert (replayed.returncode, replayed.stdout) == (255, (tmp_path / "out").read_text())
    assert list(tmp_path.rglob("result")) == [tmp_path / f"replay-{job}.0" / "result"]


def test_a_program_of_the_image_is_reported_killed_by_its_signal(submit, images, tmp_path):
    lines = ["executable = /bin/sh", "arguments = \"-c 'kill -USR1 $$'\""]
    submit("", f"container_image = {images}/root", "transfer_container = false", *lines)
    assert "(signal 10)" in log_with(tmp_path, "Job terminated")


def test_a_job_can_do_without_the_network(submit, images, tmp_path):
    lines = [f"container_image = {images}/root", "docker_network_type = none"]
    submit("cat /proc/net/dev", *lines)
    log_with(tmp_path, "Job terminated")
    interfaces = (tmp_path / "out").read_text().splitlines()[2:]
    assert "lo:" in interfaces[0]
    assert all(line.split()[1] == "0" for line in interfaces)


def test_the_kill_signal_reaches_the_job(second_pool, submit, images, tmp_path):
    script = "trap 'echo told > told; exit' USR2; echo > ready; while :; do sleep 0.1; done"
    cluster = submit(script, f"container_image = {images}/image.sif", "kill_sig = SIGUSR2")
    wait_until((tmp_path / "ready").exists, "the job")
    second_pool.run("condor_rm", cluster)
    assert wait_until((tmp_path / "told").exists, "the job's trap")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["container_image = job"], "image format not recognized"),
        (["container_image = {}/root", "executable = /bin/absent", "error = err"], "/bin/absent"),
    ],
)
def test_what_cannot_start_is_held_with_the_reason(submit, images, tmp_path, lines, reason):
    submit("", *(line.format(images) for line in lines))
    log = log_with(tmp_path, "Job was held")
    assert "Failed to start the job in the image" in log
    assert reason in log


def test_a_shell_runs_in_the_jobs_image(need_programs, second_pool, submit, images):
    need_programs("ssh")
    script = "echo shared >/tmp/note; exec sleep 600"
    job = submit(script, f"container_image = {images}/root/", "environment = WORD=w")
    look = "until [ -s /tmp/note ]; do sleep 0.1; done; cat /etc/image /tmp/note; "
    look += "[ -t 0 ] && echo $WORD"
    entered = second_pool.run("condor_ssh_to_job", "-auto-retry", "-tt", job, look)
    assert entered.stdout.split() == ["inside", "shared", "w"]
    second_pool.run("condor_rm", job)
