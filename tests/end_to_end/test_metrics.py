import getpass
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from importlib.resources import files

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.pool import Pool
from support.waiting import wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def parsed(text):
    return {
        (sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@contextmanager
def serving(pool):
    command = ["kuntur", "metrics", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def scrape(url):
    with DIRECT.open(url, timeout=60) as page:
        return parsed(page.read().decode())


def test_metrics_follow_the_jobs(reconfigurable_pool, tmp_path):
    pool, user = reconfigurable_pool, getpass.getuser()
    (tmp_path / "in").write_text("x" * 1000)
    before = parsed(pool.run("kuntur", "metrics").stdout)
    copy = "executable = /bin/cp\ntransfer_executable = false\narguments = in out$(Process)\n"
    files = "should_transfer_files = YES\ntransfer_input_files = in\n"
    sleep = "executable = /bin/sleep\narguments = 600\nrequest_cpus = 3\nqueue\n"
    with serving(pool) as url:

        def rise(*series):
            return scrape(url)[series] - before.get(series, 0)

        pool.submit(f"{copy}{files}queue 3\n", tmp_path)
        sleeper = pool.submit(sleep, tmp_path)
        wait_until(lambda: rise("kuntur_jobs_completed_total") == 3)
        wait_until(lambda: rise("kuntur_jobs_started_total") == 4)
        wait_until(lambda: scrape(url)["kuntur_cores", "claimed"] == 3)
        now = scrape(url)
        assert now["kuntur_queue_jobs", "running", user] == now["kuntur_slots", "claimed"] == 1
        assert now["kuntur_cores", "unclaimed"] == 5
        names = [key[1] for key in now if key[0] == "kuntur_machine_up"]
        assert [now["kuntur_machine_up", name] for name in names] == [1, 1]
        assert sorted(now["kuntur_machine_cores", name, "claimed"] for name in names) == [0, 3]
        assert now["kuntur_machine_draining", names[0]] == 0
        assert now["kuntur_broker_up", "redis"] == now["kuntur_broker_up", "rabbitmq"] == 1
        assert now["kuntur_redis_memory_bytes",] > 0
        assert now["kuntur_history_bytes",] > 0
        pool.run("condor_vacate_job", sleeper)
        wait_until(lambda: rise("kuntur_jobs_started_total") == 5)
        assert rise("kuntur_jobs_evicted_total") == 1
        pool.run("condor_hold", sleeper)
        assert rise("kuntur_jobs_held_total") == rise("kuntur_queue_jobs", "held", user) == 1
        assert rise("kuntur_jobs_submitted_total") == 4
        assert rise("kuntur_transferred_bytes_total", "input") == 3000
        assert rise("kuntur_transferred_bytes_total", "output") == 3000
        assert rise("kuntur_submit_to_start_seconds_count") == 4
        assert rise("kuntur_match_to_start_seconds_bucket", "300.0") == 5
        assert rise("kuntur_request_seconds_count", "commit_clusters") == 2
        assert rise("kuntur_redis_commit_seconds_sum") > 0


def test_the_example_alerts_use_metrics_that_exist(reconfigurable_pool):
    alerts = (files("kuntur") / "deploy/prometheus-alerts.yml").read_text()
    text = reconfigurable_pool.run("kuntur", "metrics").stdout
    names = set(re.findall(r"kuntur_\w+", alerts))
    assert len(names) > 5
    assert names <= set(re.findall(r"kuntur_\w+", text))


def test_a_scrape_fails_while_there_is_no_schedd(tmp_path):
    with serving(Pool(tmp_path)) as url, pytest.raises(urllib.error.HTTPError) as failure:
        scrape(url)
    assert failure.value.code == 503


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:99999"])
def test_a_bad_address_is_explained(tmp_path, address):
    result = Pool(tmp_path).run("kuntur", "metrics", "--listen", address, check=False)
    assert result.returncode == 1
    assert "takes HOST:PORT" in result.stderr
