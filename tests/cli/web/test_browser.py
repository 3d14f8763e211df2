"""The pages in headless Chromium, against a real pool."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.needs import need_programs
from support.web import Server, start_script

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    need_programs("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, server):
    """Logged in. No script may fail, break the content policy, or ask another site."""
    with browser.new_context(base_url=server.url) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        page.goto(server.link)
        yield page
    assert not faults


def test_an_empty_pool_then_a_busy_one(page, reconfigurable_pool, tmp_path):
    with Server(reconfigurable_pool) as server:
        page.goto(server.link)
        expect(page.locator("#machines")).to_contain_text("2 free")
        page.get_by_role("link", name="Queue").click()
        expect(page.get_by_text("The queue is empty")).to_be_visible()
        text = "executable = /bin/sleep\narguments = 600\nrequest_cpus = 4\n"
        reconfigurable_pool.submit(text + "accounting_group_user = optics\nqueue 3", tmp_path)
        expect(page.locator("tbody .badge.running")).to_have_count(2)

        page.get_by_role("link", name="Pool").click()
        expect(page.locator("#machines")).to_contain_text("2 busy")
        expect(page.get_by_role("link", name="Idle jobs")).to_contain_text("1")
        expect(page.locator("#shares tr", has_text="optics")).to_contain_text("8")
        expect(page.locator(".chart polyline")).to_have_count(5)
    expect(page.locator("#stale")).to_contain_text("The web server does not answer")


def test_a_job_from_its_start_to_its_end(page, pool, tmp_path):
    script = f"echo '{MARKUP}' | tee '{MARKUP}' >&2"
    job = start_script(pool, tmp_path, script, f"batch_name = {MARKUP}", "hold = true")
    page.get_by_role("searchbox").fill(job)
    page.keyboard.press("Enter")
    expect(page.locator("#why")).to_contain_text(f"condor_release {job}")
    page.get_by_role("button", name="Release").click()
    expect(page.get_by_text("1 job released.")).to_be_visible()
    expect(page.locator("#stdout")).to_contain_text("ready")
    expect(page.locator("#stderr")).to_contain_text(MARKUP)
    expect(page.locator("#facts")).to_contain_text(MARKUP)

    page.get_by_role("link", name="Files").click()
    with page.expect_download() as download:
        page.get_by_role("link", name=f"Download {MARKUP}").click()
    assert download.value.path().read_text() == f"{MARKUP}\n"
    page.get_by_role("link", name=MARKUP, exact=True).click()
    expect(page.locator("pre")).to_have_text(MARKUP)

    page.get_by_role("link", name="Summary").click()
    expect(page.locator("#stdout")).to_contain_text("ready")
    (tmp_path / "gate").touch()
    expect(page.locator("h1")).to_contain_text("Succeeded")
    expect(page.locator("#stdout")).to_contain_text("done")
    expect(page.locator("#timeline li")).to_contain_text(
        ["Submitted", "Released", "Started", "Exited with code 0"]
    )


def test_holding_and_removing_by_keyboard(page, submit):
    cluster = submit("executable = /bin/true\nrequest_memory = 1T\nqueue 3")
    page.goto(f"/queue?cluster={cluster}")
    expect(page.locator("#why")).to_contain_text("3 idle")
    page.get_by_label(f"Choose job {cluster}.1").press("Space")
    page.locator("#jobs").get_by_role("button", name="Hold").press("Enter")
    expect(page.locator("tbody .badge")).to_contain_text(["Idle", "Held", "Idle"])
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
    lines += ["PARENT good CHILD <b>bad slow", "PARENT <b>bad CHILD never\n"]
    (tmp_path / "x.dag").write_text("\n".join(lines))
    dag = pool.run("condor_submit_dag", "x.dag", cwd=tmp_path).stdout.split("to cluster ")[1]
    dag = f"{dag.partition('.')[0]}.0"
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
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Remove").click()
    expect(page.locator("h1")).to_contain_text("Removed")


def test_a_dags_many_like_nodes_are_summed_up(page, pool, tmp_path):
    (tmp_path / "x.sub").write_text("executable = /bin/true\nhold = true\nqueue")
    names = [f"map_{number}" for number in range(1000)]
    lines = [f"JOB {name} x.sub" for name in ("gate", *names)]
    (tmp_path / "x.dag").write_text("\n".join([*lines, f"PARENT gate CHILD {' '.join(names)}"]))
    dag = pool.run("condor_submit_dag", "x.dag", cwd=tmp_path).stdout.split("to cluster ")[1]
    dag = dag.partition(".")[0]
    try:
        page.goto(f"/jobs/{dag}.0/graph")
        expect(page.locator(".node.waiting text").last).to_have_text("⋯ 1,000 waiting")
        page.get_by_role("link", name="Summary").click()
        expect(page.locator("#why")).to_contain_text("map_3 and 996 more")
        expect(page.locator("#why")).to_contain_text("1,000 idle")
    finally:
        pool.run("condor_rm", dag)


def test_logging_in_by_the_form_leads_to_the_page_that_was_asked_for(page, pool):
    page.context.clear_cookies()
    page.goto("/history?state=failed")
    page.get_by_label("Token").fill(pool.run("kuntur", "web", "token").stdout)
    page.keyboard.press("Enter")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Failed")
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")
