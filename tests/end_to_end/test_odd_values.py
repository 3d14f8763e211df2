"""Every attribute that Kuntur reads gets odd values of every type, through a job's whole life.

No daemon may restart or meet an unexpected error, and no command may end in a traceback. Each job
has several odd attributes. The seed chooses which, and whether they come with the submit or with an
edit. Set ODD_VALUES_SEED to try another.
"""

import ast
import os
import random
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from redis import Redis
from support.waiting import wait_until
from support.web import Server

import kuntur
from kuntur.cli.catalog import kuntur as umbrella
from kuntur.cli.catalog import load_command
from kuntur.deploy.home import Home
from kuntur.scheduler.schedd.requests.job_checks import check_edit
from kuntur.shared.brokers.addresses import submit_account
from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.client import Schedd
from kuntur.shared.errors import KunturError
from kuntur.shared.job.status import HoldCode
from kuntur.shared.job.validation import type_error
from kuntur.shared.protocol.client.jobs import EVERY_JOB, Selection
from kuntur.shared.submit import Description, SubmitOptions, build

SEED = int(os.environ.get("ODD_VALUES_SEED", 1))
ATTRIBUTES_PER_JOB = 24
ODD_VALUES = [
    'real("INF")',
    'real("NaN")',
    "1e30",
    "-1e308",
    "9223372036854775807",
    "-1",
    "0.5",
    '""',
    '"' + "9" * 5000 + '"',
    '"\\377\\n\\t\\033 \'%s {0} \u00b2,=;: $$(Name) $$("',
    '{1e30, "", {real("NaN"), -1, 9223372036854775807, true}, {1, 2, 3, 9223372036854775807}}',
    "[Unspecified = 1e30; UserRequest = {}; Self = parent]",
    "absTime(1e14)",
    "error",
    "true",
]
KINDS_OF_JOB = [
    "should_transfer_files = NO",
    "should_transfer_files = YES\ntransfer_executable = false\ntransfer_input_files = in",
    "should_transfer_files = YES\ntransfer_executable = false\nlog_xml = true\nlog = xml.log",
    "universe = local\nnotification = always",
    "request_memory = auto\nmax_retries = 1\ncanary = 1",
    "universe = parallel\nmachine_count = 2",
]
SETTINGS = [
    "MAIL = /bin/true",
    "MAX_MAILS_PER_HOUR = 100000",
    "PERIODIC_EXPR_INTERVAL = 1",
    "STARTD_JOB_ATTRS = JobBatchName, Args",
    "RANK = TARGET.NumHolds",
]
QUEUE_VIEWS = [
    *("", "-nobatch", "-dag -nobatch", "-run", "-idle", "-hold", "-hold-codes", "-totals"),
    *("-nobatch -cputime", "-nobatch -cumulative-time", "-better-analyze -limit 40"),
    *("-long -limit 20", "-json -limit 20", "-xml -limit 20", "-userlog log"),
]
LIST_PAGES = ["/", "/machines", "/queue", "/history", "/parts/shares"]
JOB_PAGES = [
    *("/jobs/{}", "/jobs/{}/attributes", "/jobs/{}/graph", "/jobs/{}/files"),
    *("/parts/why?job={}", "/parts/timeline/{}", "/parts/output/{}"),
]
# What a schedd that checked nothing may have stored.
STORED = {
    "CumulativeRemoteUserCpu": 'real("INF")',
    "CoreSize": "1e30",
    "StackSize": "1e30",
    "DAG_NodesTotal": "1e30",
    "KillSig": '"' + "9" * 5000 + '"',
    "ConcurrencyLimits": '"' + "a" * 100_000 + '"',
}


def attributes_in_source():
    """Whatever is spelled like an attribute in the daemons, or is read as one by a command."""
    root, names = Path(kuntur.__file__).parent, set()
    daemons = ["scheduler", "worker", "shared/job", "shared/transfer", "shared/matching"]
    daemons.append("shared/submit")  # it spells out names that the daemons put together
    for folder in [*daemons, "cli"]:
        for file in (root / folder).rglob("*.py"):
            if file.parent.name != "probes":  # they describe machines
                names.update(_names_in(ast.parse(file.read_text()), folder in daemons))
    spellings = {name.lower(): name for name in sorted(names, reverse=True)}
    return sorted(name for name in spellings.values() if re.fullmatch(r"[A-Za-z]\w+", name))


def _names_in(module, is_daemon):
    readers = {"string", "short_string", "integer", "real", "boolean", "evaluate", "text", "find"}
    for node in ast.walk(module):
        match node:
            case ast.Call(ast.Attribute(attr=method), [ast.Constant(str(name)), *_]) if (
                method in readers
            ):
                yield name
            case ast.Call(ast.Attribute(attr="set"), [], keywords) if is_daemon:
                yield from (keyword.arg for keyword in keywords if keyword.arg)
            case ast.Call(ast.Attribute(attr=method), [ast.JoinedStr(parts), *_]) if (
                method in readers
            ):
                for word in ("Cpus", "Memory", "Disk", "GPUs", "RequestMemory"):
                    yield "".join(p.value if isinstance(p, ast.Constant) else word for p in parts)
            case ast.Constant(str(name)) if is_daemon and re.fullmatch(r"[A-Z]\w*[a-z]\w*", name):
                yield name


def past_the_checks(name, value):
    """A constant that the schedd would refuse can still come out of a formula."""
    return f"ifThenElse(ProcId >= 0, {value}, 0)" if type_error(name, value) else value


def is_editable(name):
    try:
        check_edit({name: "ifThenElse(ProcId >= 0, undefined, 0)"})
    except KunturError:
        return False
    return name != "AccountingGroup"


class Trial:
    """Submits odd jobs and runs commands, all in this process, which is much quicker."""

    def __init__(self, schedd, seed):
        self.schedd = schedd
        self.chance = random.Random(seed)
        self.odd = {}  # by cluster: a value, and the attributes that have it

    def submit(self, *lines, program="/bin/true"):
        usual = [f"executable = {program}", "log = log", "output = out.$(Cluster)", "hold = true"]
        text = "\n".join([*usual, *lines, "queue"])
        options = SubmitOptions(warn=lambda _: None)
        made = build(Description(text, "odd"), self.schedd.config, self.schedd.new_cluster, options)
        self.schedd.submit(made)
        return made[0].id

    def add(self, value, names, *lines, by_edit, program="/bin/true"):
        texts = {name: past_the_checks(name, value) for name in names}
        if by_edit:
            cluster = self.submit(*lines, program=program)
            assert self.schedd.edit(Selection(clusters=[cluster]), texts).done == 1
        else:
            forced = (f"+{name} = {text}" for name, text in texts.items())
            cluster = self.submit(*lines, *forced, program=program)
        self.odd[cluster] = value, names
        return cluster

    def add_short_jobs(self, names):
        for value in ODD_VALUES:
            self.chance.shuffle(names)
            for first in range(0, len(names), ATTRIBUTES_PER_JOB):
                some, kind = names[first:][:ATTRIBUTES_PER_JOB], self.chance.choice(KINDS_OF_JOB)
                try:
                    self.add(value, some, kind, by_edit=self.chance.random() < 0.5)
                except KunturError:  # condor_submit reads some attributes itself
                    self.add(value, some, kind, by_edit=True)

    def add_long_jobs(self):
        """For each value, one job with all the attributes with which a short job could run."""
        harmless = {value: set() for value in ODD_VALUES}
        for job in self.past(*self.odd):
            if job.string("LastRemoteHost").startswith("slot") and job.text("ExitCode") == "0":
                value, names = self.odd[job.integer("ClusterId")]
                harmless[value].update(names)
        Path("long").write_text("#!/bin/sh\nexec sleep 600\n")
        Path("long").chmod(0o755)
        return [
            self.add(value, sorted(names), KINDS_OF_JOB[0], by_edit=True, program="long")
            for value, names in harmless.items()
            if names
        ]

    def steer(self, clusters):
        """Act on them in every way while they run, and say how many did run."""
        wave, most = Selection(clusters=clusters), 0
        for action in ("suspend", "vacate", "hold", "remove"):
            self.release_and_wait(wave)
            most = max(most, self.count("JobStatus == 2"))
            self.run("condor_q -run")
            self.schedd.act(action, wave)
            self.schedd.act("continue", wave)
        return most

    def release_and_wait(self, jobs=EVERY_JOB):
        """Some jobs can never run, so the wait is for an ordinary job at the end of the line."""
        last = self.submit("priority = -10")
        self.schedd.act("release", jobs)
        self.schedd.act("release", Selection(clusters=[last]))
        wait_until(lambda: self.past(last), "an ordinary job to end", timeout=300)

    def past(self, *clusters):
        return list(self.schedd.history(Selection(clusters=list(clusters))))

    def count(self, constraint):
        return len(list(self.schedd.query(Selection(constraint=constraint), ["ProcId"])))

    def run(self, line):
        name, *arguments = line.split()
        result = CliRunner().invoke(load_command(name) or umbrella, arguments)
        if not isinstance(result.exception, KunturError | SystemExit | None):
            raise AssertionError(line) from result.exception
        assert "Kuntur's fault" not in f"{result.exception}", line

    def look(self):
        for view in QUEUE_VIEWS:
            self.run(f"condor_q {view}")
        for cluster in self.chance.sample(sorted(self.odd), 25):
            self.run(f"kuntur why {cluster}")
        self.run(f"condor_history -limit {len(self.odd)}")
        self.run("condor_history -userlog xml.log")
        self.run("condor_status -claimed")
        self.run("kuntur usage")
        assert kuntur.query() is not None

    def browse(self, pool):
        jobs = [f"{cluster}.0" for cluster in self.chance.sample(sorted(self.odd), 15)]
        with Server(pool) as server:
            client = server.client()
            for page in [*LIST_PAGES, *(page.format(job) for job in jobs for page in JOB_PAGES)]:
                assert client.get(page).status_code < 500, page


@pytest.fixture
def odd_pool(reconfigurable_pool, tmp_path, monkeypatch):
    pool = reconfigurable_pool
    pool.use(SETTINGS)
    monkeypatch.setenv("KUNTUR_HOME", str(pool.home))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_text("input")
    sizes = {log: log.stat().st_size for log in (pool.home / "log").glob("*.log")}
    yield pool
    # Mail that still waited would go out by the host's own mail program.
    outbox = QueueKeys(pool.run("condor_status", "-schedd", "-af", "Name").stdout.strip()).mail
    wait_until(lambda: pool.run("kuntur", "redis-cli", "exists", outbox).stdout.strip() == "0")
    lines = [line for log, size in sizes.items() for line in log.read_bytes()[size:].splitlines()]
    assert not [line for line in lines if re.search(rb'"(crashed|internal_error)"', line)]


@pytest.mark.timeout(600)  # hundreds of jobs and commands, so a crowded host stretches it
def test_odd_values_harm_no_daemon_and_no_command(odd_pool):
    names = list(filter(is_editable, attributes_in_source()))
    assert {"CoreSize", "KillSig", "DAG_NodesTotal", "CumulativeRemoteUserCpu"} <= set(names)
    with Schedd() as schedd:
        trial = Trial(schedd, SEED)
        trial.add_short_jobs(names)
        trial.release_and_wait()
        trial.look()
        trial.browse(odd_pool)

        assert not trial.count(f"HoldReasonCode == {HoldCode.INTERNAL_ERROR}")
        schedd.act("hold", EVERY_JOB)
        long_jobs = trial.add_long_jobs()
        # Seven at a time leave a slot for the ordinary job.
        waves = (long_jobs[first:][:7] for first in range(0, len(long_jobs), 7))
        assert sum(map(trial.steer, waves)), "chance decides how many can run, but some must"

        # The daemons start again on a queue that holds such jobs.
        odd_pool.use(SETTINGS, restart=["schedd", "shadow"])
    with Schedd() as trial.schedd:
        trial.schedd.act("remove", EVERY_JOB)
        wait_until(lambda: trial.schedd.act("forcex", EVERY_JOB) == (0, 0, 0, 0), "no jobs")
        trial.look()
        trial.run("kuntur watch --patience 0 " + " ".join(map(str, trial.odd)))
        trial.release_and_wait()


def test_a_dag_with_odd_values_runs_nodes_that_have_them(odd_pool):
    def forced(value):
        names = ["DAG_NodesTotal", "DAG_Status", "DAGMan_MaxJobs", "JobBatchName", "JobBatchId"]
        names += ["DAGManOuterDags", "DAGManNodeRetry", "DAG_NodesDone", "KillSig"]
        return [f"+{name} = {past_the_checks(name, value)}" for name in names]

    values = random.Random(SEED).sample([each for each in ODD_VALUES if "$" not in each], 3)
    for number, value in enumerate(values):
        Path(f"{number}.sub").write_text(
            "\n".join(["executable=/bin/true", *forced(value), "queue"])
        )
        Path(f"{number}.dag").write_text(f"JOB a {number}.sub\n")
        appended = (word for line in forced(value) for word in ("-append", line))
        odd_pool.run("condor_submit_dag", *appended, f"{number}.dag", cwd=Path.cwd())
        odd_pool.run("condor_q", "-dag")
    for number in range(len(values)):
        odd_pool.run("condor_wait", "-wait", 100, Path(f"{number}.dag.dagman.log").absolute())
        assert "EXITING WITH STATUS 0" in Path(f"{number}.dag.dagman.out").read_text()


def test_daemons_start_on_a_queue_that_holds_what_is_now_refused(odd_pool):
    keys = QueueKeys(odd_pool.run("condor_status", "-schedd", "-af", "Name").stdout.strip())
    with Schedd() as schedd:
        trial = Trial(schedd, SEED)
        clusters = [trial.submit(kind) for kind in KINDS_OF_JOB]
    account = Home(odd_pool.home).credentials(submit_account(keys.name))
    with Redis.from_url(Credentials.read(account).queue, protocol=2) as redis:
        for cluster in clusters:
            redis.hset(keys.job(cluster, 0), mapping=STORED)
    odd_pool.use(SETTINGS, restart=["schedd", "shadow"])
    with Schedd() as trial.schedd:
        assert trial.count("CoreSize > 1e29") == len(clusters)
        trial.run("condor_q")
        trial.release_and_wait()
        wait_until(lambda: len(trial.past(*clusters)) == len(clusters), "the jobs to end")
        assert {job.text("ExitCode") for job in trial.past(*clusters)} == {"0"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('CumulativeRemoteUserCpu = real("INF")', "must be a finite number"),
        ("CoreSize = 1e30", "must be a finite number"),
        ('RequestMemory = "2GB"', "must be a finite number"),
        (f'KillSig = "{"9" * 5000}"', "must be a signal's name or number"),
        (f'ConcurrencyLimits = "{"a" * 5000}"', "must be a string of at most 1024 characters"),
    ],
    ids=lambda text: text.split()[0],
)
def test_a_constant_that_cannot_be_right_is_refused(pool, submit, tmp_path, line, message):
    name, _, value = line.partition(" = ")
    text = f"executable = /bin/true\nhold = true\n+{line}\nqueue"
    submitted = pool.run("condor_submit", "-", cwd=tmp_path, input=text, check=False)
    cluster = submit("executable = /bin/true\nhold = true\nqueue")
    edited = pool.run("condor_qedit", cluster, name, value, check=False)
    for result in (submitted, edited):
        assert result.returncode == 1
        assert f"{name} {message}" in result.stderr
        assert len(result.stderr) < 300
