"""Mail through a real SMTP server on loopback."""

import email
import os
import signal
import socket

import pytest
from aiosmtpd.controller import Controller
from support.waiting import wait_until

JOB = "executable = /bin/true\nlog = log\nnotification = Complete\n"


class Mailbox:
    def __init__(self):
        self.subjects = {}

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        [recipient] = envelope.rcpt_tos
        subject = email.message_from_bytes(envelope.content)["Subject"]
        self.subjects.setdefault(recipient, []).append(subject)
        return "250 OK"


@pytest.fixture
def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_a_dead_server_delays_no_job_and_its_mail_outlasts_the_schedd(
    reconfigurable_pool, silent_server, tmp_path
):
    pool, port = reconfigurable_pool, silent_server.getsockname()[1]
    pool.use([f"SMTP_SERVER = 127.0.0.1:{port}"])
    single = pool.submit(f"{JOB}notify_user = one@example.org\nqueue", tmp_path)
    silent_server.settimeout(60)
    with silent_server.accept()[0]:
        sweep = pool.submit(f"{JOB}notify_user = many@example.org\nqueue 40", tmp_path)
        pool.run("condor_wait", tmp_path / "log")
        os.kill(pool.pid("schedd"), signal.SIGKILL)
    silent_server.close()

    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=port, ready_timeout=60)
    server.start()
    try:
        wait_until(lambda: len(mailbox.subjects) == 2, "both mails")
    finally:
        server.stop()
    assert mailbox.subjects == {
        "one@example.org": [f"[Kuntur] Job {single}.0 succeeded"],
        "many@example.org": [f"[Kuntur] Cluster {sweep}: 40 succeeded"],
    }


def test_an_odd_address_is_refused_at_submit(pool, tmp_path):
    description = f"{JOB}notify_user = |date\nqueue"
    result = pool.run("condor_submit", "-", input=description, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "notify_user" in result.stderr


def test_the_doctor_tells_of_mail_that_fails_until_it_is_sent(reconfigurable_pool, tmp_path):
    pool, program = reconfigurable_pool, tmp_path / "mailer"

    def finding():
        lines = pool.run("kuntur", "doctor", check=False).stdout.splitlines()
        return next(line for line in lines if " mail: " in line)

    pool.use([f"MAIL = {program}"])
    assert finding().startswith("WARN") and "there is no program" in finding()
    program.write_text(f"#!/bin/sh\n[ -e {tmp_path}/mended ] || ! echo no relay host >&2")
    program.chmod(0o755)
    pool.submit(f"{JOB}notify_user = ann@example.org\nqueue", tmp_path)
    failure = wait_until(lambda: (line := finding()).startswith("FAIL") and line, "the failure")
    assert "ann@example.org" in failure and failure.endswith("status 1. no relay host")
    (tmp_path / "mended").touch()
    wait_until(lambda: finding().startswith("ok"), "the mail to be sent")
