"""The pages in headless Chromium, against a real pool."""

import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright
from support.web import Client, Server, make_certificate, start_script

MARKUP = "<img src=x onerror=alert(1)>"
GIF = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@pytest.fixture(scope="module")
def browser(need_programs):
    need_programs("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, server):
    """Logged in. No script may fail, break the content policy, ask another site or leak a token."""
    with browser.new_context(base_url=server.url, ignore_https_errors=True) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        page.on("request", lambda r: "token=" in r.headers.get("referer", "") and faults.append(r))
        log_in(page, server.link)
        yield page
    assert not faults


def log_in(page, link):
    page.goto(link)
    expect(page.locator("h1")).to_contain_text("Pool")


def submit_dag(pool, folder, *lines):
    (folder / "x.dag").write_text("\n".join([*lines, ""]))
    printed = pool.run("condor_submit_dag", "x.dag", cwd=folder).stdout
    return printed.split("to cluster ")[1].partition(".")[0]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_server_on_another_port_gets_nothing_and_changes_nothing(page, pool, tmp_path, scheme):
    certificate, received = make_certificate(tmp_path) if scheme == "https" else None, []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(dict(self.headers))
            self.send_response(200)
            self.send_header("Set-Cookie", "kuntur-key=planted; Path=/")
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Hello</p>")

    with (
        Server(pool, certificate=certificate) as server,
        ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as other,
    ):
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            other.socket = context.wrap_socket(other.socket, server_side=True)
        threading.Thread(target=other.serve_forever, daemon=True).start()
        log_in(page, server.link)
        page.goto(f"{scheme}://127.0.0.1:{other.server_port}/queue")
        assert page.evaluate("localStorage.length") == 0
        other.shutdown()
        assert not {"Cookie", "Authorization"} & received[0].keys()
        headers = {name: value for name, value in received[0].items() if name != "Host"}
        replayed = Client(server.url).get("/queue", headers=headers, verify=str(certificate))
        assert replayed.status_code == 401
        page.goto(f"{server.url}/queue")
        expect(page.locator("h1")).to_contain_text("Queue")


def test_an_empty_pool_then_a_busy_one(page, reconfigurable_pool, tmp_path):
    with Server(reconfigurable_pool) as server:
        log_in(page, server.link)
        expect(page.locator("#machines")).to_contain_text("2 free")
        page.get_by_role("link", name="Queue").click()
        expect(page.get_by_text("The queue is empty")).to_be_visible()
        text = "executable = /bin/sleep\narguments = 600\nrequest_cpus = 4\n"
        reconfigurable_pool.submit(text + "accounting_group_user = optics\nqueue 3", tmp_path)
        expect(page.locator("#jobs tbody .badge.running")).to_have_count(2)

        page.get_by_role("link", name="Pool").click()
        expect(page.locator("#machines")).to_contain_text("2 busy")
        expect(page.get_by_role("link", name="Idle jobs")).to_contain_text("1")
        expect(page.locator("#shares tr", has_text="optics")).to_contain_text("8")
        expect(page.locator(".chart polyline")).to_have_count(5)
    expect(page.locator("#stale")).to_contain_text("The web server does not answer")


def test_a_job_from_its_start_to_its_end(page, pool, tmp_path):
    script = f"echo '{MARKUP}' | tee '{MARKUP}' >&2; echo {GIF} | base64 -d > dot.gif"
    job = start_script(pool, tmp_path, script, f"batch_name = {MARKUP}", "hold = true")
    page.get_by_role("searchbox").fill(job)
    page.keyboard.press("Enter")
    expect(page.locator("#why")).to_contain_text(f"condor_release {job}")
    page.get_by_role("button", name="Release").dblclick()
    expect(page.get_by_text("1 job released.")).to_be_visible()
    expect(page.locator("#stdout")).to_contain_text("ready")
    expect(page.locator("#stderr")).to_contain_text(MARKUP)
    expect(page.locator("#facts")).to_contain_text(MARKUP)

    page.get_by_role("link", name="Files").click()
    with page.expect_download() as download:
        page.get_by_role("link", name=f"Download {MARKUP}").click()
    assert download.value.path().read_text() == f"{MARKUP}\n"
    with page.context.new_page() as tab:
        with tab.expect_download() as download:
            tab.goto(f"/jobs/{job}/download?stream=stderr", wait_until="commit")
        assert download.value.path().read_text() == f"{MARKUP}\n"
        expect(tab.locator("main")).to_contain_text("The download has begun")
    page.get_by_role("link", name=MARKUP, exact=True).click()
    expect(page.locator("pre")).to_have_text(MARKUP)
    page.go_back()
    page.get_by_role("link", name="dot.gif", exact=True).click()
    expect(page.locator(".picture")).to_have_js_property("naturalWidth", 1)

    page.get_by_role("link", name="Summary").click()
    expect(page.locator("#stdout")).to_contain_text("ready")
    (tmp_path / "gate").touch()
    expect(page.locator("h1")).to_contain_text("Succeeded")
    expect(page.locator("#stdout")).to_contain_text("done")
    expect(page.locator("#timeline li")).to_contain_text(
        ["Submitted", "Released", "Started", "Exited with code 0"]
    )
    expect(page.locator("#pause")).to_be_hidden()


@pytest.mark.parametrize("ending", ["log out", "revoke"])
def test_a_finished_jobs_page_goes_with_its_login(page, pool, submit, tmp_path, ending):
    cluster = submit("executable = /bin/echo\narguments = private\noutput = out\nlog = log\nqueue")
    pool.run("condor_wait", "-wait", 120, tmp_path / "log")
    issued = pool.run("kuntur", "web", "token")
    log_in(page, f"/login?token={issued.stdout.strip()}")
    page.goto(f"/jobs/{cluster}.0")
    expect(page.locator("#stdout")).to_contain_text("private")
    if ending == "revoke":
        pool.run("kuntur", "web", "revoke", issued.stderr.split()[1])
    else:
        other = page.context.new_page()
        other.goto("/queue")
        other.get_by_role("button", name="Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")
    assert "private" not in page.content()


def test_a_list_updates_as_a_whole_or_says_that_it_is_paused(page, pool, submit):
    cluster = submit("executable = /bin/false\nhold = true\nqueue 3")
    page.goto(f"/queue?cluster={cluster}")
    expect(page.locator("#pause")).to_have_text("Live")
    box = page.get_by_label(f"Choose job {cluster}.2")
    box.check()
    expect(page.locator("#pause")).to_have_text("Paused")
    expect(page.locator("#paused")).to_have_text("Paused while jobs are ticked")
    pool.run("condor_rm", f"{cluster}.0")
    page.locator("#paused").click()
    expect(page.locator(".tabs")).to_contain_text("Held 2")
    assert "2 held, 1 removed" in page.locator("#why").inner_text()

    page.goto(f"/history?state=failed&q=false&cluster={cluster}")
    expect(page.get_by_text("No job matches")).to_be_visible()
    pool.run("condor_release", cluster)
    expect(page.locator("#jobs tbody .badge.failed")).to_have_count(2)


def test_holding_and_removing_by_keyboard(page, submit):
    cluster = submit("executable = /bin/true\nrequest_memory = 1T\nqueue 3")
    page.goto(f"/queue?cluster={cluster}")
    expect(page.locator("#why")).to_contain_text("3 idle")
    page.get_by_label(f"Choose job {cluster}.0").press("Space")
    page.keyboard.press("Enter")  # which must not hold it
    page.keyboard.press("Space")
    page.get_by_label(f"Choose job {cluster}.1").press("Space")
    page.locator("#jobs").get_by_role("button", name="Hold").press("Enter")
    expect(page.locator("#jobs tbody .badge")).to_contain_text(["Idle", "Held", "Idle"])
    page.get_by_label("Choose all").press("Space")
    page.locator("#jobs").get_by_role("button", name="Remove").press("Enter")
    expect(page.locator("h1")).to_have_text("Remove 3 jobs?")
    page.get_by_role("button", name="Remove").press("Enter")
    expect(page.get_by_text("3 jobs removed.")).to_be_visible()
    page.get_by_label("Constraint").fill("1 +")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not a valid expression")


def test_a_dag_is_drawn_by_state_and_fits_a_phone(page, pool, tmp_path):
    nodes = {"good": "/bin/true", "<b>bad": "/bin/false", "never": "/bin/true"}
    nodes["slow"] = "/bin/sleep\narguments = 600"
    lines = [f"JOB {name} {{\nexecutable = {program}\n}}" for name, program in nodes.items()]
    lines += ["PARENT good CHILD <b>bad slow", "PARENT <b>bad CHILD never"]
    dag = f"{submit_dag(pool, tmp_path, *lines)}.0"
    page.goto(f"/jobs/{dag}/graph")
    for state, name in (("done", "good"), ("failed", "<b>bad"), ("running", "slow")):
        expect(page.locator(f".node.{state}")).to_contain_text(f"{name}: {state}")
    expect(page.locator(".edge")).to_have_count(3)
    strokes = "all => new Set(all.map((rect) => getComputedStyle(rect).stroke)).size"
    assert page.locator(".node rect").evaluate_all(strokes) == 4
    page.locator(".node.failed").click()
    expect(page.locator("#why")).to_contain_text("code 1")

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    tabs = (f"/jobs/{dag}{tab}" for tab in ("", "/files", "/attributes", "/graph"))
    for path in ("/", "/machines", "/queue", "/history", *tabs):
        page.goto(path)
        expect(page.locator("#pause")).to_be_attached()
        expect(page.locator("#problem")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.get_by_role("button", name="Hold").click()
    expect(page.locator(".node.held")).to_contain_text("slow")
    page.get_by_role("button", name="Remove").click()
    page.locator(".dialog").get_by_role("button", name="Remove").click()
    expect(page.locator("h1")).to_contain_text("Removed")
    page.reload()
    expect(page.locator(".node.removed")).to_contain_text("slow")
    expect(page.locator(".node.running, .node.held")).to_have_count(0)
    assert "1 not finished" in pool.run("kuntur", "why", dag).stdout


def test_a_failed_node_leads_to_its_cause_on_a_phone_too(page, pool, tmp_path):
    (tmp_path / "check").write_text('#!/bin/sh\n[ "$1" != 2 ] || { echo "bad $1 $2" >&2; exit 3; }')
    (tmp_path / "check").chmod(0o755)
    four = "executable = check\narguments = $(Process) job\nerror = err$(Process)\nqueue 4"
    (tmp_path / "four.sub").write_text(four)
    (tmp_path / "one.sub").write_text("executable = /bin/true\nqueue")
    lines = ["JOB many four.sub", "JOB before one.sub", "JOB after one.sub"]
    dag = submit_dag(
        pool, tmp_path, *lines, "SCRIPT PRE before gone", "SCRIPT POST after check 2 plot"
    )
    page.set_viewport_size({"width": 360, "height": 700})
    for node, place, cause in (
        ("many", "#stderr", "bad 2 job"),
        ("before", "#nodes .note", "gone: No such file"),
        ("after", "#nodes .note", "POST Script failed with status 3: bad 2 plot"),
    ):
        page.goto(f"/jobs/{dag}.0/graph")
        page.locator(".node.failed", has_text=node).click()
        expect(page.locator(place)).to_have_count(1)
        expect(page.locator(place)).to_contain_text(cause)
        expect(page.locator(place)).to_be_visible()


def test_a_dags_many_like_nodes_are_summed_up(page, pool, tmp_path):
    (tmp_path / "x.sub").write_text("executable = /bin/true\nhold = true\nqueue")
    names = [f"map_{number}" for number in range(1000)]
    lines = [f"JOB {name} x.sub" for name in ("gate", *names)]
    dag = submit_dag(pool, tmp_path, *lines, f"PARENT gate CHILD {' '.join(names)}")
    try:
        page.goto(f"/jobs/{dag}.0/graph")
        expect(page.locator(".node.waiting text").last).to_have_text("⋯ 1,000 waiting")
        page.get_by_role("link", name="Summary").click()
        expect(page.locator("#why")).to_contain_text("map_3 and 996 more")
        expect(page.locator("#why")).to_contain_text("1,000 idle")
    finally:
        pool.run("condor_rm", dag)


def test_logging_in_by_the_form_leads_to_the_page_that_was_asked_for(page, pool):
    page.evaluate("localStorage.clear()")
    page.goto("/history?state=failed")
    page.get_by_label("Token").fill(pool.run("kuntur", "web", "token").stdout)
    page.keyboard.press("Enter")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Failed")
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")
