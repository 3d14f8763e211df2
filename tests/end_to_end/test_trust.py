"""What the users of a shared pool are refused. They are real accounts, and the daemons are root."""

import json
import os
import subprocess
from functools import partial

import pika
import psutil
import pytest
from support.agents import is_alive
from support.laptop import Laptop
from support.needs import need
from support.s3 import BUCKET, KEY
from support.shared_pool import SharedPool
from support.sshd import Sshd
from support.users import Users
from support.waiting import wait_until
from support.web import Server, jobs_in, make_certificate
from support.wheels import make_wheel

from kuntur.deploy.home import Home
from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.ipc.packing import pack
from kuntur.shared.protocol.codec import batch_to_plain
from kuntur.shared.protocol.reports import Ended, Exit

HELD, COMPLETED = 5, 4
SECRET = "hunter2"


@pytest.fixture(scope="module")
def shared(needs_root):
    with Users("ann", "bob", "kuntur-slot1") as users, SharedPool(users) as pool:
        yield pool


@pytest.fixture(scope="module")
def anns_job(shared):
    """It runs, with a secret in its environment. Gives its id and its sandbox."""
    lines = [f"environment = TOKEN={SECRET}$$(Arch)", "log = waits.log"]
    cluster = shared.script("ann", "waits", "echo $_CONDOR_SCRATCH_DIR; exec sleep 600", *lines)
    return cluster, shared.output("ann", "waits").strip()


def test_jobs_of_every_universe_run_as_their_owner_and_leave_no_sandbox(shared):
    kinds = {name: f"universe = {name}" for name in ("vanilla", "local", "scheduler")}
    kinds["moved"] = "should_transfer_files = YES"
    script = "id -un; id -Gn; dirname $_CONDOR_JOB_AD"
    for name, line in kinds.items():
        shared.script("bob", name, script, line)
    for name in kinds:
        wait_until(lambda name=name: len(shared.output("bob", name).split()) >= 3, name)
        user, groups, sandbox = shared.output("bob", name).splitlines()
        assert (user, groups) == ("bob", "bob")
        assert (shared.users.home("bob") / f"{name}.out").stat().st_uid == shared.users.uids["bob"]
        wait_until(lambda sandbox=sandbox: not os.path.exists(sandbox), "the sandbox to go")


def test_a_saved_result_and_the_check_of_its_url_are_its_owners_alone(shared, s3):
    s3.put("trust/data", b"measured")
    lines = ["reuse_results = true", f"transfer_input_files = s3://{BUCKET}/trust/data"]
    lines += [f"aws_endpoint_url = {s3.endpoint}"]
    lines += ["aws_access_key_id_file = id", "aws_secret_access_key_file = secret"]
    for user, is_reused in [("ann", False), ("ann", True), ("bob", False)]:
        (shared.users.home(user) / "id").write_text(KEY.key_id)
        (shared.users.home(user) / "secret").write_text(KEY.secret)
        job = shared.fate(shared.script(user, "saved", "cat data; id -un", *lines))
        assert job.get("ResultReused", False) is is_reused, job.get("ResultNotReusedReason")
        assert shared.output(user, "saved") == f"measured{user}\n"
        assert (shared.users.home(user) / "saved.out").stat().st_uid == shared.users.uids[user]
    children = psutil.Process(shared.pid("shadow")).children()
    helpers = {child.uids().real for child in children if "url_helper" in child.cmdline()[-1]}
    assert shared.users.uids["bob"] in helpers and 0 not in helpers
    assert "1 saved result," in shared.run("kuntur", "saved-results", user="bob").stdout


def test_an_environment_is_read_only_and_open_only_to_its_owners_running_jobs(shared):
    wheel = make_wheel(shared.users.home("ann"), "alpha", "1.0")
    wheel.with_name("needs.txt").write_text(f"--no-index\n{wheel}\n")
    script = "echo $(alpha) $VIRTUAL_ENV $(touch $VIRTUAL_ENV/x || echo refused); exec sleep 600"
    cluster = shared.script("ann", "inside", script, "python_environment = needs.txt")
    version, root, writing = shared.output("ann", "inside").split()
    assert (version, writing) == ("1.0", "refused")

    def can_read(user):
        return shared.run("cat", f"{root}/pyvenv.cfg", user=user, check=False).returncode == 0

    assert can_read("ann") and not can_read("bob") and not can_read("kuntur-slot1")
    shared.run("condor_rm", cluster)
    wait_until(lambda: not can_read("ann"), "the job's account to be shut out")


SPOOLING = """
from blake3 import blake3
from kuntur.shared.client import Schedd
from kuntur.shared.client.api.submission import *
from kuntur.shared.protocol.client.spool import *
import os
os.environ["XDG_STATE_HOME"] = os.getcwd()
schedd = Schedd()
schedd.is_remote = True
secret = b"hunter2" * 2**21  # more than MAX_PENDING_MB_PER_USER
"""


def test_spooled_files_are_their_owners_alone(shared):
    submit = """
Path("spooled.in").write_bytes(secret)
text = "shell = head -c 7\\ninput = spooled.in\\noutput = fetched.out\\nlog = fetched.log\\nqueue"
schedd.submit(clusters := build_clusters(schedd, Description.from_text(text)))
print(clusters[0].id)
"""
    submitted = shared.python("ann", SPOOLING + submit)
    assert submitted.stdout, submitted.stderr
    cluster = int(submitted.stdout)
    wait_until(lambda: shared.run("condor_q", cluster, "-af", "JobStatus").stdout == "4\n")
    manifest = shared.run("condor_q", cluster, "-af", "SpoolManifest").stdout.strip()
    attempts = f"""
job = JobId({cluster}, 0)
for attempt in (
    lambda: list(schedd.stream(ListSpooledOutputs([job]))),
    lambda: list(schedd.stream(ReadSpooledOutputs([(SpooledOutput(job, "stdout", "0"), 0)]))),
    lambda: schedd.read_file(job, "stdout", 0, 9),
    lambda: schedd.call(UploadContent([])),
    lambda: submit(dict(shell="true") | {{"MY.SpoolManifest": '"{manifest}"'}}),
    lambda: len(schedd.call(BeginUpload({{blake3(secret).hexdigest(): len(secret)}}))),
):
    try:
        print(attempt())
    except KunturError as error:
        print(*str(error).split()[:2])
"""
    answers = shared.python("bob", SPOOLING + attempts).stdout.splitlines()
    assert answers == [*["Permission denied:"] * 3, "No upload", "SPOOL does", "1"]
    for user in ("bob", "root"):
        refused = shared.run("condor_transfer_data", cluster, user=user, check=False)
        assert refused.returncode and "Permission denied" in refused.stderr
    state = f"XDG_STATE_HOME={shared.users.home('ann')}"
    shared.run("env", state, "condor_transfer_data", cluster, user="ann")
    assert shared.output("ann", "fetched") == SECRET


@pytest.mark.parametrize("user", ["root", "kuntur-slot1"])
def test_root_and_slot_users_cannot_submit(shared, user):
    text = "executable = /bin/true\nqueue"
    refused = shared.run("condor_submit", "-", user=user, input=text, check=False)
    assert refused.returncode and "cannot submit jobs here" in refused.stderr


def test_a_barred_user_changes_nothing_and_root_can_clear_their_jobs_away(shared):
    cluster = shared.script("bob", "barred", "true", "hold = true")
    shared.use(["DENY_WRITE = bob@*", "ALLOW_WRITE = ann@* bob@*"])
    try:
        release = partial(shared.run, "condor_release", cluster, user="bob", check=False)
        wait_until(
            lambda: "barred" in shared.run("condor_hold", cluster, user="bob", check=False).stderr
        )
        assert "bob is barred by DENY_WRITE" in release().stderr
        assert shared.fate(shared.script("ann", "welcome", "true"))["ExitCode"] == 0
        shared.run("condor_rm", cluster)
    finally:
        shared.use([])


def test_a_job_can_read_nothing_of_the_daemons_or_of_another_job(shared, anns_job):
    _, sandbox = anns_job
    folder, pids = shared.users.folder, [each["pid"] for each in shared.processes()]
    known = [shared.home, folder / "run", folder / "execute"]
    paths = [str(path) for top in known for path in top.rglob("*") if not path.is_dir()]
    paths = [path for path in paths if "rabbitmq/" not in path]
    paths += [f"/proc/{pid}/environ" for pid in [*pids, "$PPID"]]
    assert f"{sandbox}/.job.ad" in paths
    script = f"for p in {' '.join(paths)}; do test -r $p -o -w $p && echo $p; done; true"
    assert shared.fate(shared.script("bob", "looks", script))["JobStatus"] == COMPLETED
    sockets = [folder / "run/schedd.sock", *folder.glob("run/startds/*.sock")]
    assert sorted(shared.output("bob", "looks").split()) == sorted(map(str, sockets))


def test_a_slot_user_gets_the_owners_token_and_nobody_gets_anothers(shared):
    path = shared.users.folder / "token"
    path.write_text(SECRET)
    path.chmod(0o600)
    os.chown(path, shared.users.uids["ann"], -1)
    script = "stat -c '%U %a' $BEARER_TOKEN_FILE; cat $BEARER_TOKEN_FILE"
    lines = ["should_transfer_files = YES", 'transfer_output_files = ""']
    shared.use(["UID_DOMAIN_SCHEDDS = another"])
    try:
        shared.fate(shared.script("ann", "token", script, *lines, f"scitokens_file = {path}"))
        assert shared.output("ann", "token").split() == ["kuntur-slot1", "600", SECRET]
        unchecked = f'+ScitokensFile = "{path}"', "use_scitokens = false"
        job = shared.fate(shared.script("bob", "token", script, *lines, *unchecked))
        assert "Permission denied" in job["HoldReason"]
    finally:
        shared.use([])


@pytest.mark.parametrize("account", ["owners", "slots"])
def test_cached_inputs_are_each_owners_own(shared, account):
    def use_input(user):
        before = shared.log_of_startd().count('"cached_input_used"')
        script = "cd .. && test -d input-cache && ! ls input-cache && ! cd input-cache"
        lines = ["should_transfer_files = YES", f"transfer_input_files = {path}"]
        job = shared.fate(shared.script(user, "caches", script, *lines))
        hits = shared.log_of_startd().count('"cached_input_used"') - before
        return job.get("HoldReasonCode") or job["ExitCode"], hits

    path = shared.users.folder / f"{account}.data"
    path.write_bytes(account.encode() * 2**16)
    path.chmod(0o644)
    shared.use(["UID_DOMAIN_SCHEDDS = another"] if account == "slots" else [])
    try:
        assert [use_input(user) for user in ("ann", "bob", "ann")] == [(0, 0), (0, 0), (0, 1)]
        path.chmod(0o600)
        assert use_input("ann") == (13, 0)
    finally:
        shared.use([])


def test_a_checkpoint_is_made_and_unpacked_as_its_owner_and_closed_to_users(shared):
    script = """[ -e state ] || { echo saved >state; exit 85; }
        [ -e seen ] || { touch seen; echo $(stat -c %U state) $(cat state) >>~/runs.out; }
        exec sleep 600"""
    lines = ["checkpoint_exit_code = 85", "should_transfer_files = YES"]
    cluster = shared.script("ann", "saves", script, *lines)
    shared.output("ann", "runs")
    [file] = (shared.home / "spool" / "checkpoints" / f"{cluster}.0").iterdir()
    assert (file.stat().st_uid, file.stat().st_mode & 0o777) == (0, 0o600)
    shared.run("condor_vacate_job", cluster, user="ann")
    wait_until(lambda: shared.output("ann", "runs") == "ann saved\n" * 2, "the second run")
    assert shared.run("condor_q", cluster, "-af", "NumCkpts").stdout == "1\n"
    shared.run("condor_rm", cluster, user="ann")
    wait_until(lambda: not list(shared.users.folder.glob("execute/*/*.checkpoint")), "tidiness")


def test_the_standard_universe_is_refused(shared):
    text = "universe = standard\nexecutable = /bin/true\nqueue"
    refused = shared.run("condor_submit", user="ann", input=text, check=False)
    assert refused.returncode and "more privilege than a job may have" in refused.stderr


def test_a_job_can_neither_leave_its_cgroup_nor_raise_its_limits(shared):
    lines = [line for line in shared.log_of_startd().splitlines() if "limits_by" in line]
    bases = json.loads(lines[0]).get("folders")
    need(bases, "cgroups that it may write to")
    places = " ".join(f"{base}/*/* {base}/* {base}/../tasks" for base in bases)
    script = f"for p in {places}; do test -w $p && echo writable $p; done\n"
    script += "ls /proc/self/fd | wc -l; grep -c /job_ /proc/self/cgroup"
    shared.fate(shared.script("bob", "stays", script))
    assert shared.output("bob", "stays").split() == ["4", str(len(bases))]


@pytest.mark.parametrize("account", ["ann", "kuntur-slot1"])
def test_a_shell_is_confined_as_its_job_is(need_programs, shared, account):
    need_programs("ssh")
    shared.use([] if account == "ann" else ["UID_DOMAIN_SCHEDDS = another"])
    facts = "(id; umask; cat /proc/self/cgroup; readlink /proc/self/ns/mnt /proc/self/ns/ipc; "
    facts += "grep -E '^(Cap|Uid)' /proc/self/status; ls /proc/self/fd)"
    script = f"{facts} >/dev/shm/new; mv /dev/shm/new /dev/shm/facts; exec sleep 600"
    cluster = shared.script("ann", "entered", script, "should_transfer_files = YES")
    try:
        check = "until [ -e /dev/shm/facts ]; do sleep 0.1; done; "
        check += f"{facts} | diff - /dev/shm/facts; id -un"
        entered = shared.run("condor_ssh_to_job", "-auto-retry", cluster, check, user="ann")
        assert entered.stdout == f"{account}\n"
    finally:
        shared.run("condor_rm", cluster, user="ann")
        shared.fate(cluster)
        shared.use([])


def test_a_shell_does_not_take_a_full_job_past_its_memory(need_programs, shared):
    need_programs("ssh")
    script = "mkfifo full; exec dd if=/dev/zero bs=118M 1<>full"  # it waits with a full buffer
    lines = ["request_memory = 128", "should_transfer_files = YES"]
    cluster = shared.script("ann", "full", script, *lines)
    try:
        enter = partial(shared.run, "condor_ssh_to_job", "-auto-retry", cluster, user="ann")
        assert enter("head -c 1 full >/dev/null; sleep 3; echo alive").stdout == "alive\n"
        enter("dd if=/dev/zero bs=30M | sleep 600", check=False)
        assert "request_memory of 128 MB" in shared.fate(cluster)["HoldReason"]
    finally:
        shared.run("condor_rm", cluster, user="ann")


@pytest.mark.parametrize("user", ["bob", "root"])
def test_only_its_owner_gets_into_a_job(shared, anns_job, user):
    refused = shared.run("condor_ssh_to_job", anns_job[0], "true", user=user, check=False)
    assert refused.returncode == 1 and "Permission denied" in refused.stderr
    code = "from kuntur.shared.protocol.client.shell import *\n"
    code += f"connect().call(OpenShell(({anns_job[0]}, 0)))"
    assert "Permission denied" in shared.python(user, code).stderr


@pytest.mark.parametrize(
    "command",
    ["rm", "hold", "suspend", "vacate_job", "tail", "prio +5", "qedit {} Arguments 1"],
)
def test_a_user_cannot_act_on_anothers_job(shared, anns_job, command):
    job = f"{anns_job[0]}.0"
    words = f"condor_{command if '{}' in command else command + ' {}'}".format(job).split()
    refused = shared.run(*words, user="bob", check=False)
    assert refused.returncode and anns_job[1] not in refused.stdout
    shown = shared.run("condor_q", job, "-af", "JobStatus", "JobPrio", "Arguments =?= 1").stdout
    assert shown.split() == ["2", "0", "false"]


@pytest.mark.parametrize("account", ["bob", "root"])
def test_the_web_pages_give_each_user_their_own_rights(shared, anns_job, account):
    """Whoever runs the server, which has TLS as a department's does."""
    job, output = f"{anns_job[0]}.0", anns_job[1]
    tokens = [shared.run("kuntur", "web", "token", user=u).stdout.strip() for u in ("ann", "bob")]
    env = {"CONDOR_CONFIG": str(shared.public), "KUNTUR_HOME": "", "_CONDOR_SHARED_POOL": "true"}
    as_account = partial(shared.users.command, user=account)
    certificate = make_certificate(shared.users.home("bob"))
    with Server(shared, env=env, command=as_account, certificate=certificate) as server:
        ann, bob = map(server.client, tokens)
        assert SECRET in ann.get(f"/jobs/{job}/attributes").text
        assert output in ann.get(f"/jobs/{job}/download?stream=stdout").text
        assert "Environment" not in bob.get(f"/jobs/{job}/attributes").text
        assert "Permission denied" in bob.get(f"/parts/output/{job}?stream=stdout").text
        for page in ("files", "graph", "view?path=.job.ad", "download?stream=stdout"):
            assert bob.get(f"/jobs/{job}/{page}").status_code == 403
        summary, listed = (bob.get(path).text for path in (f"/jobs/{job}", f"/find?q={job[:-2]}"))
        assert "Only ann can see them" in summary and "/parts/output" not in summary
        assert "1 job: 1 running" in listed and "Choose job" not in listed
        assert 'value="hold"' not in summary + listed and "condor_tail" not in listed
        assert "Started" in bob.get(f"/parts/timeline/{job}").text
        assert bob.get(f"/node?cluster={job[:-2]}").url.endswith(job)
        by_form = bob.post(f"/jobs/{job}/download?stream=stdout", data={"key": bob.key})
        assert by_form.status_code == 403
        assert "left alone" in bob.act("hold", cluster=job[:-2], state="running").text
        guess = {"user": "", "constraint": f'regexp("{SECRET}", Environment)'}
        assert [job in jobs_in(u.get("/queue", params=guess)) for u in (ann, bob)] == [True, False]
        assert "1 job of other users left alone" in bob.act("hold", job).text

        unreadable = shared.script("bob", "points", "true", "hold = true")
        shared.run("condor_qedit", unreadable, "Err", '"/etc/shadow"', user="bob")
        refused = bob.get(f"/jobs/{unreadable}.0/download?stream=stderr")
        assert not refused.ok and "Permission denied" in refused.text
        shared.run("condor_rm", unreadable)

        revoke = ("kuntur", "web", "revoke", "--all", "--user", "ann")
        assert shared.run(*revoke, user="bob", check=False).returncode and ann.get("/").ok
        shared.run(*revoke)
        assert (ann.get("/").status_code, bob.get("/").status_code) == (401, 200)


def test_a_submits_command_line_is_as_private_as_the_environment(shared):
    (shared.users.home("ann") / "x.sub").write_text("executable = /bin/true\nhold = true\nqueue")
    words = ("-terse", shared.users.home("ann") / "x.sub", f"environment=TOKEN={SECRET}")
    job = shared.run("condor_submit", *words, user="ann").stdout.split()[0]
    guess = ("-constraint", f'regexp("{SECRET}", SubmitOptions)', "-af", "SubmitOptions")
    assert SECRET in shared.run("condor_q", job, *guess, user="ann").stdout
    assert not shared.run("condor_q", job, *guess, user="bob").stdout
    assert SECRET not in shared.run("condor_q", job, "-long", user="bob").stdout
    shared.run("condor_rm", job)


def test_a_queue_variable_is_as_private_as_the_environment(shared):
    text = f"executable = /bin/true\nenvironment = T=$(t)\nhold = true\nqueue t in ({SECRET}, x)"
    cluster = shared.run("condor_submit", "-terse", "-", user="ann", input=text).stdout.split(".")[
        0
    ]
    assert SECRET in shared.run("kuntur", "results", cluster, user="ann").stdout
    refusal = shared.run("kuntur", "results", cluster, user="bob", check=False)
    assert refusal.stderr.startswith("Permission denied") and not refusal.stdout
    assert SECRET not in shared.run("condor_q", cluster, "-long", user="bob").stdout
    shared.run("condor_rm", cluster)


def test_a_user_cannot_read_anothers_environment(shared, anns_job):
    cluster, _ = anns_job
    past = shared.script("ann", "past", "true", f"environment = TOKEN={SECRET}$$(Arch)")
    shared.fate(past)
    guess = ("-constraint", f'regexp("{SECRET}", strcat(MY.Environment, ""))', "-af", "ClusterId")
    for command, job in (("condor_q", cluster), ("condor_history", past)):
        for view in (["-long"], ["-af", "Environment", 'eval("Environment")']):
            assert SECRET in shared.run(command, job, *view, user="ann").stdout
            assert SECRET not in shared.run(command, job, *view, user="bob").stdout
        assert shared.run(command, job, *guess, user="ann").stdout
        assert not shared.run(command, job, *guess, user="bob").stdout
    events = "parts = connect().stream(FollowEvents(after='0'))\n"
    events += "print(next(parts), next(parts))"
    told = shared.python("bob", events).stdout
    assert "SubmitHost" in told and SECRET not in told


def test_why_and_rerun_keep_to_the_callers_own_jobs(shared):
    lines = [f"environment = TOKEN={SECRET}", "error = fails.err"]
    cluster = shared.script("ann", "fails", "echo $TOKEN >&2; exit 3", *lines)
    shared.fate(cluster)
    assert SECRET in shared.run("kuntur", "why", cluster, user="ann").stdout
    told = shared.run("kuntur", "why", cluster, "--json", user="bob").stdout
    assert "exit-3" in told and SECRET not in told and "kuntur rerun" not in told
    for user in ("bob", "root"):
        refusal = shared.run("kuntur", "rerun", cluster, user=user, check=False).stderr
        assert refusal.startswith("Permission denied")


def test_a_job_that_poses_as_a_node_or_a_dag_misleads_nobody_else(shared):
    posing = ["universe = scheduler", "+DAG_ExitCode = 0"]
    dag = shared.script("ann", "manager", "true", *posing, "hold = true")
    claim = [f"+DAGManJobId = {dag}", "hold = true"]
    shared.script("bob", "false-node", "true", *claim)
    node = shared.script("ann", "node", "true", *claim)
    groups = json.loads(shared.run("kuntur", "why", dag, "--json", user="ann").stdout)["groups"]
    assert [g["jobs"] for g in groups if g["cause"] == "on-submit"] == [[f"{node}.0"]]

    shared.run("condor_rm", dag, user="ann")
    refusal = shared.run("kuntur", "rerun", dag, user="bob", check=False).stderr
    assert refusal.startswith("Permission denied")


def test_only_its_owner_may_replay_a_job(shared):
    lines = [f"environment = TOKEN={SECRET}", "should_transfer_files = YES", "hold = true"]
    cluster = shared.script("ann", "replayed", "id -un; echo $TOKEN", *lines)
    assert shared.run("kuntur", "replay", cluster, user="ann").stdout == f"ann\n{SECRET}\n"
    for user in ("bob", "root"):
        refusal = shared.run("kuntur", "replay", cluster, user=user, check=False).stderr
        assert "only its owner" in refusal


def test_redis_shows_no_environment_and_is_closed_to_users(shared, anns_job):
    assert shared.run("kuntur", "redis-cli", "ping", user="bob", check=False).returncode
    keys = shared.run("kuntur", "redis-cli", "keys", "*").stdout.split()
    reads = "".join(f"hgetall {key}\nget {key}\nxrange {key} - +\n" for key in keys)
    shown = shared.run("kuntur", "redis-cli", input=reads).stdout
    assert "waits.log" in shown and SECRET not in shown


def test_owner_cannot_be_forged(shared, anns_job):
    text = 'executable = /bin/true\n+Owner = "ann"\nqueue'
    assert shared.run("condor_submit", "-", user="bob", input=text, check=False).returncode
    lines = ['+User = "ann@elsewhere"', "+oWnEr = Alias", '+Alias = "ann"', "hold = true"]
    cluster = shared.script("bob", "forges", "true", *lines)
    assert shared.run("condor_qedit", cluster, "owner", '"ann"', user="bob", check=False).returncode
    job = shared.fate(cluster)
    assert (job["Owner"], job["User"].partition("@")[0]) == ("bob", "bob")


def test_no_file_is_read_or_written_that_the_user_could_not_touch(shared):
    anns, bobs = shared.users.home("ann") / "private", shared.users.home("bob")
    shared.run("sh", "-c", f"echo {SECRET} > private", user="ann")
    shared.run("ln", "-s", anns, "link", user="bob")
    attempts = {
        "input": ("cat private", f"transfer_input_files = {anns}"),
        "linked_input": ("cat link", "transfer_input_files = link"),
        "url": ("cat private", f"transfer_input_files = file://{anns}"),
        "stdin": ("cat", f"input = {anns}"),
        "stderr": ("echo x >&2", f"error = {anns}"),
        "streamed": ("echo x >&2", "error = link", "stream_error = true"),
        "remap": ("echo x > f", f'transfer_output_remaps = "f = {anns}"'),
        "linked_output": (f"ln -s {anns} f", "transfer_output_files = f"),
    }
    moving = "should_transfer_files = YES"
    jobs = {name: shared.script("bob", name, *rest, moving) for name, rest in attempts.items()}
    assert {name: shared.fate(job)["JobStatus"] for name, job in jobs.items()} == dict.fromkeys(
        jobs, HELD
    )
    shared.script("bob", "logs", "true", f"log = {anns}")
    wait_until(lambda: "event_log_stuck" in shared.log("shadow"), "the log to be refused")
    assert anns.read_text() == f"{SECRET}\n"
    returned = [path for path in bobs.iterdir() if path.is_file() and not path.is_symlink()]
    assert not [path for path in returned if SECRET in path.read_text()]


def test_one_user_cannot_exhaust_the_schedd(shared):
    code = """
        followers = [connect().stream(FollowEvents()) for _ in range(150)]
        for follower in followers:
            next(follower)
        try:
            connect().call(NewCluster())
        except RefusedError as error:
            print(error, flush=True)
        input()
    """
    command = shared.users.command(shared.client(code), "bob")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bob:
        assert "MAX_CONNECTIONS_PER_USER" in bob.stdout.readline()
        assert shared.fate(shared.script("ann", "served", "true"))["JobStatus"] == COMPLETED
        bob.communicate("\n")
    code = """
        ad, held = {"JobUniverse": "5", "Padding": '"%s"' % ("x" * 10**6)}, []
        for _ in range(12):
            held.append(connect())
            held[-1].call(StageCluster(held[-1].call(NewCluster()), ad))
    """
    wait_until(lambda: "MAX_PENDING_MB_PER_USER" in shared.python("bob", code).stderr, "a refusal")
    assert shared.run("condor_q", user="bob").returncode == 0


def test_a_job_cannot_signal_its_agent_and_has_none_of_its_rights(shared):
    script = """kill -0 $PPID 2>&- && echo reached
        grep -E '^(Uid|CapPrm|CapEff|CapAmb)' /proc/self/status | cut -f2-"""
    shared.fate(shared.script("bob", "signals", script))
    uid = str(shared.users.uids["bob"])
    assert shared.output("bob", "signals").split() == [uid] * 4 + ["0" * 16] * 3


def test_each_job_has_its_own_temporary_folders_and_ipc(shared):
    name = shared.users.folder.name + ".left"
    paths = [f"{folder}/{name}" for folder in ("/tmp", "/var/tmp", "/dev/shm")]
    script = f"touch {' '.join(paths)} && ipcmk -M 1000 >/dev/null && echo made; exec sleep 600"
    leaves = shared.script("ann", "leaves", script)
    assert shared.output("ann", "leaves") == "made\n"
    script = f"ls {' '.join(paths)} 2>/dev/null; ipcs -m | grep -c ^0x"
    for user in ("ann", "bob"):
        shared.fate(shared.script(user, "seeks", script))
        assert shared.output(user, "seeks") == "0\n"
    assert not any(map(os.path.exists, paths))
    shared.run("condor_rm", leaves)


def test_a_job_sees_what_it_names_of_its_owners_files_in_tmp(shared):
    own, others = (f"{shared.users.folder}.{user}" for user in ("ann", "bob"))
    try:
        for user, path in (("ann", own), ("bob", others)):
            shared.run("sh", "-c", f"echo {user} >{path}", user=user)
        script = 'echo result >made; cat "$@"'
        shared.fate(shared.script("ann", "names", script, f"arguments = {own} {others}"))
        assert shared.output("ann", "names") == "ann\n"
        assert (shared.users.home("ann") / "made").exists()  # its submit folder is in /tmp too
    finally:
        shared.run("rm", "-f", own, others)


def test_listed_outputs_come_from_the_jobs_own_tmp_or_from_what_it_sees_of_the_hosts(shared):
    home, stem = shared.users.home("ann"), shared.users.folder.name
    file, folder, seen = f"/tmp/{stem}.file", f"/var/tmp/{stem}.folder", home / "listed" / "seen"
    script = f"mkdir {folder}; for each in {file} {folder}/inner {seen}; do echo new >$each; done"
    lines = ["should_transfer_files = YES", f"transfer_output_files = {file}, {folder}/, {seen}"]
    try:
        shared.run("sh", "-c", f"mkdir {seen.parent}; echo stale >{file}", user="ann")
        assert shared.fate(shared.script("ann", "lists", script, *lines))["ExitCode"] == 0
        for name in (f"{stem}.file", "inner", "seen"):
            assert (home / name).read_text() == "new\n"
        assert shared.run("cat", file).stdout == "stale\n"
        assert not os.path.exists(folder)
    finally:
        shared.run("rm", "-f", file)


def test_the_folders_that_a_job_has_of_its_own_can_be_chosen(shared):
    script = "cut -d' ' -f4,5 /proc/self/mountinfo | grep -o 'kuntur-mount.*'"
    shared.use(['MOUNT_UNDER_SCRATCH = ifThenElse(Owner == "ann", "/mnt, /no/such", "")'])
    try:
        shared.fate(shared.script("ann", "mounts", script))
        assert shared.output("ann", "mounts") == "kuntur-mount-mnt /mnt\n"
    finally:
        shared.use([])


def test_a_job_whose_agent_is_stopped_is_still_removed(shared):
    cluster = shared.script("bob", "stops", "echo $$ $PPID; exec sleep 600")
    pid, agent = map(int, shared.output("bob", "stops").split())
    status = ("condor_q", cluster, "-af", "JobStatus")
    wait_until(lambda: shared.run(*status, user="bob").stdout == "2\n", "the schedd to hear of it")
    psutil.Process(agent).suspend()
    shared.run("condor_vacate_job", "-fast", cluster, user="bob")
    shared.run("condor_rm", cluster, user="bob")
    wait_until(lambda: not is_alive(pid), "the job's end")
    shared.fate(cluster)


def test_a_job_from_a_schedd_that_is_not_believed_runs_as_a_slot_user(shared):
    shared.use(["UID_DOMAIN_SCHEDDS = another"])
    # This stands for what a job may have had cron or the like start for it.
    stray = subprocess.Popen(shared.users.command(["sleep", "600"], "kuntur-slot1"))
    try:
        wait_until(lambda: psutil.Process(stray.pid).name() == "sleep", "the stray process")
        script = "id -un; ls -d $_CONDOR_SCRATCH_DIR/../* | xargs stat -c %U | grep -c slot"
        moving = "should_transfer_files = YES"
        for user in ("ann", "bob"):
            shared.script(user, "guest", script, moving)
        for user in ("ann", "bob"):
            assert shared.output(user, "guest").split() == ["kuntur-slot1", "1"]
        assert stray.wait(timeout=60) == -9
        shared.use(["UID_DOMAIN_SCHEDDS = another", "SLOT_USERS = root"])
        job = shared.fate(shared.script("ann", "homeless", "true"))
        assert job["HoldReasonCode"] == 23
        assert "not in UID_DOMAIN_SCHEDDS" in job["HoldReason"]
    finally:
        stray.kill()
        stray.wait()
        shared.use([])


def test_chirp_serves_a_slot_user_as_the_owner_and_lets_nobody_else_in(shared):
    secret = shared.users.home("ann") / "roots"
    secret.write_text("secret")
    secret.chmod(0o600)
    script = """
        id -un | condor_chirp put - who; condor_chirp fetch roots - 2>&1 | condor_chirp put - tried
        condor_chirp put .chirp.config address
        until condor_chirp stat go >/dev/null 2>&1; do sleep 0.1; done
        condor_chirp set_job_attr_delayed ChirpLast 1; echo done
    """
    home = shared.users.home("ann")
    shared.use(["UID_DOMAIN_SCHEDDS = another"])
    try:
        lines = ["want_io_proxy = true", "should_transfer_files = YES"]
        cluster = shared.script("ann", "chirps", script, *lines)
        wait_until((home / "address").exists, "the job's address")
        host, port, cookie = (home / "address").read_text().split()
        knock = f"exec 3<>/dev/tcp/{host}/{port} && echo cookie {cookie} >&3 && head -1 <&3"
        assert shared.run("bash", "-c", knock, user="bob", check=False).stdout == ""
        assert shared.run("bash", "-c", knock, user="kuntur-slot1").stdout == "0\n"
        (home / "go").touch()
        assert shared.fate(cluster)["ChirpLast"] == 1
    finally:
        shared.use([])
    assert (home / "who").read_text() == "kuntur-slot1\n"
    assert (home / "who").stat().st_uid == home.stat().st_uid
    assert "Permission denied" in (home / "tried").read_text()


@pytest.mark.filterwarnings("ignore:.*BlockingConnection:DeprecationWarning")
def test_a_machine_cannot_report_for_anothers_job(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    cluster = pool.submit("executable = /bin/sleep\narguments = 600\nqueue", tmp_path)
    wait_until(lambda: pool.run("condor_q", cluster, "-af", "JobStatus").stdout == "2\n", "a start")
    schedd = pool.run("condor_config_val", "SCHEDD_NAME").stdout.strip()
    stored = ("kuntur", "redis-cli", "hget", QueueKeys(schedd).job(cluster, 0), "@attempt")
    attempt = json.loads(pool.run(*stored).stdout)
    machines = pool.run("condor_status", "-af", "Name").stdout.split()
    [other] = {name.partition("@")[2] for name in machines} - {attempt["machine"]}
    for machine, code in ((other, 66), (attempt["machine"], 7)):
        account = addresses.machine_account(machine)
        url = Credentials.read(Home(pool.home).credentials(account)).amqp
        body = pack(batch_to_plain([Ended(attempt["number"], "exited", exit=Exit(code))]))
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            signed = pika.BasicProperties(user_id=account)
            channel.basic_publish(*addresses.shadow_control(schedd), body, signed)
    ended = wait_until(lambda: pool.run("condor_history", cluster, "-af", "ExitCode").stdout)
    assert ended == "7\n"


def test_a_laptop_is_whoever_logs_in_and_reaches_nobody_elses_jobs(shared, need_programs, tmp_path):
    for user in ("ann", "bob"):
        shared.run("/usr/sbin/usermod", "-p", "*", user)  # sshd refuses a locked account
    env = {"CONDOR_CONFIG": shared.public, "PATH": shared.env["PATH"]}
    with (
        Sshd(tmp_path / "sshd", env, shared.users.command) as sshd,
        Laptop(tmp_path / "laptop", sshd, "ann@submit") as laptop,
    ):
        cluster = laptop.submit("executable = /usr/bin/id\narguments = -un\noutput = out\nqueue")
        status = ("condor_q", cluster, "-af", "Owner", "JobStatus")
        wait_until(lambda: shared.run(*status).stdout == "ann 4\n", "the job to complete")
        for command in ("condor_transfer_data", "condor_rm", "condor_ssh_to_job"):
            assert laptop.run(command, cluster, check=False, KUNTUR_HOST="bob@submit").returncode
        assert not (laptop / "out").exists()
        laptop.run("condor_transfer_data", cluster)
        assert (laptop / "out").read_text() == "ann\n"
