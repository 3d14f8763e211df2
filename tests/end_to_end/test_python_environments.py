"""Jobs that run in a python_environment, on a real pool."""

import os
import re
import signal
import sys
import textwrap

import pytest
from support.waiting import wait_until
from support.wheels import make_wheel, offline_variables

SHOW = "import alpha, sys; print(alpha.VERSION, sys.prefix)\n"


class Study:
    """A folder with a requirements file, and a user with no index but a folder of wheels."""

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder
        self.variables = offline_variables(folder) | {"XDG_STATE_HOME": str(folder / "state")}
        # Each test has its own content, and so its own environment on the machines.
        make_wheel(folder / "wheels", "alpha", "1.0", f"# {folder}")
        make_wheel(folder / "wheels", "alpha", "2.0", f"# {folder}")
        self.write("requirements.txt", "alpha==1.0\n")
        self.write("show.py", SHOW)

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        (self.folder / name).chmod(0o755)

    def run(self, *command, **options):
        return self.pool.run(*command, cwd=self.folder, env=self.variables, **options)

    def submit(self, text, *options):
        usual = (
            "python_environment = requirements.txt\nlog = log\nerror = err.$(Cluster).$(Process)"
        )
        self.write("job.sub", f"{usual}\noutput = out.$(Cluster).$(Process)\n{text}\n")
        printed = self.run("condor_submit", "-terse", *options, "job.sub").stdout
        return [int(line.partition(".")[0]) for line in printed.splitlines()]

    def output(self, cluster, proc=0):
        self.run("condor_wait", "-wait", "200", "log", f"{cluster}.{proc}")
        assert (self.folder / f"err.{cluster}.{proc}").read_text() == ""
        return (self.folder / f"out.{cluster}.{proc}").read_text().split()


@pytest.fixture
def study(pool, tmp_path):
    return Study(pool, tmp_path)


def test_every_way_to_start_python_gets_the_environment(study):
    scripts = {
        "env.py": f"#!/usr/bin/env python3\n{SHOW}",
        "fixed": f"#!/usr/bin/python3 -u\n{SHOW}",
        "shell.sh": "#!/bin/sh\npython show.py && alpha\n",
    }
    for name, text in scripts.items():
        study.write(name, text)
    (study.folder / "show.py").chmod(0o644)
    programs = ["python", "/usr/bin/python3", "alpha", "show.py", *scripts]
    queues = "".join(f"executable = {name}\nqueue\n" for name in programs)
    files = "arguments = show.py\ntransfer_input_files = show.py\nshould_transfer_files = YES"
    clusters = study.submit(f"{files}\n{queues}")
    assert [study.output(cluster)[0] for cluster in clusters] == ["1.0"] * len(programs)


def test_a_sweep_over_environments_unpacks_each_once_for_a_machine(study):
    study.write("new.txt", "alpha\n")
    queue = "queue 16 python_environment in requirements.txt, new.txt"
    [cluster] = study.submit(f"executable = show.py\nrequest_memory = 10\n{queue}")
    study.run("condor_wait", "-wait", "200", "log")
    outputs = [(study.folder / f"out.{cluster}.{n}").read_text().split() for n in range(32)]
    assert [version for version, _ in outputs] == ["1.0"] * 16 + ["2.0"] * 16
    places = {(version, root.partition("/environments/")[0]) for version, root in outputs}
    assert len({root for _, root in outputs}) == len(places)


def test_it_outlasts_a_restart_and_no_job_can_spoil_it(reconfigurable_pool, tmp_path):
    study = Study(pool := reconfigurable_pool, tmp_path)
    machine = pool.run("condor_status", "-af", "Machine").stdout.split()[0]
    there = f'requirements = Machine == "{machine}"\nqueue'
    _, root = study.output(*study.submit(f"executable = show.py\n{there}"))
    wait = "while not os.path.exists('go'): time.sleep(0.05)"
    study.write("wait.py", f"import os, time\nopen('began', 'w')\n{wait}\n{SHOW}")
    [adopted] = study.submit(f"executable = wait.py\n{there}")
    wait_until((tmp_path / "began").exists, "the job's start")
    startds = [each for each in pool.processes() if each["name"].startswith("startd")]
    for each in startds:
        os.kill(each["pid"], signal.SIGQUIT)
    old = {each["pid"] for each in startds}
    wait_until(lambda: old.isdisjoint(each["pid"] for each in pool.processes()), "the restart")
    spoil = "import alpha, os\nos.chmod(f := alpha.__file__, 0o644)\nopen(f, 'w').close()\n"
    study.write("spoil.py", f"{SHOW}{spoil}os.unlink(alpha.__spec__.cached)")
    assert study.output(*study.submit(f"executable = spoil.py\n{there}")) == ["1.0", root]
    version, again = study.output(*study.submit(f"executable = show.py\n{there}"))
    assert version == "1.0" and again != root
    assert os.path.exists(root)  # a job still runs in it
    (tmp_path / "go").touch()
    study.run("condor_wait", "-wait", "200", "log", adopted)
    wait_until(lambda: not os.path.exists(root), "the spoiled one's removal")


def test_a_rerun_keeps_the_versions_unless_it_rereads(study):
    study.write("fail.py", f"{SHOW}sys.exit(alpha.VERSION == '1.0')")
    [cluster] = study.submit("executable = fail.py\nqueue")
    assert study.output(cluster)[0] == "1.0"
    (first := study.folder / f"out.{cluster}.0").unlink()
    again = re.search(r"cluster (\d+)", study.run("kuntur", "rerun", cluster).stdout)[1]
    study.run("condor_wait", "-wait", "200", "log")
    assert first.read_text().startswith("1.0")
    study.write("requirements.txt", "alpha==2.0\n")
    assert "requirements.txt" in study.run("kuntur", "rerun", again, check=False).stderr
    study.run("kuntur", "rerun", again, "--reread")
    study.run("condor_wait", "-wait", "200", "log")
    assert study.output(cluster)[0] == "2.0"


def test_a_spooled_job_and_a_dags_nodes_get_it(study):
    [cluster] = study.submit("executable = show.py\nqueue", "-spool")
    assert study.output(cluster)[0] == "1.0"
    study.run("condor_rm", cluster)
    study.write("n.txt", "alpha\n")
    study.write("n.sub", "executable = alpha\npython_environment = n.txt\noutput = $(JOB)\nqueue")
    study.write("d.dag", "JOB a n.sub\nJOB b n.sub\nPARENT a CHILD b\n")
    study.run("condor_submit_dag", "d.dag")
    study.run("condor_wait", "-wait", "200", "d.dag.dagman.log")
    assert [(study.folder / node).read_text() for node in "ab"] == ["2.0\n"] * 2


def test_an_executors_calls_run_in_it(study):
    code = """
        import kuntur
        def version(_):
            import alpha, importlib.util
            return alpha.VERSION, importlib.util.find_spec("pytest")
        with kuntur.Executor(python_environment="requirements.txt") as executor:
            print(*executor.map(version, range(2)))
    """
    study.write("calls.py", code)
    assert study.run(sys.executable, "calls.py").stdout == "('1.0', None) ('1.0', None)\n"


def test_why_says_when_no_machine_has_the_python(study):
    [cluster] = study.submit('executable = python\n+PythonEnvironmentPython = "3.1"\nqueue')
    assert "the Python of its python_environment" in study.run("kuntur", "why", cluster).stdout
    study.run("condor_rm", cluster)


def test_a_conda_file_brings_its_python_its_programs_and_its_pip_list(study):
    text = """
        channels: [conda-forge]
        dependencies:
          - python=3.12
          - pip:
              - -r requirements.txt
        variables: {COLOUR: deep blue}
    """
    study.write("environment.yml", text)
    study.write("show.py", f"{SHOW}import ssl; print(ssl.get_default_verify_paths().cafile)")
    study.write("run.sh", "#!/bin/sh\nalpha; python -V; echo $COLOUR; python show.py")
    [cluster] = study.submit("python_environment = environment.yml\nexecutable = run.sh\nqueue")
    command, _, python, *colour, version, root, certificates = study.output(cluster)
    assert (command, version, colour) == ("1.0", "1.0", ["deep", "blue"])
    assert python.startswith("3.12.") and certificates.startswith(f"{root}/")
