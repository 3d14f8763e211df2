"""The queue and the history, filtered and paged."""

import html
import re

import pytest
from support.web import jobs_in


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
