"""Jobs whose data and results are in stores, through a whole pool."""

import os
import signal

from support.s3 import BUCKET
from support.waiting import wait_until
from support.web_store import WebStore


def script(folder, text):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "job.sh").chmod(0o755)
    return "executable = job.sh\nlog = job.log\n"


def finish(pool, folder):
    pool.run("condor_wait", "-wait", 150, "job.log", cwd=folder)


def test_a_spooled_sweep_reads_and_writes_s3_and_its_key_goes_nowhere(pool, submit, s3, tmp_path):
    for number in range(2):
        s3.put(f"sweep/in/{number}", b"%d\n" % (number + 2))
    lines = script(tmp_path, 'read n <"$1"; echo $((n * n)) >square; cat .job.ad; env')
    cluster = submit(
        f"""{lines}{s3.submit_lines}
        arguments = $(Process)
        transfer_input_files = s3://{BUCKET}/sweep/in/$(Process)
        output_destination = s3://{BUCKET}/sweep/out/$(Process)
        output = out.$(Process)
        copy_to_spool = true
        queue 2"""
    )
    finish(pool, tmp_path)
    assert [s3.get(f"sweep/out/{number}/square") for number in range(2)] == [b"4\n", b"9\n"]
    assert not (tmp_path / "square").exists()
    seen = [s3.get("sweep/out/0/out.0").decode(), (tmp_path / "job.log").read_text()]
    seen += [pool.run("condor_history", "-long", cluster).stdout]
    seen += [path.read_text() for path in (pool.home / "log").glob("*.log")]
    assert not [text for text in seen if "never+shown" in text or "X-Amz-Signature" in text]


def test_a_refused_upload_holds_the_job_until_it_is_released(pool, submit, tmp_path):
    with WebStore() as store:
        store.query, store.faults["/r"] = "token=sesame", [403]
        remap = f'transfer_output_remaps = "result = {store.url}/r?token=sesame"'
        cluster = submit(
            f"{script(tmp_path, 'grep sesame .job.ad || echo 42 >result')}{remap}\nqueue"
        )
        query = ("condor_q", cluster, "-constraint", "JobStatus == 5", "-af", "HoldReason")
        reason = wait_until(lambda: pool.run(*query).stdout)
        assert f"{store.url}/r: HTTP status 403" in reason
        assert (tmp_path / f"job{cluster}.0.unsent/result").read_text() == "42\n"
        assert "sesame" not in pool.run("condor_q", "-long", cluster).stdout
        pool.run("condor_release", cluster)
        finish(pool, tmp_path)
    assert store.files == {"/r": b"42\n"}
    assert "sesame" not in (tmp_path / "job.log").read_text()


def test_a_rerun_has_the_secret_that_no_ad_shows(pool, submit, tmp_path):
    with WebStore({"/x": b"data"}) as store:
        store.query = "token=sesame"
        inputs = f"transfer_input_files = {store.url}/x?token=sesame"
        cluster = submit(f"{script(tmp_path, 'exit 1')}{inputs}\nqueue")
        finish(pool, tmp_path)
        assert "sesame" not in pool.run("condor_history", "-long", cluster).stdout
        pool.run("kuntur", "rerun", cluster, cwd=tmp_path)
        finish(pool, tmp_path)
        assert store.downloads() == 2


def test_an_upload_outlasts_its_startd(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    with WebStore() as store:
        store.faults["/result"] = [503] * 1000
        lines = script(tmp_path, f"echo >>{tmp_path}/runs; echo 42 >result")
        pool.submit(
            f"{lines}output_destination = {store.url}\nurl_retry_time = 5m\nqueue", tmp_path
        )
        wait_until(lambda: store.heard, "the first try")
        for startd in pool.pids("startd"):
            os.kill(startd, signal.SIGKILL)
        store.faults.clear()
        finish(pool, tmp_path)
    assert (store.files, (tmp_path / "runs").read_text()) == ({"/result": b"42\n"}, "\n")


def test_a_job_goes_on_from_the_checkpoint_in_its_store(pool, submit, s3, tmp_path):
    steps = f"""n=$(cat state 2>/dev/null || echo 0)
    echo "from $n"
    [ $n -lt 2 ] && {{ echo $((n + 1)) >state; exit 85; }}
    mkdir {tmp_path}/waits && sleep 600
    exit 0"""
    cluster = submit(
        f"""{script(tmp_path, steps)}{s3.submit_lines}
        checkpoint_exit_code = 85
        checkpoint_destination = s3://{BUCKET}/checkpoints
        output = out
        queue"""
    )
    wait_until((tmp_path / "waits").exists)
    assert len(s3.keys("checkpoints/")) == 1
    assert not (pool.home / f"spool/checkpoints/{cluster}.0").exists()
    pool.run("condor_vacate_job", "-fast", cluster)
    finish(pool, tmp_path)
    assert (tmp_path / "out").read_text() == "from 0\nfrom 1\nfrom 2\n"


def test_a_machine_offers_its_plugins_and_ends_one_that_hangs(reconfigurable_pool, tmp_path):
    pool, plugin = reconfigurable_pool, tmp_path / "plugin"
    plugin.write_text(
        """#!/bin/sh
        [ "$1" = -classad ] && { echo 'SupportedMethods = "word, wait"'; exit; }
        case $1 in wait:*) sleep 600;; *) echo "${1##*/}" >"$2";; esac"""
    )
    plugin.chmod(0o755)
    pool.use(
        [f"FILETRANSFER_PLUGINS = /missing, {plugin}", "MAX_FILE_TRANSFER_PLUGIN_LIFETIME = 3"]
    )
    job = "executable = /bin/cat\narguments = hello\ntransfer_input_files = {}://a/hello\n{}queue"
    stuck = pool.submit(job.format("wait", ""), tmp_path)
    pool.submit(job.format("word", "output = out\nlog = job.log\n"), tmp_path)
    finish(pool, tmp_path)
    assert (tmp_path / "out").read_text() == "hello\n"
    wait_until(lambda: "LIFETIME" in pool.run("condor_q", stuck, "-af", "HoldReason").stdout)
    pool.run("condor_rm", stuck)
