"""Rules for what a job asks of a machine, and which machines it prefers."""

from ...classad import ClassAd, references
from ...config.settings import schedd as schedd_settings
from ...config.settings import submit as settings
from ...job import sweeps
from ...job.requests import default_attribute
from ...job.status import Universe
from .. import keys, values
from ..draft import JobDraft, Rule
from ..values import Expression, SubmitError

_DEFAULTS = (
    (keys.REQUEST_CPUS, settings.JOB_DEFAULT_REQUESTCPUS),
    (keys.REQUEST_MEMORY, settings.JOB_DEFAULT_REQUESTMEMORY),
    (keys.REQUEST_DISK, settings.JOB_DEFAULT_REQUESTDISK),
)
_RETRY_REQUESTS = (
    ("RequestMemory", keys.MEMORY_INCREASE, keys.MEMORY_MAX),
    ("RequestDisk", keys.DISK_INCREASE, keys.DISK_MAX),
)
_NEXT_AUTO_MEMORY = Expression(
    f"max({{RequestMemory * 2, MY.MemoryUsage * 5 / 4, MY.{sweeps.LEARNED_MEMORY}}})"
)
_GPU_BOUNDS = (
    (keys.GPUS_MIN_CAPABILITY, "Capability", ">="),
    (keys.GPUS_MAX_CAPABILITY, "Capability", "<="),
    (keys.GPUS_MIN_MEMORY, "GlobalMemoryMb", ">="),
    (keys.GPUS_MIN_RUNTIME, "MaxSupportedVersion", ">="),
)


def requests(job: JobDraft) -> None:
    for key, setting in _DEFAULTS:
        request = job[key]
        if request is None and (default := job.setting(setting)):
            try:
                request = key.kind(default)
            except SubmitError as error:
                location = job.submission.config.source(setting.name)
                raise SubmitError(f"{setting.name}: {error.problem}", location) from None
            if key is not keys.REQUEST_CPUS and request.lower() not in ("undefined", "auto"):
                job.set(default_attribute(key.attribute), request)
        if request and request.lower() == "auto":
            request = _auto_memory(job, key)
        job.set(key.attribute, None if request == "undefined" else request)


def _auto_memory(job: JobDraft, key: keys.SubmitKey[Expression]) -> Expression:
    """The request for `auto`. It reads attributes that the schedd sets on the whole cluster."""
    if key is not keys.REQUEST_MEMORY:
        raise job.error(key, f"{key.name} cannot be auto; only request_memory can")
    if job.value("JobUniverse") == Universe.PARALLEL:
        raise job.error(key, "request_memory = auto cannot be used in the parallel universe")
    job.set(sweeps.AUTO_MEMORY, True)
    start = job[keys.AUTO_MEMORY_START] or job.setting(schedd_settings.AUTO_MEMORY_START)
    learned = f"MY.{sweeps.LEARNED_MEMORY} ?: {start}"
    return Expression(f"min({{{learned}, MY.MaxRequestMemory, MY.{sweeps.LARGEST_MEMORY}}})")


def retry_requests(job: JobDraft) -> None:
    for request, increase_key, max_key in _RETRY_REQUESTS:
        increase, maximum = job[increase_key], job[max_key]
        if request == "RequestMemory" and _is_auto(job):
            cap = (
                job[keys.AUTO_MEMORY_MAX] or maximum or job.setting(schedd_settings.AUTO_MEMORY_MAX)
            )
            maximum = Expression(cap)
            if not increase and not job.text("RetryRequestMemory"):
                increase = _NEXT_AUTO_MEMORY
        elif (increase is None) != (maximum is None):
            problem = f"{increase_key.name} and {max_key.name} need each other"
            raise job.error(max_key if increase is None else increase_key, problem)
        if increase and increase.isdigit():
            increase = values.expression(f"{request} + {increase}")
        job.set(increase_key.attribute, increase)
        job.set(max_key.attribute, maximum)


def _is_auto(job: JobDraft) -> bool:
    if job.text(sweeps.AUTO_MEMORY):
        return True
    for key in (keys.AUTO_MEMORY_START, keys.AUTO_MEMORY_MAX):
        if job[key]:
            job.warn(key, f"{key.name} has no effect without request_memory = auto")
    return False


def custom(macro: str, resource: str) -> Rule:
    """The rule for `request_<name>`: an amount, or a pattern for the machine's own string."""

    def kind(text: str) -> Expression:
        return values.expression(text) if text.startswith('"') else values.amount(text)

    return lambda job: job.set(f"Request{resource}", job.macro(macro, kind))


def gpus(job: JobDraft) -> None:
    count = job[keys.REQUEST_GPUS]
    if count is None and job.text("RequestGPUs") is None:
        return
    job.set("RequestGPUs", None if count == "undefined" else count)
    own = job[keys.REQUIRE_GPUS]
    mentioned = references(ClassAd(), [own])[1] if own else set()
    clauses = []
    for key, name, comparison in _GPU_BOUNDS:
        job.set(key.attribute, bound := job[key])
        if bound and name.lower() not in mentioned:
            clauses.append(f"{name} {comparison} {key.attribute}")
    if own:
        clauses.insert(0, f"({own})" if clauses else own)
    job.set("RequireGPUs", Expression(" && ".join(clauses)) or None)


def rank(job: JobDraft) -> None:
    own = job[keys.RANK] or job.setting(settings.DEFAULT_RANK)
    added = job.setting(settings.APPEND_RANK)
    text = f"({own}) + ({added})" if own and added else own or added or "0.0"
    job.set("Rank", Expression(text))
