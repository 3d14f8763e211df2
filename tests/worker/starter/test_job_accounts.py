import pwd

import pytest

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.config import config_from_text
from kuntur.shared.system import accounts as directory
from kuntur.shared.system.accounts import DirectoryError, own_account
from kuntur.worker.starter import accounts
from kuntur.worker.starter.accounts import AccountChooser, NoAccountError, UnknownOwnerError

UIDS = {"root": 0, "mail": 8, "nobody": 65534, "ann": 1000, "spare": 1001}
UIDS |= {"kuntur-slot1": 990, "kuntur-slot2": 2002}


@pytest.fixture(autouse=True)
def passwd(monkeypatch):
    rows = {n: pwd.struct_passwd((n, "x", uid, uid, "", "/", "")) for n, uid in UIDS.items()}
    monkeypatch.setattr(directory._accounts, "get", rows.get)
    monkeypatch.setattr(accounts, "listed_accounts", rows.keys)
    monkeypatch.setattr(accounts, "network_sources", list)


def choose(*lines, owner="ann", domain="lab.example", schedd="ap.lab.example", busy=()):
    config = config_from_text("\n".join(["SHARED_POOL = true", "UID_DOMAIN = lab.example", *lines]))
    job = ClassAd({"Owner": literal(owner), "User": literal(f"{owner}@{domain}")})
    return AccountChooser(config).choose(schedd, job, "slot1_3@m", busy)


def test_a_job_from_a_believed_schedd_of_the_domain_runs_as_its_owner():
    assert choose() == "ann"
    assert choose("UID_DOMAIN_SCHEDDS = Other", schedd="other") == "ann"
    assert choose("TRUST_UID_DOMAIN = true", schedd="other") == "ann"


def test_a_job_that_flocked_here_runs_as_a_slot_user_whoever_is_believed():
    assert choose("TRUST_UID_DOMAIN = true", schedd="flock@ap.lab.example") == "kuntur-slot1"


@pytest.mark.parametrize(
    "job",
    [
        {"domain": "elsewhere.example"},
        {"schedd": "ap.elsewhere.example"},
        {"schedd": "notlab.example"},
        *({"owner": name} for name in ("root", "mail", "nobody", "kuntur-slot2", "unknown", "")),
    ],
)
def test_any_other_runs_as_a_slot_user(job):
    assert choose(**job) == "kuntur-slot1"


def test_a_slot_user_serves_one_job_at_a_time():
    assert choose(owner="x", busy=["kuntur-slot1"]) == "kuntur-slot2"
    assert choose(owner="x", busy=["kuntur-slot1", "kuntur-slot2"]) is None


def test_a_slots_own_user_comes_first_and_serves_no_other():
    assert choose("SLOT1_3_USER = spare", owner="x") == "spare"
    assert choose("SLOT1_USER = spare", owner="x", busy=["spare"]) == "kuntur-slot1"
    assert choose("SLOT2_USER = kuntur-slot1", owner="x") == "kuntur-slot2"


def test_a_system_account_is_never_a_slot_user():
    with pytest.raises(NoAccountError, match="root is a system account"):
        choose("SLOT_USERS = root mail nobody", "SLOT1_USER = root", owner="root")


def test_an_outage_never_leads_to_a_slot_user(monkeypatch):
    def hang(_):
        raise TimeoutError

    monkeypatch.setattr(directory._accounts, "get", hang)
    with pytest.raises(DirectoryError, match="has not answered about the account ann"):
        choose()


def test_a_directory_service_is_not_believed_that_an_owner_is_unknown(monkeypatch):
    monkeypatch.setattr(accounts, "network_sources", lambda: ["sss"])
    with pytest.raises(UnknownOwnerError, match="does not know bob"):
        choose(owner="bob")
    assert choose() == "ann"
    assert choose(owner="bob", domain="elsewhere.example") == "kuntur-slot1"
    assert choose("SLOT_USER_FOR_UNKNOWN_OWNERS = true", owner="bob") == "kuntur-slot1"


def test_a_personal_pool_runs_everything_as_its_own_user():
    assert choose("SHARED_POOL = false") == own_account()
