"""How submit finds and checks a proxy and a token."""

import itertools
import os
import random
import time

import pytest
from support.credentials import SUBJECT, make_proxy, make_token

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.shared.job.credential_contents import UnusableCredentialError, check_credential
from kuntur.shared.job.credentials import PROXY, TOKEN
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

LATER = int(time.time()) + 86400
GOOD = make_proxy(LATER)


def jobs(folder, text, **environ):
    options = SubmitOptions([].append, str(folder), environ)
    description = Description(f"executable = /bin/sh\n{text}", "job.sub")
    [cluster] = build(description, config_from_text(), itertools.count(1).__next__, options)
    return [ClassAd(own, ClassAd(cluster.ad)) for own in cluster.jobs]


@pytest.mark.parametrize(
    "line", ["x509userproxy = p", "use_x509userproxy = true", '+x509userproxy = "p"']
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_proxy_gives_its_subject_and_expiry(tmp_path, line, end):
    (tmp_path / "p").write_text(GOOD, newline=end)
    [job] = jobs(tmp_path, f"{line}\ntransfer_input_files = p\nqueue", X509_USER_PROXY="p")
    assert tmp_path / job.string("x509userproxy") == tmp_path / "p"
    assert job.string("x509userproxysubject") == SUBJECT
    assert job.integer("x509UserProxyExpiration") == LATER
    assert "TransferInput" not in job


def test_each_job_of_a_sweep_may_have_its_own(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("opaque")
    found = jobs(tmp_path, "scitokens_file = $(name)\nqueue name in a, b")
    assert [job.string("ScitokensFile") for job in found] == [f"{tmp_path}/a", f"{tmp_path}/b"]


def test_a_token_is_found_by_the_wlcg_rules_and_stays_out_of_the_ad(tmp_path):
    usual, named = tmp_path / f"bt_u{os.geteuid()}", tmp_path / "named"
    environ = {"XDG_RUNTIME_DIR": str(tmp_path), "BEARER_TOKEN": "hunter2"}
    for path in (usual, named):
        path.write_text(make_token(600))
        [job] = jobs(tmp_path, "use_scitokens = auto\ngetenv = true\nqueue", **environ)
        assert job.string("ScitokensFile") == str(path)
        assert "hunter2" not in job.string("Environment")
        environ["BEARER_TOKEN_FILE"] = str(named)
    [job] = jobs(tmp_path, "use_scitokens = false\nscitokens_file = named\nqueue")
    assert "ScitokensFile" not in job


@pytest.mark.parametrize(
    ("line", "content", "problem"),
    [
        ("x509userproxy = gone", "", "gone: No such file"),
        ("x509userproxy = f", make_proxy(86400), "expired at 1970-01-02 00:00:00 UTC"),
        ("x509userproxy = f", "hunter2", "no X.509 certificate"),
        ("x509userproxy = f", GOOD.partition("-----BEGIN PRIVATE")[0], "no private key"),
        ("scitokens_file = f", make_token(-1), "expired"),
        ("scitokens_file = f", "\n", "empty"),
        ("scitokens_file = f", "x" * 70000, "over 64 KiB"),
        ("scitokens_file = /dev/zero", "", "Not a regular file"),
        ("use_oauth_services = box", "", "name that with scitokens_file"),
    ],
    ids=range(9),
)
def test_an_unusable_one_is_refused_with_its_line(tmp_path, line, content, problem):
    (tmp_path / "f").write_text(content)
    with pytest.raises(SubmitError, match=problem) as raised:
        jobs(tmp_path, f"{line}\nqueue")
    assert "job.sub" in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "good"), [(PROXY, GOOD), (TOKEN, make_token(600))], ids=range(2))
def test_any_damage_gives_a_verdict_and_no_other_error(kind, good):
    chance, verdicts = random.Random(1), set()
    for _ in range(1000):
        content = bytearray(good.encode())
        content[chance.randrange(len(content))] = chance.choice(b"AQgw/+.-\n\xff")
        try:
            check_credential(kind, bytes(content[: chance.choice([None, None, 0])]), time.time())
            verdicts.add("usable")
        except UnusableCredentialError:
            verdicts.add("unusable")
    assert verdicts == {"usable", "unusable"}
