"""What the server refuses, asked over HTTP."""

import re
import socket
import subprocess
import sys

import pytest
from support.waiting import wait_until
from support.web import Client, Server, make_certificate

from kuntur.scheduler.web.server import PAGES
from kuntur.shared.client import RefusedError, Selection
from kuntur.shared.client.web_schedd import WebSchedd
from kuntur.shared.config import load_config
from kuntur.shared.protocol.client.web import IssueToken

HELD = "executable = /bin/true\nhold = true\nqueue"


def token_of(pool, *options):
    printed = pool.run("kuntur", "web", "token", *options)
    return printed.stdout.strip(), printed.stderr.split()[1]


def test_no_page_shows_without_a_token(server):
    stranger = Client(server.url)
    for path in PAGES:
        response = stranger.get(path.format(job="1.0"))
        assert response.status_code == 401 and "kuntur web token" in response.text
    assert stranger.post("/act", data={"action": "hold", "job": "1.0"}).status_code == 401
    assert stranger.get("/login?token=%FF../x").status_code == 401


def test_logging_in_sets_no_cookie_and_every_answer_has_the_headers(server):
    response = Client(server.url).get(server.link)
    assert "data-key" in response.text and "Set-Cookie" not in response.headers
    for path in ("/login", "/nowhere", "/static/live.js"):
        headers = Client(server.url).get(path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'; ")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
    assert response.headers["Cache-Control"] == "no-store"


def test_a_script_sends_its_token_in_a_header(pool, server):
    token, name = token_of(pool)
    script, header = Client(server.url), {"Authorization": f"Bearer {token}"}
    assert script.get("/queue", headers=header).status_code == 200
    pool.run("kuntur", "web", "revoke", name)
    assert script.get("/queue", headers=header).status_code == 401


def test_a_token_ends_when_it_expires_is_revoked_or_logs_out(pool, server):
    brief, _ = token_of(pool, "--lifetime", 1)
    (revoked, revoked_id), (leaving, leaving_id) = token_of(pool), token_of(pool)
    first, second = server.client(revoked), server.client(leaving)
    listed = pool.run("kuntur", "web", "tokens").stdout
    assert revoked_id in listed and leaving_id in listed and revoked not in listed
    assert not any(
        revoked in path.name + path.read_text() for path in pool.home.glob("run/logins/*")
    )

    pool.run("kuntur", "web", "revoke", revoked_id)
    assert (first.get("/").status_code, second.get("/").status_code) == (401, 200)
    assert "no token" in pool.run("kuntur", "web", "revoke", revoked_id, check=False).stderr
    second.post("/logout")
    assert second.get("/").status_code == second.get(f"/login?token={leaving}").status_code == 401
    wait_until(lambda: not second.get(f"/login?token={brief}").ok, "the token to expire")
    too_long = pool.run("kuntur", "web", "token", "--lifetime", 10**7, check=False)
    assert "WEB_TOKEN_LIFETIME" in too_long.stderr


def test_an_open_connection_does_not_outlast_its_token(pool):
    token, name = token_of(pool)
    with WebSchedd(token, load_config(environ=pool.env)) as schedd:
        assert schedd.info().user
        pool.run("kuntur", "web", "revoke", name)
        with pytest.raises(RefusedError, match="revoked"):
            schedd.info()


def test_a_token_cannot_run_a_program_or_make_another(pool):
    with WebSchedd(token_of(pool)[0], load_config(environ=pool.env)) as schedd:
        for forbidden in (
            schedd.new_cluster,
            lambda: schedd.edit(Selection(clusters=[10**9]), {"Cmd": '"/bin/sh"'}),
            lambda: schedd.call(IssueToken()),
        ):
            with pytest.raises(RefusedError, match="only what the web pages do"):
                forbidden()


def test_another_site_cannot_act(pool, server, client, submit):
    job = f"{submit(HELD)}.0"
    form = {"action": "remove", "job": job, "confirmed": "yes"}
    for key in ("", "é", "0" * 64):
        assert Client(server.url).post("/act", data=form | {"key": key}).status_code == 401
    assert Client(server.url).get("/queue", params={"key": client.key}).status_code == 401
    for header in (
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/act", data=form, headers=header).status_code == 403
    assert client.get("/act", params=form).status_code == 405
    assert client.post("/act", data=form | {"more": "x" * 2**16}).status_code == 413
    assert "No job in the queue was chosen" in client.act("remove", confirmed="yes").text
    assert pool.run("condor_q", job, "-af", "JobStatus").stdout == "5\n"
    assert "1 job removed" in client.post("/act", data=form | {"back": "/queue"}).text


def test_another_site_cannot_log_a_visitor_in_or_lead_them_away(server):
    visitor = Client(server.url)
    asked = visitor.get(server.link, headers={"Sec-Fetch-Site": "cross-site"})
    assert "Go on only if that is you" in asked.text and "data-key" not in asked.text
    for back in ("//example.org", "/\\example.org", "https://example.org", "/\t/example.org"):
        assert 'data-back="/"' in visitor.get(server.link, params={"back": back}).text


def test_a_key_is_of_use_to_no_other_run_of_the_server(pool, client):
    with Server(pool) as later:
        response = client.get(f"{later.url}/queue")
    assert response.status_code == 401 and "has restarted" in response.text


def test_no_other_server_can_answer_as_localhost_on_its_port(server):
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with pytest.raises(OSError):
            socket.create_server((address, int(server.url.rpartition(":")[2])), family=family)


def test_only_its_own_names_are_answered(server):
    for host, status in (("localhost:9", 200), ("example.org", 400), ("[", 400)):
        assert Client(server.url).get("/login", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--listen", "0.0.0.0:0"], "needs TLS"),
        (["--listen", "here"], "Expected HOST:PORT"),
        (["--certificate", __file__], "Cannot use"),
    ],
)
def test_it_does_not_start_unsafely(pool, options, complaint):
    refused = pool.run("kuntur", "web", *options, check=False)
    assert refused.returncode == 1 and complaint in refused.stderr


def test_tls(pool, tmp_path):
    with Server(pool, certificate=make_certificate(tmp_path)) as server, server.client() as client:
        assert server.url.startswith("https://") and client.get("/queue").ok
        assert not client.cookies
        assert client.get("/login", headers={"Host": "web.test"}).ok


def test_a_service_prints_no_token_and_outlasts_its_schedd(pool, tmp_path):
    env = {"_CONDOR_SHARED_POOL": "true", "_CONDOR_RUN": str(tmp_path)}
    with Server(pool, env=env) as server:
        response = Client(server.url).get("/login?token=any")
    assert "token" not in server.link
    assert response.status_code == 503 and "The schedd does not answer" in response.text


@pytest.mark.slow
def test_no_other_command_loads_the_web_server():
    code = "from kuntur.cli.reference import *; import sys; describe_all(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not re.findall(r"starlette|uvicorn|jinja2|kuntur\.cli\.web", loaded)
