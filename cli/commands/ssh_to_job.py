"""condor_ssh_to_job: runs ssh against a server that is started inside a running job."""

import re
import shlex
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial

import click

from ...shared.client import Schedd, Selection
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from ...shared.protocol.client.shell import AwaitRunning
from ..common_options import name_option, pool_option
from ..options import CondorCommand, flag, look_up_option, option, without_effect

_JOB = re.compile(r"(?:.*@)?([0-9]{1,10})(?:\.([0-9]{1,10})(?:\.([0-9]{1,10}))?)?")
# Any of ssh's flags or scp's -r, and then perhaps an option with a value, here or in the next word.
_SSH_OPTIONS = re.compile(r"-(?=.)[46AaCfGgKkMNnqrsTtVvXxYy]*(?:([BbcDEeFIiJLlmOoPpQRSWw])(.*))?")
_LONG_OPTION = re.compile(r"-[a-z-]{5,}")  # is a misspelling rather than a run of ssh's flags
_SSH_WORDS = "kuntur.ssh"


class SshCommand(CondorCommand):
    """A command whose options are mixed with ssh's, up to the first word of the remote command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        words, own, job = deque(args), list[str](), list[str]()
        ssh = ctx.meta[_SSH_WORDS] = []
        while words and not (job and words[0][:1] != "-") and (word := words.popleft()) != "--":
            if word[:1] != "-":
                job.append(word)
                continue
            name, equals, _ = word.partition("=")
            found = look_up_option(name, options)
            if not (found or _LONG_OPTION.fullmatch(word)) and (m := _SSH_OPTIONS.fullmatch(word)):
                taken, has_value = ssh, bool(m[1] and not m[2])
            else:
                taken, has_value = own, bool(found and not found.is_flag and not equals)
            taken += [word, words.popleft()] if has_value and words else [word]
        return super().parse_args(ctx, [*own, "--", *job, *words])


@click.command(cls=SshCommand)
@click.argument("job", metavar="CLUSTER[.PROC[.NODE]]")
@click.argument("words", nargs=-1, metavar="[COMMAND]...")
@flag("-auto-retry", shortest="-a", help="Wait for an idle job to start.")
@flag(
    "-remove-on-interrupt",
    shortest="-re",
    help="Remove the job if this command is interrupted while it waits.",
)
@option(
    "-ssh",
    shortest="-ss",
    default="ssh",
    metavar="COMMAND",
    help="Run this in place of ssh, such as sftp or scp. It may have options.",
)
@option(
    "-shells",
    shortest="-sh",
    default="",
    metavar="SHELL,...",
    help="The shells to try, before /bin/sh. The default is your $SHELL, and then bash.",
)
@name_option
@pool_option
@without_effect("-keygen-options", "The keys are always Ed25519.", "-ke", takes_value=True)
@without_effect("-debug", "Use ssh's -v.", shortest="-d")
@without_effect("-X", "X11 is not forwarded. A port can be, with -L.")
def command(
    job: str,
    words: Sequence[str],
    auto_retry: bool,
    remove_on_interrupt: bool,
    ssh: str,
    shells: str,
    name: str | None,
    pool: str | None,
) -> None:
    """Open a shell in one of your running jobs, or run a command there.

    It has the job's folder, environment, account, limits and container, and ends when the job
    does. The exit status is the command's. ssh's own options, such as -t and -L, may stand before
    or after the job.
    """
    from ...shared.client.ssh_to_job import SshInvocation, await_running, run_ssh
    from ...shared.system.ssh import SSH_FAILED

    if not (named := _JOB.fullmatch(job)):
        raise click.UsageError(f"expected a job such as 12.0, not {job}")
    job_id, node = JobId(int(named[1]), int(named[2] or 0)), int(named[3]) if named[3] else None
    try:
        program = shlex.split(ssh) or ["ssh"]
    except ValueError as error:
        raise click.UsageError(f"-ssh {ssh}: {error}") from None
    options = click.get_current_context().meta[_SSH_WORDS]
    tried = shells.replace(",", " ").split()
    say = partial(print, file=sys.stderr)
    with Schedd(name, pool) as schedd:
        request = AwaitRunning(job_id, node, auto_retry, remove_on_interrupt)
        await_running(schedd, request, partial(say, f"Waiting for job {job_id} to start."))
        schedd.close()
        status = run_ssh(SshInvocation(job_id, node, program, options, words, tried))
        if status == SSH_FAILED:
            found = schedd.query(Selection(jobs=[job_id]), ["JobStatus"])
            if [ad.integer("JobStatus") for ad in found] != [JobStatus.RUNNING]:
                say(f"Job {job_id} is no longer running.")
    sys.exit(status)
