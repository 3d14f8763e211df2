"""Where CRIU may run. The end-to-end tests run it."""

import asyncio

import pytest

from kuntur.shared.agent.types import Launch
from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.shared.job.execution import CannotStartError
from kuntur.worker.staging.layout import FileLayout
from kuntur.worker.universes.standard import Standard
from kuntur.worker.universes.wrapper import PlacedJob


@pytest.mark.parametrize(
    ("line", "reason"),
    [("SHARED_POOL = true", "shared pool"), ("CRIU =", "empty"), ("CRIU = /no/criu", "/no/criu")],
)
def test_a_machine_that_may_not_use_criu_neither_tries_it_nor_restores(tmp_path, line, reason):
    criu = tmp_path / "criu"
    criu.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    criu.chmod(0o755)
    config = config_from_text(f"CRIU = {criu}\n{line}")
    offer = asyncio.run(Standard().probe(config))
    assert offer["HasCheckpointing"] is False
    assert reason in offer["NoCheckpointingReason"]
    assert not (tmp_path / "ran").exists()

    # A job's owner can edit its requirements, so it may arrive all the same.
    layout = FileLayout(True, "/s", "/s/job", *["/dev/null"] * 3)
    run = PlacedJob(ClassAd({"JobUniverse": "1"}), ClassAd(), layout, "/s", None, has_image=True)
    with pytest.raises(CannotStartError, match=reason):
        Standard().wrap(Launch("/s", ["/s/job"], {}, "/s"), run, config)
