"""A submission that is sent in pieces while it is made is still queued whole or not at all."""

JOBS = 4100
HEAD = "executable = /bin/true\nrequirements = false\narguments = -n $(Process)\nlog = log\n"


def queued(pool, folder, *options):
    return pool.run("condor_q", "-constraint", f'Iwd == "{folder}"', *options).stdout


def test_every_job_is_queued_logged_and_listed_with_its_own_values(pool, tmp_path):
    text = f"{HEAD}output = out.$(Process)\nqueue {JOBS}\npriority = 3\nqueue 1\n"
    cluster = pool.submit(text, tmp_path)
    try:
        rows = queued(pool, tmp_path, "-af", "ProcId", "Args", "Out").splitlines()
        assert rows == [f"{proc} -n {proc} out.{proc}" for proc in range(JOBS + 1)]
        table = [line.split() for line in queued(pool, tmp_path, "-nobatch").splitlines()]
        listed = [(row[0], row[6], row[-1]) for row in table if "true" in row]
        priorities = ["0"] * JOBS + ["3"]
        assert listed == [(f"{cluster}.{n}", each, str(n)) for n, each in enumerate(priorities)]
        assert f" {cluster}.0-{JOBS}\n" in queued(pool, tmp_path)
        assert queued(pool, tmp_path, "-limit", "2001", "-af", "ProcId").split()[-1] == "2000"
        assert (tmp_path / "log").read_text().count("Job submitted") == JOBS + 1
    finally:
        pool.run("condor_rm", cluster)
    assert (tmp_path / "log").read_text().count("Job was aborted") == JOBS + 1


def test_a_late_mistake_or_an_early_refusal_queues_nothing(pool, tmp_path):
    mistaken = f"{HEAD}queue {JOBS}\ninput = absent/in\nqueue\n"
    refused = f'{HEAD}queue\n+Owner = "somebody"\nqueue {JOBS}\n'
    for text, cause in ((mistaken, "absent/"), (refused, "cannot submit jobs as somebody")):
        done = pool.run("condor_submit", "-terse", "-", cwd=tmp_path, input=text, check=False)
        assert done.returncode == 1
        assert cause in done.stderr
    assert not queued(pool, tmp_path, "-af", "ProcId")
    assert not (tmp_path / "log").exists()
