"""A running job's sandbox, over HTTP."""

import html
import os
import random
import re

import pytest
import requests
from support.waiting import wait_until
from support.web import start_script

SCRIPT = r"""
mkdir many; (cd many; seq 1000 1249 | xargs touch); ln -s /etc outside; mkfifo pipe
echo '<script>alert(1)</script>' | tee page.html > picture.svg
printf 'odd name' > "$(printf 'caf\351 #?&"\n.txt')"
printf 'early\r\033[31mlate\033[0m\r\n'
"""


@pytest.fixture(scope="module")
def running(pool, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    (folder / "large").write_bytes(random.Random(1).randbytes(2**21 + 7))
    job = start_script(pool, folder, SCRIPT, "transfer_input_files = large")
    await_start(server.client(), job)
    yield f"/jobs/{job}", folder
    (folder / "gate").touch()


def await_start(client, job):
    wait_until(lambda: "ready" in client.get(f"/parts/output/{job}?stream=stdout").text, job)


def test_files_are_listed_and_arrive_whole(client, running):
    job, folder = running
    links = map(
        html.unescape, re.findall(r'href="(\S+/download\S+)"', client.get(f"{job}/files").text)
    )
    [odd] = [link for link in links if "caf" in link]
    assert client.get(odd).text == "odd name"
    assert "odd name" in client.get(odd.replace("download", "view")).text
    assert client.get(f"{job}/download?path=large").content == (folder / "large").read_bytes()
    assert "This is not text" in client.get(f"{job}/view?path=large").text
    assert "\nlate\nready" in client.get(f"{job}/view?stream=stdout").text
    later = client.get(f"{job}/files?path=many&skip=200").text
    assert "250 of 250" in later and ">1200<" in later and ">1199<" not in later


def test_no_file_is_served_as_active_content(client, running):
    job, _ = running
    for name in ("page.html", "picture.svg"):
        headers = client.get(f"{job}/download?path={name}").headers
        assert headers["Content-Type"] == "application/octet-stream"
        assert headers["Content-Disposition"].startswith("attachment")
        assert headers["Content-Security-Policy"].endswith("sandbox")
        assert "&lt;script&gt;alert(1)" in client.get(f"{job}/view?path={name}").text


def test_no_name_leads_out_of_the_sandbox(client, running):
    job, _ = running
    for path in ("..", "/etc", "/etc/passwd", "outside", "outside/passwd", "pipe", "a\0b"):
        for page in ("files", "view", "download"):
            assert client.get(f"{job}/{page}", params={"path": path}).status_code == 404


def test_a_local_job_shows_only_its_own_folder(pool, client, tmp_path):
    job = start_script(pool, tmp_path, "ln -s /etc outside", "universe = local")
    await_start(client, job)
    assert ">job.sh<" in client.get(f"/jobs/{job}/files").text
    for path in ("/etc/passwd", "outside/passwd", "../x", "a\0b"):
        assert client.get(f"/jobs/{job}/download", params={"path": path}).status_code == 404
    (tmp_path / "gate").touch()


def test_a_download_is_streamed_and_fails_visibly_if_the_job_ends(pool, client, tmp_path):
    job = start_script(pool, tmp_path, "truncate -s 50G huge")
    await_start(client, job)
    with client.get(f"/jobs/{job}/download?path=huge", stream=True) as response:
        pieces = response.iter_content(2**20)
        assert next(pieces) == bytes(2**20)
        pool.run("condor_rm", job)
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            for _ in pieces:
                pass


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_file_that_a_later_job_has_rewritten_is_not_shown_as_the_failed_jobs(
    pool, client, tmp_path, transfer
):
    (tmp_path / "word").write_text("first-try")
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\ncat {tmp_path}/word >&2; exit 3")
    (tmp_path / "job.sh").chmod(0o755)
    text = f"executable = job.sh\nerror = err\nlog = log\nshould_transfer_files = {transfer}\nqueue"
    job = f"{pool.submit(text, tmp_path)}.0"
    part = f"/parts/output/{job}?stream=stderr"
    pool.run("condor_wait", "-wait", 120, tmp_path / "log")
    assert (
        "first-try" in client.get(part).text
        and "first-try" in pool.run("kuntur", "why", job).stdout
    )

    (tmp_path / "word").write_text("second-try")
    pool.submit(text, tmp_path)
    pool.run("condor_wait", "-wait", 120, tmp_path / "log")
    paths = (
        part,
        f"/parts/why?job={job}",
        *(f"/jobs/{job}/{page}?stream=stderr" for page in ("view", "download")),
    )
    for shown in (
        *(client.get(path).text for path in paths),
        pool.run("kuntur", "why", job).stdout,
    ):
        assert "second-try" not in shown and "err is newer than this job" in shown
    assert "second-try" in client.get(f"/jobs/{job}/view?stream=stderr&anyway=1").text
    os.utime(tmp_path / "err", (0, 0))
    assert "err is older than this job" in client.get(part).text


def test_a_file_of_a_job_that_does_not_run_is_refused_with_the_reason(client, submit):
    cluster = submit("executable = /bin/true\nhold = true\nqueue")
    response = client.get(f"/jobs/{cluster}.0/view?path=result")
    assert response.status_code == 404 and "is not running, so it has no sandbox" in response.text
