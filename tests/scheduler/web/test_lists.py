"""The queue and the history, filtered and paged."""

import html
import re
import time
from functools import partial

import pytest
from support.pool import Pool
from support.waiting import wait_until
from support.web import Server, jobs_in, start_script, tab_counts


def walk(client, response, relation):
    """Every page from this one on, by its links."""
    pages = [response]
    while link := re.search(rf'rel="{relation}" href="([^"]+)"', pages[-1].text):
        pages.append(client.get(html.unescape(link[1])))
    return pages


def test_every_job_is_on_one_page_in_either_direction(pool, client, submit, tmp_path):
    name = tmp_path.name
    text = f"executable = /bin/true\nhold = true\nbatch_name = {name}\nqueue 65"
    older, newer = submit(text), submit(text)
    expected = [f"{cluster}.{proc}" for cluster in (newer, older) for proc in range(65)]

    def check(path, order):
        pages = walk(client, client.get(path, params={"q": name.upper()}), "next")
        assert [job for page in pages for job in jobs_in(page)] == order
        assert list(map(jobs_in, walk(client, pages[-1], "prev"))) == [*map(jobs_in, pages)][::-1]

    check("/queue", expected)
    assert "50 of 65 jobs" in client.get(f"/queue?cluster={older}&state=held").text
    pool.run("condor_rm", f"{newer}.49")
    assert jobs_in(client.get(f"/queue?q={name}&after={newer}.49"))[0] == f"{newer}.50"
    assert "64 jobs removed" in client.act("remove", cluster=newer, confirmed="yes").text
    client.act("remove", cluster=older, confirmed="yes")
    check("/history", pool.run("condor_history", older, newer, "-af:j", '""').stdout.split())


def test_filters(pool, client, submit, tmp_path):
    ended = submit("executable = /bin/sh\narguments = \"-c 'exit $(Step)'\"\nlog = log\nqueue 3")
    named = "arguments = größe-$(Step)\nqueue 4"
    held = submit("executable = /bin/true\nhold = true\n+Size = $(Step)\n" + named)
    odd = submit("executable = /bin/true\nsuccess_exit_code = 1\nmax_retries = 0\nlog = log\nqueue")
    pool.run("condor_wait", "-wait", 120, tmp_path / "log")

    def procs(path, **filters):
        return sorted(int(job[-1]) for job in jobs_in(client.get(path, params=filters)))

    assert procs("/history", cluster=ended, state="failed") == [1, 2]
    assert procs("/history", cluster=ended, state="succeeded") == [0]
    assert procs("/history", cluster=ended, constraint="ExitCode == 2") == [2]
    assert procs("/queue", cluster=held, constraint="Size > 1") == [2, 3]
    assert procs("/history", cluster=ended, q="SH -c") == [0, 1, 2]
    assert procs("/queue", cluster=held, q="true Größe-3") == [3]
    assert procs("/history", cluster=odd, state="failed") == [0]
    assert procs("/queue", cluster=held, state="running") == []
    assert procs("/queue", cluster=held, user="nobody") == []
    assert procs("/find", q=ended) == [0, 1, 2]
    assert client.get(f"/find?q={held}.1").url.endswith(f"/jobs/{held}.1")
    assert "Requested and used by 3 jobs" in client.get(f"/history?cluster={ended}").text


def test_a_tabs_buttons_act_only_on_what_it_lists(pool, client, submit):
    text = "executable = /bin/sleep\narguments = 600\nrequirements = ProcId == 0\nqueue 4"
    cluster = submit(text)
    address = f"/queue?cluster={cluster}"
    wait_until(lambda: tab_counts(client.get(address))["Running"], "one job to run")
    page = client.get(f"{address}&state=idle").text
    assert "Hold all idle" in page and 'name="state" value="idle"' in page
    assert "Hold cluster" not in page + client.get(f"{address}&q=sleep").text
    assert "3 jobs held" in client.act("hold", cluster=cluster, state="idle").text
    assert "every held job" in client.act("remove", cluster=cluster, state="held").text
    page = client.get(address)
    assert tab_counts(page) == {"All": 4, "Running": 1, "Idle": 0, "Held": 3, "Suspended": 0}
    assert "4 jobs: 3 held, 1 running." in page.text
    assert (
        '"notice idle" role="status">1 job not on hold'
        in client.act("release", f"{cluster}.0").text
    )


def test_a_suspended_job_has_a_tab(pool, client, tmp_path):
    job = start_script(pool, tmp_path, "true")
    wait_until(lambda: job in jobs_in(client.get("/queue?state=running")), "the job to run")
    pool.run("condor_suspend", job)
    wait_until(lambda: job in jobs_in(client.get("/queue?state=suspended")), "its suspension")
    assert tab_counts(client.get("/queue"))["Suspended"] >= 1
    assert "1 job: 1 suspended." in client.get(f"/queue?cluster={job[:-2]}").text
    pool.run("condor_rm", job)


def test_every_job_that_why_links_to_has_its_pages(client, submit):
    cluster = submit("executable = /bin/true\nrequirements = false\nmax_idle = 2\nqueue 9")
    page = client.get(f"/queue?cluster={cluster}")
    assert "7 not queued yet, 2 idle" in page.text and tab_counts(page)["Idle"] == 2
    first = re.search(r'href="/jobs/([0-9.]+)"', page.text)[1]
    assert first == f"{cluster}.2" and "Not queued yet" in client.get(f"/jobs/{first}").text
    assert "max_idle = 2" in client.get(f"/parts/why?job={first}").text
    for path in ("/jobs/{}/files", "/jobs/{}/attributes", "/parts/timeline/{}", "/parts/output/{}"):
        assert client.get(path.format(first)).ok


@pytest.mark.brokers
def test_a_queue_of_100000_jobs_is_paged_quickly(tmp_path):
    """The pool is its own, as it is quicker to stop one than to remove so many jobs."""
    text = "executable = /bin/true\narguments = n$(Process)\nrequirements = false\nqueue 100000"
    with Pool(tmp_path) as pool, Server(pool) as server, server.client() as client:
        pool.submit(text, tmp_path)

        def is_quick(path):
            began = time.monotonic()
            return client.get(path).ok and time.monotonic() - began < 0.5

        deep, near_end = "/queue?before=1.50000", "/queue?after=1.99990"
        for path in ("/", "/queue", deep, near_end, "/queue?state=held", "/jobs/1.99999"):
            # To read every job takes seconds. A try may be slow because other tests run.
            wait_until(partial(is_quick, path), f"{path} to come within half a second")
        assert "50 of 100,000 jobs" in client.get("/queue").text
        assert jobs_in(client.get(deep)) == [f"1.{proc}" for proc in range(49950, 50000)]
        assert jobs_in(client.get(near_end))[-1] == "1.99999"
        # A search may stop short, and then goes on where it stopped.
        for search in ("q=n99999", "constraint=ProcId==99999"):
            pages = walk(client, client.get(f"/queue?after=1.70000&{search}"), "next")
            assert [job for page in pages for job in jobs_in(page)] == ["1.99999"]


@pytest.mark.parametrize(
    ("path", "status", "complaint"),
    [
        ("/queue?constraint=Size+>", 400, "not a valid expression"),
        ("/queue?cluster=" + "9" * 30, 400, "must be a whole number"),
        ("/history?state=odd", 400, "must be one of"),
        ("/history?after=%FF", 400, "is not a job"),
        ("/machines?skip=-1", 400, "must be a whole number"),
        ("/machines?pool=elsewhere", 502, "find address for pool elsewhere"),
        ("/jobs/999999999.0", 404, "neither the queue nor the history"),
        ("/jobs/1", 404, "is not a job"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_bad_addresses_are_explained(client, path, status, complaint):
    response = client.get(path)
    assert response.status_code == status and complaint in response.text
