"""Runs transfer plug-ins as the job's user, by HTCondor's protocol, and reads their results."""

import asyncio
import errno
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...shared.agent.lifecycle import interpreter_environment
from ...shared.agent.open_files import set_mode
from ...shared.agent.types import AgentError, JobExit, SpawnError
from ...shared.attempt.launching import ad_file
from ...shared.classad import ClassAd
from ...shared.classad.limits import MAX_LENGTH
from ...shared.errors import KunturError
from ...shared.job import credentials, job_files, urls
from ...shared.job.arguments import job_environment
from ...shared.job.output_names import umask_of
from ...shared.storage import plugin_ads
from ...shared.storage.plugin_ads import Fields
from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.concurrency import run_to_completion
from ...shared.transfer.user_files import FileOperation, UserFiles, with_retries
from .helpers import HelperProcess

BUILT_IN = ""  # in place of a plug-in's path

_BUILT_IN_MODULE = f"{plugin_ads.__package__}.plugin"
# Of the job's environment, the built-in plug-in gets only these. Others could break its Python.
_NETWORK_VARIABLES = (*urls.NETWORK_VARIABLES, "pelican_federation_discoveryurl")
_USUAL_LIFETIME_SECONDS = 72000
_DESCRIBING_SECONDS = 20
_LEAVING_SECONDS = 2
_MAX_ERROR_CHARACTERS = 500


class PluginResult(NamedTuple):
    """What became of one request."""

    ad: ClassAd  # as the plug-in wrote it
    error: str = ""  # without secrets; empty after a success
    number: int = 0  # an errno, an HTTP status, or the plug-in's exit status
    may_pass: bool | None = False  # None: the plug-in does not say


class PluginRun(NamedTuple):
    """How one run of a plug-in ended."""

    name: str
    ended: JobExit | None  # None: it ran for too long
    said: str  # the last line of its stderr

    @property
    def has_succeeded(self) -> bool:
        return self.ended is not None and self.ended.code == 0

    def failure(self, problem: str = "") -> PluginResult:
        if self.ended is None:
            reason = f"{self.name} did not end within MAX_FILE_TRANSFER_PLUGIN_LIFETIME"
            return PluginResult(ClassAd(), reason, errno.ETIMEDOUT)
        code = self.ended.code
        how = (
            f"was killed by signal {self.ended.signal}"
            if code is None
            else f"exited with status {code}"
        )
        reason = ": ".join(filter(None, [f"{self.name} {how}", problem, self.said]))
        return PluginResult(ClassAd(), reason, code or errno.EIO, None)


def results_of(
    requests: Sequence[Fields], ads: Sequence[ClassAd], run: PluginRun
) -> list[PluginResult]:
    """Match a plug-in's result ads to the requests. Nothing succeeds without an ad that says so."""
    by_url = {ad.string("TransferUrl"): ad for ad in ads}
    matched = [by_url.get(str(request["Url"])) for request in requests]
    if len(ads) == len(requests) and any(ad is None for ad in matched):
        matched = list(ads)  # it has rewritten its URLs
    failed = [ad for ad in ads if not ad.boolean("TransferSuccess")]

    def result(ad: ClassAd | None) -> PluginResult:
        if ad is None and not failed:
            return run.failure("it reported nothing of this file")
        if ad is None or not ad.boolean("TransferSuccess"):
            return _reported_failure(failed[0] if ad is None else ad, run)
        return PluginResult(ad) if run.has_succeeded or failed else run.failure()

    return list(map(result, matched))


def _reported_failure(ad: ClassAd, run: PluginRun) -> PluginResult:
    usual = run.failure("it reported a failure")
    may_pass = ad.boolean("TransferRetryable") if "TransferRetryable" in ad else None
    for details in ad.elements("TransferErrorData"):
        if isinstance(details, ClassAd) and "Retryable" in details:
            may_pass = details.integer("Retryable", -1) >= 0
    number = ad.integer("TransferErrorCode", usual.number) % 2**31
    return PluginResult(ad, ad.string("TransferError") or usual.error, number, may_pass)


class Plugins:
    """One attempt's plug-ins: the job's own, then its machine's, and then the built-in one."""

    def __init__(
        self, files: UserFiles, helper: HelperProcess, job: ClassAd, slot: ClassAd, scratch: str
    ) -> None:
        self.folder = f"{scratch}/{credentials.URLS_FOLDER}"
        self.environment = job_environment(job)
        self.authorities = ""  # PEM text that the built-in plug-in trusts
        self._files = files
        self._helper = helper
        self._job = job
        self._scratch = scratch
        self._lifetime = slot.integer(urls.PLUGIN_LIFETIME, _USUAL_LIFETIME_SECONDS)
        self._own = {
            s: f"{scratch}/{entry.name}" for s, entry in job_files.own_plugins(job).items()
        }
        self._slot = slot
        self._takes_many = {BUILT_IN: True}

    def program_for(self, url: str) -> str:
        scheme = urls.scheme_of(url)
        if scheme in self._own:
            return self._own[scheme]
        if scheme in urls.S3_SCHEMES and urls.s3_files(self._job):
            return BUILT_IN
        # Read each time, since a restarted startd adopts jobs before it has probed its plug-ins.
        return job_files.parse_plugins(self._slot.string(urls.SITE_PLUGINS)).get(scheme, BUILT_IN)

    async def run(
        self, program: str, requests: Sequence[Fields], uploads: bool
    ) -> list[PluginResult]:
        """A result for each request. Only the machine's own trouble is raised."""
        agent = self._files.agent
        try:
            await with_retries(lambda: agent.make_folders(self.folder, 0o700))
            if program not in self._takes_many:
                self._takes_many[program] = await self._describe(program)
            if self._takes_many[program]:
                results = await self._run_for_all(program, requests, uploads)
            else:
                results = [await self._run_for_one(program, each, uploads) for each in requests]
        except AgentError:
            raise
        except OSError as error:
            doing = "start" if isinstance(error, SpawnError) else "prepare"
            reason = f"cannot {doing} {_name_of(program)}: {error.strerror or error}"
            results = [PluginResult(ClassAd(), reason, error.errno or errno.EIO)] * len(requests)
        return [each._replace(error=self._public(each.error)) for each in results]

    async def clean_up(self) -> None:
        with suppress(OSError):
            await self._files.agent.remove_tree(self.folder)

    async def _describe(self, program: str) -> bool:
        """Whether it takes many files. HTCondor does not ask a job's own, which may not answer."""
        if program in self._own.values():
            await self._files.use_each([FileOperation(program, lambda file: set_mode(file, 0o755))])
        await self._execute(program, ["-classad"], _DESCRIBING_SECONDS)
        with suppress(KunturError):
            for description in await self._read_ads("stdout"):
                if "SupportedMethods" in description:
                    return plugin_ads.takes_many_files(description)
        return True

    async def _run_for_all(
        self, program: str, requests: Sequence[Fields], uploads: bool
    ) -> list[PluginResult]:
        infile, outfile = f"{self.folder}/requests", f"{self.folder}/results"
        await self._files.agent.write_file(infile, plugin_ads.encode(requests), 0o600)
        await self._files.agent.write_file(outfile, b"", 0o600)
        arguments = ["-infile", infile, "-outfile", outfile, *["-upload"] * uploads]
        run = await self._execute(program, arguments, self._lifetime)
        try:
            return results_of(requests, await self._read_ads("results"), run)
        except KunturError:  # the parser's message could quote a secret
            return [run.failure("its results are not ClassAds")] * len(requests)

    async def _run_for_one(self, program: str, request: Fields, uploads: bool) -> PluginResult:
        ends = [str(request["Url"]), str(request["LocalFileName"])]
        run = await self._execute(program, ends[::-1] if uploads else ends, self._lifetime)
        return PluginResult(ClassAd()) if run.has_succeeded else run.failure()

    async def _execute(self, program: str, arguments: list[str], seconds: int) -> PluginRun:
        if program == BUILT_IN:
            argv = [sys.executable, "-P", "-X", "utf8", "-m", _BUILT_IN_MODULE, *arguments]
        else:
            argv = [program, *arguments]
        outputs = {name: f"{self.folder}/{name}" for name in ("stdout", "stderr")}
        env, ended = await self._environment_for(program), None
        self._helper.stop()  # an earlier startd may have left one running
        try:
            await self._helper.start_in_folder(argv, env, umask_of(self._job), **outputs)
            with suppress(TimeoutError):
                ended = await asyncio.wait_for(self._helper.wait(), seconds)
        except asyncio.CancelledError:
            await run_to_completion(self._let_leave())
            raise
        finally:
            self._helper.stop()
        said = await self._files.use(FileOperation(outputs["stderr"], _last_line))
        return PluginRun(_name_of(program), ended, said)

    async def _let_leave(self) -> None:
        """Give it a moment to remove what it has half written."""
        self._helper.signal(signal.SIGTERM)
        with suppress(OSError):
            await asyncio.wait_for(self._helper.wait(), _LEAVING_SECONDS)

    async def _environment_for(self, program: str) -> Mapping[str, str]:
        write = self._files.agent.write_file
        if program != BUILT_IN:
            ad = f"{self.folder}/job.ad"
            await write(ad, ad_file(self._job), 0o600)
            places = {"_CONDOR_JOB_AD": ad, "_CONDOR_SCRATCH_DIR": self._scratch}
            return {"PATH": os.environ.get("PATH", os.defpath), **self.environment, **places}
        env = {n: text for n, text in self.environment.items() if n.lower() in _NETWORK_VARIABLES}
        if self.authorities:
            env[urls.AUTHORITIES_VARIABLE] = path = f"{self.folder}/authorities.pem"
            await write(path, self.authorities.encode(), 0o600)
        return env | interpreter_environment()

    async def _read_ads(self, name: str) -> list[ClassAd]:
        def read(descriptor: int) -> list[ClassAd]:
            regular_file(descriptor)
            return plugin_ads.decode(read_chunk(descriptor, 0, MAX_LENGTH).data, name)

        return await self._files.use(FileOperation(f"{self.folder}/{name}", read))

    def _public(self, error: str) -> str:
        """Anyone can read a hold reason, and a plug-in may repeat any part of its URL."""
        if not error:
            return ""
        error = urls.without_secrets(error)
        for secret in urls.secrets_of(self._job).values():
            for part in (secret, *secret.replace("=", ":").replace("&", ":").split(":")):
                error = error.replace(part, "...") if len(part) >= 6 else error
        return " ".join(error.split())[:_MAX_ERROR_CHARACTERS] or "it failed"


def _name_of(program: str) -> str:
    return f"the plug-in {os.path.basename(program)}" if program else "the transfer program"


def _last_line(descriptor: int) -> str:
    start = max(0, regular_file(descriptor).st_size - 2**14)
    lines = read_chunk(descriptor, start, 2**14).data.decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else ""
