"""The doctor's judgements, and its visit to a personal pool. Shared hosts are tested end to end."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.pool import Pool

from kuntur.deploy.brokers.certificates import new_authority, new_server
from kuntur.deploy.doctor import judge_expiry, judge_space
from kuntur.deploy.home import SiteHome
from kuntur.deploy.site.brokers import renew_certificate
from kuntur.deploy.site.records import HostRecord

NOW = datetime.now(UTC)


@pytest.mark.parametrize(("days", "level"), [(-1, "FAIL"), (30, "WARN"), (400, "ok")])
def test_expiry(days, level):
    finding = judge_expiry("it", NOW + timedelta(days), NOW, "renew")
    assert (finding.level, bool(finding.fix)) == (level, level != "ok")


@pytest.mark.parametrize(("free", "level"), [(2**20, "FAIL"), (2**29, "WARN"), (2**31, "ok")])
def test_disk_space(free, level):
    assert judge_space(Path("/"), free).level == level


@pytest.mark.parametrize(("age", "is_kept"), [(10, True), (700, False), (900, False)])
def test_a_certificate_is_renewed_near_its_end(tmp_path, age, is_kept):
    home = SiteHome(tmp_path, tmp_path / "condor_config")
    HostRecord("cm", [], "cm", "cm").write(home)
    authority = new_authority(NOW - timedelta(1000))
    authority.write(home.authority)
    old = new_server(authority, ["cm"], NOW - timedelta(age))
    old.write(home.identity)
    certificate = renew_certificate(home).certificate
    certificate.verify_directly_issued_by(authority.certificate)
    assert (certificate == old.certificate) == is_kept


def test_a_healthy_personal_pool_passes_and_an_exposed_folder_does_not(pool):
    assert (
        "account negotiator: logs in to Redis and RabbitMQ" in pool.run("kuntur", "doctor").stdout
    )
    folder = pool.home / "credentials"
    folder.chmod(0o755)
    try:
        result = pool.run("kuntur", "doctor", check=False)
    finally:
        folder.chmod(0o700)
    assert result.returncode == 1
    assert f"fix: Run: chmod go= {folder}" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"), [(None, "kuntur up"), ("NUM_CPUS = many", "line 1"), ("", "not running")]
)
def test_it_says_what_keeps_a_pool_from_running(tmp_path, text, message):
    absent = Pool(tmp_path)
    if text is not None:
        absent.home.mkdir()
        (absent.home / "condor_config").write_text(text)
    result = absent.run("kuntur", "doctor", check=False)
    assert result.returncode == 1
    assert message in result.stdout
    assert "fix: " in result.stdout
