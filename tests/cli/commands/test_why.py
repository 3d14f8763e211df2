import pytest
from support.poolless import run


@pytest.mark.parametrize("option", ["-name", "-pool"])
def test_another_hosts_ids_are_not_printed_for_a_local_command(tmp_path, option):
    status, out, err = run(tmp_path, "kuntur", "why", "12", option, "s2", "--ids")
    assert status != 0 and out == ""
    assert "--ids cannot go with -name or -pool" in err
