"""Wrapped programs in a shared pool, where each job has its own /tmp. The pool lies in /tmp too."""

import shutil
from pathlib import Path

import pytest
from support.apptainer import build_images, installed_apptainer
from support.shared_pool import SharedPool
from support.users import Users
from support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class LoopbackPool(SharedPool):
    """In a network namespace with loopback alone, since Open MPI listens on every address."""

    def __init__(self, users, apptainer):
        self._own = [f"SINGULARITY = {apptainer}", "PARALLEL_ADDRESS = 127.0.0.1"]
        super().__init__(users)

    def configure(self, lines):
        super().configure([*self._own, *lines])

    def start(self):
        alone = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
        return self.run(*alone, "kuntur", "up", *self._options, "--config", self.config_file)

    def complete(self, description, offer):
        """Run a job as ann, once the machine has this `offer`. Returns its lines of output."""
        offered = ("condor_status", "-constraint", offer, "-af", "Name")
        wait_until(lambda: self.run(*offered).stdout, offer)
        text = description.replace("queue", "output = out\nerror = err\nqueue")
        job = self.fate(
            self.run("condor_submit", "-terse", "-", user="ann", input=text).stdout.split(".")[0]
        )
        home = self.users.home("ann")
        assert job.get("ExitCode") == 0, job.get("HoldReason") or (home / "err").read_text()
        return (home / "out").read_text().splitlines()


@pytest.fixture(scope="module")
def shared(needs_root, need_programs):
    need_programs("ip", "unshare", "ldd")
    apptainer = installed_apptainer()
    with Users("ann") as users:
        build_images(apptainer, images := users.folder / "images")
        images.chmod(0o755)  # Apptainer has closed it
        with LoopbackPool(users, apptainer) as pool:
            yield pool


@pytest.mark.parametrize(
    ("name", "compiler", "offer", "lines"),
    [("mpi/pi", ["mpicc"], "HasMPI", 4), ("pvm/squares", ["cc", "-lpvm3"], "HasPVM", 3)],
)
def test_nodes_on_one_host_work_together(need_programs, shared, name, compiler, offer, lines):
    need_programs(compiler[0], "mpirun", "pvm")
    source = EXAMPLES / f"{name}.c"
    shutil.copy(source, shared.users.home("ann"))
    shared.run(compiler[0], "-o", source.stem, source.name, *compiler[1:], user="ann")
    assert len(shared.complete(source.with_suffix(".sub").read_text(), offer)) == lines


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_container_runs_and_has_a_tmpdir(shared, transfer):
    description = f"""
        container_image = {shared.users.folder}/images/root/
        executable = /bin/sh
        transfer_executable = false
        arguments = "-c 'cat /etc/image >$TMPDIR/copy && cat $TMPDIR/copy'"
        should_transfer_files = {transfer}
        queue
    """
    assert shared.complete(description, "HasSingularity") == ["inside"]


def test_a_container_has_condor_chirp(shared):
    description = f"""
        container_image = {shared.users.folder}/images/root/
        executable = /bin/sh
        transfer_executable = false
        arguments = "-c 'condor_chirp get_job_attr Owner'"
        want_io_proxy = true
        queue
    """
    assert shared.complete(description, "HasSingularity") == ['"ann"']


def test_java_makes_its_temporary_files_in_the_jobs_own_tmp(need_programs, shared):
    need_programs("java", "javac")
    (shared.users.home("ann") / "Main.java").write_text(
        "public class Main { public static void main(String[] words) throws Exception {"
        '  System.out.println(java.io.File.createTempFile("kuntur", ".left")); } }'
    )
    shared.run("javac", "Main.java", user="ann")
    description = "universe = java\nexecutable = Main.class\narguments = Main\nqueue"
    [made] = shared.complete(description, "HasJava")
    assert made.startswith("/tmp/kuntur") and not Path(made).exists()
