import random
import re

import pytest

from kuntur.scheduler.schedd.requests.session import RequestError
from kuntur.scheduler.schedd.requests.site_policy import ClusterPolicy
from kuntur.shared.classad import ClassAd
from kuntur.shared.client.rerun.copies import copy_as_cluster
from kuntur.shared.config import config_from_text
from kuntur.shared.config.site_policy.access import AccessLevel, AccessPolicy
from kuntur.shared.config.site_policy.job_rules import JobRules
from kuntur.shared.errors import KunturError

SITE = """SHARED_POOL = true
FULL_HOSTNAME = ap.lab.org
UID_DOMAIN = lab.org
CONDOR_HOST = cm.lab.org
"""
JOB = {"ClusterId": "7", "Owner": '"ann"', "A": "1", "S": '"x y"', "U": "undefined", "E": "A + 2"}


def checked(text, subsystem="SCHEDD"):
    config = config_from_text(SITE + text, subsystem=subsystem)
    config.check()
    return config


def admitted(text, level=AccessLevel.WRITE, host=""):
    access = AccessPolicy(checked(text).table)
    return " ".join(u for u in ("ann", "bob", "root") if not access.objection(u, level, host))


@pytest.mark.parametrize(
    ("lines", "users"),
    [
        *(
            (f"DENY_WRITE = {bob}", "ann root")
            for bob in ("bob@*", "Bob@LAB.org", "bob@*/*", "b*@*")
        ),
        ("DENY_WRITE = bob@lab.org/ap.lab.org, ann/127.0.0.0/8", "root"),
        ("DENY_WRITE = bob@*/other.lab.org", "ann bob root"),
        ("DENY_WRITE = *", "root"),
        ("DENY_READ = bob@*", "ann root"),
        ("DENY_ADMINISTRATOR = bob@*", "ann bob root"),
        ("hostdeny_write = bob@*\nALLOW_WRITE = *", "ann root"),
        ("DENY_WRITE_SCHEDD = bob@*", "ann root"),
        ("DENY_WRITE = ann@*\nSCHEDD.DENY_WRITE = $(DENY_WRITE) bob@*", "root"),
        ("DENY_THESE = bob@*\nDENY_WRITE = $(DENY_THESE)", "ann root"),
        ("ALLOW_WRITE = ann@$(UID_DOMAIN)\nALLOW_ADMINISTRATOR = *", "ann root"),
        ("ALLOW_WRITE = ann", "ann root"),
        ("ALLOW_WRITE = ann@*\nALLOW_ADMINISTRATOR = bob@*", "ann bob root"),
        ("ALLOW_WRITE = *\nALLOW_WRITE_SCHEDD = bob@*", "bob root"),
        ("ALLOW_WRITE = *.lab.org", "ann bob root"),
        ("ALLOW_WRITE = 127.*", "ann bob root"),
        ("ALLOW_WRITE = *.elsewhere.org, 240.0.0.0/255.255.255.0", "root"),
        ("ALLOW_WRITE = $(MISSPELT)", "root"),
    ],
)
def test_lists_decide_who_may_write(lines, users):
    assert admitted(lines) == users


def test_an_account_whose_name_has_a_domain_is_named_without_it():
    def is_in(lines):
        return not AccessPolicy(checked(lines).table).objection("bob@AD.org", AccessLevel.WRITE)

    assert not is_in("DENY_WRITE = bob@*") and not is_in("DENY_WRITE = bob@lab.org")
    assert is_in("ALLOW_WRITE = bob@*") and is_in("ALLOW_WRITE = bob@ad.org")
    assert not is_in("ALLOW_WRITE = bob@lab.org")


def test_reading_and_administering_have_lists_of_their_own():
    assert admitted("DENY_WRITE = bob@*", AccessLevel.READ) == "ann bob root"
    assert admitted("ALLOW_READ = ap.lab.org", AccessLevel.READ, "other.lab.org") == ""
    assert admitted("DENY_READ = bob@*/other", AccessLevel.READ, "other.lab.org") == "ann root"
    assert admitted("ALLOW_ADMINISTRATOR = $(CONDOR_HOST)", AccessLevel.ADMINISTRATOR) == ""


@pytest.mark.parametrize(
    "lines",
    [
        "use security:recommended_v9_0",
        "use SECURITY : host_based",
        "\n".join(
            f"ALLOW_{level} = *" for level in ("READ", "WRITE", "DAEMON", "ADVERTISE_STARTD")
        ),
        "ALLOW_DAEMON = condor@* condor_pool@*\nALLOW_NEGOTIATOR = $(CONDOR_HOST) $(IP_ADDRESS)",
        "DENY_WRITE =\nDENY_DAEMON = anonymous@*, *@unmapped",
        "ALLOW_CONFIG = root@cm\nDENY_CONFIG = *",
        "ALLOW_ADMIN_COMMANDS = true\nALLOW_TRANSFER_REMAP_TO_MKDIR = false",
        "START_LOCAL_UNIVERSE = TotalLocalJobsRunning < 200",
    ],
)
def test_what_keeps_nobody_out_is_accepted(lines):
    assert admitted(lines) == "ann bob root"


def transform(*statements):
    return "\n".join(["JOB_TRANSFORM_T @=end", *statements, "@end", "JOB_TRANSFORM_NAMES = T"])


@pytest.mark.parametrize("subsystem", ["MASTER", "SCHEDD"])
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("DENY_WRITE = bob", "write `bob@*`"),
        ("HOSTDENY_WRITE = 192.0.2.7", "kuntur revoke"),
        ("DENY_WRITE = bob@lab.com", "would bar nobody"),
        ('DENY_WRITE = "bob@*"', "is not USER@DOMAIN"),
        ("DENY_WRITE = ann@*;bob@*", "is not USER@DOMAIN"),
        ("DENY_WRITE = +netgroup", "is not USER@DOMAIN"),
        ("DENY_WRTIE = bob@*", "no list that Kuntur knows"),
        ("STARTD.DENY_WRITE = bob@*", "cannot enforce"),
        ("DENY_ADVERTISE_STARTD = w1.lab.org", "cannot enforce"),
        ("ALLOW_DAEMON = *.lab.org", "cannot enforce"),
        ("ALLOW_NEGOTIATOR = other.lab.org", "cannot enforce"),
        ("START_LOCAL_UNIVERSE = False", "would keep nobody out"),
        ("ALLOW_SUBMIT_FROM_KNOWN_USERS_ONLY = true", "would keep nobody out"),
        ("SUBMIT_REQUIREMENT_NAMES = Gone", "SUBMIT_REQUIREMENT_Gone is not defined"),
        ("SUBMIT_REQUIREMENT_M = RequestMemory <", "expected a ClassAd expression"),
        ("USER_JOB_WRAPPER = wrap.sh", "absolute path"),
        (transform("SETT A $(B)"), "is no statement"),
        (transform("if false", "SET A 1 +", "endif"), "not a ClassAd expression"),
        (transform("if true", "SET A 1"), "no endif"),
        (transform("include : /etc/passwd"), "is no statement"),
        (transform("DELETE /(/"), "bad regular expression"),
        (transform('SET Owner "bob"'), "only the schedd sets"),
        (transform("Requirements = A > 1"), "only defines a macro"),
        (transform("if true", "REQUIREMENTS A", "endif"), "is tested first"),
        (transform("REQUIREMENTS A == $(N:0)", "n = 1"), "is tested first"),
        (transform("[ Other = 1 ]"), "begins with none of"),
    ],
)
def test_what_cannot_work_is_refused_with_its_line(lines, message, subsystem):
    with pytest.raises(KunturError, match=f"line 5: .*{re.escape(message)}"):
        checked(lines, subsystem)


def test_a_rule_that_is_not_listed_draws_a_warning():
    assert checked("DENY_WRITE_SCHEDD = bob@*\n" + transform("SET A 1")).warnings == []
    (warning,) = checked("SUBMIT_REQUIREMENT_M = false").warnings
    assert "SUBMIT_REQUIREMENT_NAMES does not list it" in warning


def policy_of(text, cluster=JOB):
    return ClusterPolicy(JobRules.read(checked(text).table), ClassAd(cluster), ClassAd())


def transformed(policy, proc=0, **own):
    return ClassAd(policy.admit({"ProcId": str(proc), **own}), policy.ad)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["SET V $(MY.E) * 2", 'set W = "$(MY.S)"'], {"V": "A + 2 * 2", "W": '"x y"'}),
        (["SET V $INT(MY.E)", 'SET W "$(MY.Nope)$(UID_DOMAIN)"'], {"V": "3", "W": '"lab.org"'}),
        (["DEFAULT U 7", "DEFAULT A 7", "DEFAULT V 7"], {"U": "7", "A": "1", "V": "7"}),
        (["EVALSET A A + 1", "EVALSET V E"], {"A": "2", "V": "4"}),
        (['EVALMACRO q strcat(S, "z")', 'SET V "$(q)"'], {"V": '"x yz"'}),
        (["m = 5", "m = $(m) + 1", "SET V $(m)", "m = 0"], {"V": "5 + 1"}),
        (["if defined MY.U", "SET V 1", "elif $(MY.A) > 0", "SET V 2", "endif"], {"V": "2"}),
        (
            ["COPY S V", "RENAME A W", "COPY Nope E"],
            {"V": '"x y"', "W": "1", "A": None, "E": "A + 2"},
        ),
        ([r"RENAME /^(a|s)$/ Old\1", "DELETE /^e$/"], {"OldA": "1", "S": None, "E": None}),
        (["SET V 1", "REQUIREMENTS V =?= 1"], {"V": None}),
        (["NAME mine", 'REQUIREMENTS Owner == "ann"', "SET V 1", "TRANSFORM"], {"V": "1"}),
        (
            ['[ eval_set_Y = X + 1; set_X = A + 1; copy_A = "B"; delete_S = true; set_A = 9 ]'],
            {"A": "9", "B": "1", "S": None, "Y": "11"},
        ),
    ],
)
def test_statements(statements, expected):
    job = transformed(policy_of(transform(*statements)))
    assert {name: job.text(name) for name in expected} == expected


def test_a_users_string_stays_text():
    text = r'"\" + \"$(UID_DOMAIN)"'
    policy = policy_of(transform('SET V "$(MY.S)"', "EVALMACRO m substr(S, 5)", 'SET W "$(m)"'))
    job = transformed(policy, S=text)
    assert job.string("V") == job.string("S")
    assert job.string("W") == "$(UID_DOMAIN)"


def test_a_users_string_cannot_undo_a_sites_clause():
    policy = policy_of(transform("SET E ($(MY.E)) && false", 'SET V "$(MY.S)"'))
    assert transformed(policy, S='":-)"').string("V") == ":-)"
    with pytest.raises(RequestError, match="not in quotes"):
        transformed(policy, E='"true) || (true"')


@pytest.mark.parametrize(
    "statements",
    [
        ["m = $(MY.S)", "SET V ($(m)) && false"],
        ["SET V ($STRING(MY.S)) && false"],
        ["EVALMACRO m S", "SET V ($(m)) && false"],
        ["EVALMACRO m S", "n = $(m)", 'SET V A == "$(n)" && false'],
    ],
)
def test_nor_can_it_through_a_macro(statements):
    policy = policy_of(transform(*statements), JOB | {"S": '"A"'})
    with pytest.raises(RequestError, match=r"in quotes|not a ClassAd expression"):
        transformed(policy, S=r'"\"\") || (true || \"\""')


def test_a_fixed_attribute_may_be_named_as_in_a_submit_file():
    assert JobRules.read(checked("IMMUTABLE_JOB_ATTRS = MY.A +B").table).immutable == {"a", "b"}


def test_a_transform_that_fails_refuses_the_job():
    with pytest.raises(RequestError, match=r"JOB_TRANSFORM_T.*not a ClassAd expression"):
        policy_of(transform("SET V $(MY.Nope) *"))
    with pytest.raises(RequestError, match="only the schedd sets"):
        policy_of(transform("DELETE /.*/"))


def test_each_job_is_transformed_as_if_alone_and_a_rerun_undoes_it():
    text = transform(
        "REQUIREMENTS A != 2", "RENAME B C", "EVALSET A A * 10", "DEFAULT D ProcId % 2"
    )
    chance = random.Random(1)

    def some():
        return {name: str(chance.randrange(3)) for name in "ABCD" if chance.random() < 0.5}

    def values(ad):
        return [ad.evaluate(name) for name in "ABCD"]

    for _ in range(20):
        cluster = {"ClusterId": "7"} | some()
        policy = policy_of(text, cluster)
        for proc in range(12):
            job = transformed(policy, proc, **(own := some()))
            assert values(job) == values(transformed(policy_of(text, cluster | own), proc))
            copy = copy_as_cluster([job], 8, {})
            assert values(ClassAd(copy.jobs[0], ClassAd(copy.ad))) == values(ClassAd(cluster | own))


def test_requirements_see_each_job_after_the_transforms():
    policy = policy_of(f"""{transform("DEFAULT M 1")}
        SUBMIT_REQUIREMENT_NAMES = Soft, Small, Plain
        SUBMIT_REQUIREMENT_Soft = MY.M < 2
        SUBMIT_REQUIREMENT_Soft_IS_WARNING = true
        SUBMIT_REQUIREMENT_Small = TARGET.M =!= 9
        SUBMIT_REQUIREMENT_Small_REASON = strcat(Owner, " asks for ", M)
        SUBMIT_REQUIREMENT_Plain = M < 5
    """)
    assert transformed(policy).own() == {"ProcId": "0"}
    assert not policy.warnings
    transformed(policy, M="3")
    assert list(policy.warnings) == ["Submit requirement Soft not met."]
    for value, message in (("9", "ann asks for 9"), ("6", "Plain not met"), ('"x"', "non-boolean")):
        with pytest.raises(RequestError, match=message):
            transformed(policy, M=value)
