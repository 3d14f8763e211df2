"""Whether the mail that jobs ask for gets sent."""

import shutil
import time
from collections.abc import Iterator

from ....scheduler.schedd.mail.failures import FILE_NAME, read_failures
from ....shared.config import Config
from ....shared.config.settings import mail as settings
from ....shared.config.settings.pool import LOG
from ...output.job_text import as_text
from ...pool.home import Home
from ...pool.status import read_status
from ...why.words import moment, some
from .findings import Finding, Level

_RECONFIGURE = f"set {settings.MAIL.name} or {settings.SMTP_SERVER.name}, then run condor_reconfig"


def mail(home: Home, config: Config) -> Iterator[Finding]:
    status = read_status(home)
    if status and not any(entry.kind == "schedd" for entry in status.entries):
        return
    failures = read_failures(config[LOG] / FILE_NAME, time.time())
    for is_dropped, level, fate, fix in (
        (
            False,
            Level.FAIL,
            "cannot be sent",
            f"Mend that, or {_RECONFIGURE}. It is kept for a day.",
        ),
        (True, Level.WARN, "was given up", "Check the address. This is shown for a week at most."),
    ):
        if alike := [each for each in failures if each.is_dropped == is_dropped]:
            last, who = alike[-1], some(each.recipient for each in alike)
            text = f"mail to {who} {fate}. At {moment(int(last.time))}: {last.error}"
            yield Finding(level, "mail", as_text(text.encode()), fix)
    if failures:
        return
    program, server = config[settings.MAIL], config[settings.SMTP_SERVER]
    if server or shutil.which(program):
        yield Finding(Level.OK, "mail", f"through {server or program}; none has failed")
    elif program == settings.MAIL.default:
        # Most hosts have no mail program, and most jobs ask for no mail.
        yield Finding(Level.OK, "mail", f"not set up, and none waits; to get mail, {_RECONFIGURE}")
    else:
        fix = f"Install it, or {_RECONFIGURE}."
        yield Finding(Level.WARN, "mail", f"there is no program {program}", fix)
