import pytest
from support.negotiating import config_of

from kuntur.scheduler.schedd.options import ChargingRules
from kuntur.shared.classad import ClassAd

CONFIG = ["GROUP_NAMES = open, lab, lab.x", "GROUP_MEMBERS_lab = bob", "ACCOUNTING_DELEGATES = web"]


@pytest.mark.parametrize(
    ("user", "charged", "objection"),
    [
        ("ann", '"ann"', None),
        ("ann", '"Open.ann"', None),
        ("ann", '"nice-user.ann"', None),
        ("bob", '"lab.x.bob"', None),
        ("web", '"anyone"', None),
        ("root", '"lab.anyone"', None),
        ("ann", '"bob"', "cannot charge jobs to bob"),
        ("ann", '"open.bob"', "cannot charge jobs to open.bob"),
        ("ann", '"fresh.ann"', "no accounting group fresh"),
        ("ann", '"lab.x.ann"', "GROUP_MEMBERS_lab"),
        ("ann", 'strcat("b", "ob")', "must be a string"),
    ],
)
def test_who_may_charge_whom(user, charged, objection):
    charging, job = ChargingRules.read(config_of(*CONFIG)), ClassAd({"AccountingGroup": charged})
    found = charging.objection(job, user, is_superuser=user == "root")
    assert found is None if objection is None else objection in found
