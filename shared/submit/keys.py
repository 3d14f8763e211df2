"""Declares every submit key. The table in docs/reference/submit.md is generated from this."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..job import crontab, dependencies, reuse, sweeps
from ..job.validation import MAX_RECIPIENTS, is_address, recipients
from . import values as kinds
from .values import amount, boolean, duration, expression, integer, text

T = TypeVar("T")

_DEFAULT_CANARIES = 3

KEYS: list["SubmitKey[Any]"] = []
BY_NAME: dict[str, "SubmitKey[Any]"] = {}


class SubmitKey(Generic[T]):
    """A command of the submit language, such as `request_memory`.

    `names` are its spellings, the usual one first; the first that is set wins. `kind` is a function
    of `values` that converts its text. A `direct` key needs no rule: its value becomes its
    attribute.
    """

    __slots__ = ("attribute", "direct", "help", "kind", "name", "names", "spellings")

    def __init__(
        self, names: str, kind: Callable[[str], T], attribute: str, help: str, direct: bool = False
    ) -> None:
        self.names = names.split()
        self.name = self.names[0]
        self.spellings = [name.lower() for name in self.names]
        self.kind = kind
        self.attribute = attribute
        self.help = help
        self.direct = direct
        KEYS.append(self)
        BY_NAME.update(dict.fromkeys(self.spellings, self))


def _direct(names: str, kind: Callable[[str], object], attribute: str, help: str) -> SubmitKey[Any]:
    """Declare a key that is copied to an attribute, whose name also works as the key."""
    known = attribute.lower() in names.lower().split()
    names = names if known else f"{names} {attribute}"
    return SubmitKey(names, kind, attribute, help, direct=True)


def _comma_names(value: str) -> str:
    return ",".join(kinds.names(value))


def _boolean_or_auto(value: str) -> bool | str:
    return "auto" if value.lower() == "auto" else boolean(value)


def _addresses(value: str) -> str:
    value = value.replace("<", "").replace(">", "")  # templates write <ann@example.org>
    names = recipients(value)
    if len(names) > MAX_RECIPIENTS or not all(map(is_address, names)):
        raise kinds.SubmitError(
            f"expected up to {MAX_RECIPIENTS} addresses such as ann@example.org"
        )
    return value


def _canaries(value: str) -> int:
    number = _DEFAULT_CANARIES * boolean(value) if value.isalpha() else integer(value)
    if not 0 <= number <= sweeps.MAX_CANARIES:
        raise kinds.SubmitError(f"expected true, false or up to {sweeps.MAX_CANARIES} jobs")
    return number


def _reuse(value: str) -> bool | str:
    try:
        return reuse.REFRESH if value.lower() == reuse.REFRESH else boolean(value)
    except kinds.SubmitError:
        raise kinds.SubmitError("expected true, false or refresh") from None


def _positive_mebibytes(value: str) -> int:
    size = kinds.mebibytes(value)
    if not size.isdecimal() or not int(size):
        raise kinds.SubmitError("expected a size above zero, such as 512M or 2GB")
    return int(size)


def _cron(name: str, attribute: str, help: str) -> None:
    def field(value: str) -> str:
        try:
            crontab.parse_field(attribute, value)
        except crontab.CrontabError as error:
            raise kinds.SubmitError(str(error)) from None
        return value

    _direct(name, field, attribute, help)


def _sizes(size: Callable[[str], kinds.Expression]) -> Callable[[str], kinds.Expression]:
    def listed(value: str) -> kinds.Expression:
        entries = [value] if "(" in value else value.split(",")
        return expression("{" + ",".join(size(entry.strip()) for entry in entries) + "}")

    return listed


def _comma_paths(value: str) -> str:
    return ",".join(kinds.paths(value))


_TRANSFER_MODES = {
    "yes": "YES",
    "no": "NO",
    "if_needed": "IF_NEEDED",
    "true": "YES",
    "false": "NO",
    "always": "YES",
    "never": "NO",
}
_TRANSFER_TIMES = {time.lower(): time for time in ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")}
_NOTIFICATIONS = {"never": 0, "always": 1, "complete": 2, "error": 3, "start": 4}

# fmt: off
# The program
UNIVERSE = SubmitKey("universe JobUniverse", text, "JobUniverse",
    "How the job runs: `vanilla` (the default), `standard`, `java`, `container`, `parallel`, `mpi`"
    " or `pvm`. With `local` or `scheduler` it runs on the submit host.")
EXECUTABLE = SubmitKey("executable", text, "Cmd",
    "The program to run, relative to the current folder. PATH is not searched.")
SHELL = SubmitKey("shell", kinds.shell_command, "Cmd",
    "A command line for `/bin/sh`, in place of `executable`.")
ARGUMENTS = SubmitKey("arguments args", kinds.argument_list, "Arguments",
    "The program's arguments, in either quoting style.")
ENVIRONMENT = SubmitKey("environment env", kinds.variables, "Environment",
    "The job's environment variables, in either quoting style.")
GETENV = SubmitKey("getenv get_env", text, "Environment",
    "Which of the submitter's environment variables to copy: `true` for all, or a list such as "
    "`LAB_*, !LAB_KEY`.")
INITIALDIR = SubmitKey("initialdir Iwd initial_dir job_iwd", text, "Iwd",
    "The folder that inputs, outputs and the log are relative to.")
INPUT = SubmitKey("input stdin", text, "In", "The file for standard input.")
OUTPUT = SubmitKey("output stdout", text, "Out", "The file for standard output.")
ERROR = SubmitKey("error stderr", text, "Err", "The file for standard error.")
LOG = SubmitKey("log UserLog", text, "UserLog", "The file for the job's event log.")
_direct("log_xml", boolean, "UserLogUseXML", "Write the event log as XML.")
_direct("submit_event_notes", text, "SubmitEventNotes", "A note for the log's submit event.")
_direct("submit_event_user_notes", text, "SubmitEventUserNotes", "A second note for that event.")
_direct("batch_name", kinds.unquoted, "JobBatchName", "The name that `condor_q` groups by.")
_direct("batch_id", kinds.unquoted, "JobBatchId", "An id that the jobs of a batch share.")
_direct("description", text, "JobDescription", "Text that is shown in place of the job's command.")
HOLD = SubmitKey("hold", boolean, "JobStatus", "Queue the job as held.")
PRIORITY = SubmitKey("priority prio JobPrio", integer, "JobPrio",
    "Among one user's jobs, a higher priority runs first. Default 0.")
_direct("max_materialize", kinds.positive, "JobMaterializeLimit",
    "The most jobs of the cluster in the queue at once.")
_direct("max_idle materialize_max_idle", kinds.positive, "JobMaterializeMaxIdle",
    "The most idle jobs of the cluster in the queue at once.")
PYTHON_ENVIRONMENT = SubmitKey("python_environment", text, "PythonEnvironment",
    "A `requirements.txt`, `pyproject.toml` or conda `environment.yml`. It is resolved at submit, "
    "and the jobs run in [that environment](../users/python-environments.md).")
COPY_TO_SPOOL = SubmitKey("copy_to_spool", boolean, "CopyToSpool",
    "Copy the executable and inputs at submit, so that later edits do not reach the jobs.")
SKIP_FILECHECKS = SubmitKey("skip_filechecks", boolean, "",
    "Do not check inputs and outputs at submit.")
ALLOW_CRLF_SCRIPT = SubmitKey("allow_crlf_script", boolean, "",
    "Accept a script whose `#!` line has a Windows line ending.")

# Resources and matching
REQUEST_CPUS = SubmitKey("request_cpus RequestCpus", amount, "RequestCpus",
    "The cores that the job needs. Default 1.")
REQUEST_MEMORY = SubmitKey("request_memory RequestMemory", kinds.mebibytes, "RequestMemory",
    "The memory that the job needs: a number of MiB, a size with K, M, G or T, an expression, or "
    "[`auto`](../users/sweeps.md). Default 128.")
AUTO_MEMORY_START = SubmitKey("auto_memory_start", _positive_mebibytes, "RequestMemory",
    "With `request_memory = auto`, the request until the jobs' real use is known.")
AUTO_MEMORY_MAX = SubmitKey("auto_memory_max", _positive_mebibytes, "MaxRequestMemory",
    "With `request_memory = auto`, the most that the job may ask for.")
REQUEST_DISK = SubmitKey("request_disk RequestDisk", kinds.kibibytes, "RequestDisk",
    "The disk that the job needs: a number of KiB, a size with K, M, G or T, or an expression.")
REQUIREMENTS = SubmitKey("requirements", expression, "Requirements", "What a machine must satisfy.")
RANK = SubmitKey("rank preferences", expression, "Rank",
    "Of the machines that match, the job prefers the one with the highest rank.")
IMAGE_SIZE = SubmitKey("image_size ImageSize", kinds.fixed_kibibytes, "ImageSize",
    "A first estimate of memory use, in KiB.")
DISK_USAGE = SubmitKey("disk_usage DiskUsage", kinds.fixed_kibibytes, "DiskUsage",
    "A first estimate of disk use, in KiB.")
_direct("coresize core_size", integer, "CoreSize", "The largest core file, in bytes.")

# File transfer
SHOULD_TRANSFER = SubmitKey("should_transfer_files ShouldTransferFiles",
    kinds.one_of(_TRANSFER_MODES), "ShouldTransferFiles",
    "Whether to send the job's files to the machine: `YES` or `ALWAYS`, `NO` for a shared file "
    "system, or `IF_NEEDED` (the default).")
WHEN_TO_TRANSFER = SubmitKey("when_to_transfer_output WhenToTransferOutput",
    kinds.one_of(_TRANSFER_TIMES), "WhenToTransferOutput",
    "When outputs come back: `ON_EXIT` (the default), `ON_EXIT_OR_EVICT` or `ON_SUCCESS`.")
TRANSFER_EXECUTABLE = SubmitKey("transfer_executable TransferExecutable", boolean,
    "TransferExecutable", "`false` if the program is already on the machine.")
INPUT_FILES = SubmitKey("transfer_input_files TransferInputFiles", kinds.paths, "TransferInput",
    "The files, folders and URLs to send. `dir/` sends a folder's contents.")
OUTPUT_FILES = SubmitKey("transfer_output_files TransferOutputFiles", kinds.paths, "TransferOutput",
    'The files to bring back, or `""` for none. By default, new and changed files come back.')
OUTPUT_REMAPS = SubmitKey("transfer_output_remaps TransferOutputRemaps", kinds.unquoted,
    "TransferOutputRemaps", 'Where outputs go, as `"name = path; name = URL"`.')
_direct("preserve_relative_paths", boolean, "PreserveRelativePaths",
    "Keep the folders in the relative paths of transferred files.")
TRANSFER_INPUT = SubmitKey("transfer_input TransferIn", boolean, "TransferIn",
    "`false` if `input` is a path on the machine.")
TRANSFER_OUTPUT = SubmitKey("transfer_output TransferOut", boolean, "TransferOut",
    "`false` if `output` is a path on the machine.")
TRANSFER_ERROR = SubmitKey("transfer_error TransferErr", boolean, "TransferErr",
    "`false` if `error` is a path on the machine.")
STREAM_INPUT = SubmitKey("stream_input StreamIn", boolean, "StreamIn",
    "Send `input` as the job runs.")
STREAM_OUTPUT = SubmitKey("stream_output StreamOut", boolean, "StreamOut",
    "Write `output` as the job runs.")
STREAM_ERROR = SubmitKey("stream_error StreamErr", boolean, "StreamErr",
    "Write `error` as the job runs.")

# Policy
MAX_RETRIES = SubmitKey("max_retries JobMaxRetries", integer, "JobMaxRetries",
    "How many times to run a failing job again.")
CANARY = SubmitKey("canary", _canaries, sweeps.CANARY_JOBS,
    "Run this many jobs first, and [hold the rest](../users/sweeps.md) if they all fail in the "
    "same way.")
AFTER_CLUSTERS = _direct("after_clusters", kinds.cluster_ids, dependencies.AFTER_CLUSTERS,
    "Start only once these clusters [have succeeded](#waiting-for-other-clusters).")
REUSE_RESULTS = SubmitKey("reuse_results", _reuse, reuse.REUSE_RESULTS,
    "`true` to [put back the outputs](../users/reusing-results.md) of your earlier job with the "
    "same program and inputs, in place of a run. `refresh` runs the job, and saves its result.")
SKIP_IF_DATAFLOW = _direct("skip_if_dataflow", boolean, reuse.SKIP_IF_DATAFLOW,
    "[Skip the job](reusing-results.md#skip_if_dataflow) if its `transfer_output_files` are newer "
    "than its inputs.")
RETRY_UNTIL = SubmitKey("retry_until", expression, "OnExitRemove",
    "An exit code or a condition that ends the retries.")
SUCCESS_EXIT_CODE = SubmitKey("success_exit_code JobSuccessExitCode", integer, "JobSuccessExitCode",
    "The exit code that means success. Default 0.")
ON_EXIT_REMOVE = SubmitKey("on_exit_remove OnExitRemove", expression, "OnExitRemove",
    "If false when the job exits, it runs again.")
ON_EXIT_HOLD = SubmitKey("on_exit_hold OnExitHold", expression, "OnExitHold",
    "If true when the job exits, it is held.")
_direct("on_exit_hold_reason", expression, "OnExitHoldReason",
    "The reason for a hold by `on_exit_hold`.")
_direct("on_exit_hold_subcode", expression, "OnExitHoldSubCode", "Its subcode.")
_direct("periodic_hold", expression, "PeriodicHold", "Hold the job when this is true.")
_direct("periodic_hold_reason", expression, "PeriodicHoldReason",
    "The reason for a hold by `periodic_hold`.")
_direct("periodic_hold_subcode", expression, "PeriodicHoldSubCode", "Its subcode.")
_direct("periodic_release", expression, "PeriodicRelease", "Release the job when this is true.")
_direct("periodic_remove", expression, "PeriodicRemove", "Remove the job when this is true.")
_direct("periodic_vacate", expression, "PeriodicVacate", "Requeue the job when this is true.")
_direct("allowed_job_duration", duration, "AllowedJobDuration",
    "Hold the job if one run, with its transfers, takes more seconds than this.")
_direct("allowed_execute_duration", duration, "AllowedExecuteDuration",
    "Hold a job whose program runs for more seconds than this.")
LEAVE_IN_QUEUE = SubmitKey("leave_in_queue LeaveJobInQueue", expression, "LeaveJobInQueue",
    "Keep a finished job in the queue while this is true.")
_direct("deferral_time", amount, "DeferralTime", "The Unix time at which to start.")
DEFERRAL_WINDOW = SubmitKey("deferral_window cron_window DeferralWindow", duration,
    "DeferralWindow", "How many seconds after its time a deferred job may still start. Default 0.")
DEFERRAL_PREP_TIME = SubmitKey("deferral_prep_time cron_prep_time DeferralPrepTime", duration,
    "DeferralPrepTime", "How many seconds before its time a deferred job is matched. Default 300.")
KILL_SIG = SubmitKey("kill_sig KillSig", kinds.signal_name, "KillSig",
    "The signal that asks the job to stop. Default SIGTERM.")
_direct("remove_kill_sig", kinds.signal_name, "RemoveKillSig", "Replaces `kill_sig` on removal.")
_direct("hold_kill_sig", kinds.signal_name, "HoldKillSig", "Replaces `kill_sig` on a hold.")
_direct("job_max_vacate_time", duration, "JobMaxVacateTime", "Seconds from `kill_sig` to SIGKILL.")
_direct("kill_sig_timeout", kinds.fixed_duration, "KillSigTimeout",
    "The older name for `job_max_vacate_time`.")
LEASE_DURATION = SubmitKey("job_lease_duration JobLeaseDuration", duration, "JobLeaseDuration",
    "Seconds for which a job keeps running while its machine cannot reach the schedd.")

# Accounting and mail
NICE_USER = SubmitKey("nice_user NiceUser", boolean, "AcctGroup", "Run only on idle machines.")
ACCOUNTING_GROUP = SubmitKey("accounting_group AcctGroup", text, "AcctGroup",
    "The group to charge.")
ACCOUNTING_USER = SubmitKey("accounting_group_user AcctGroupUser", text, "AcctGroupUser",
    "The user to charge.")
RETIREMENT_TIME = SubmitKey("max_job_retirement_time MaxJobRetirementTime", duration,
    "MaxJobRetirementTime",
    "Seconds of running that the job asks for before it gives way to preemption.")
CONCURRENCY_LIMITS = SubmitKey("concurrency_limits", kinds.names, "ConcurrencyLimits",
    "The pool-wide limits that the job counts against, as `name` or `name:2`.")
CONCURRENCY_EXPRESSION = SubmitKey("concurrency_limits_expr", expression, "ConcurrencyLimits",
    "An expression that gives the list of `concurrency_limits`.")
NOTIFICATION = SubmitKey("notification JobNotification", kinds.one_of(_NOTIFICATIONS),
    "JobNotification", "When to send mail: `never` (the default), `complete`, `error` or `always`.")
_direct("notify_user", _addresses, "NotifyUser",
    "Where to send mail; see [Mail](../users/mail.md).")
_direct("email_attributes", _comma_names, "EmailAttributes", "Job attributes to put in mail.")

# GPUs
REQUEST_GPUS = SubmitKey("request_gpus RequestGPUs", amount, "RequestGPUs",
    "The number of GPUs that the job needs.")
REQUIRE_GPUS = SubmitKey("require_gpus RequireGPUs", expression, "RequireGPUs",
    "What each GPU must satisfy.")
GPUS_MIN_CAPABILITY = SubmitKey("gpus_minimum_capability", amount, "GPUsMinCapability",
    "The lowest compute capability that a GPU may have.")
GPUS_MAX_CAPABILITY = SubmitKey("gpus_maximum_capability", amount, "GPUsMaxCapability",
    "The highest compute capability that a GPU may have.")
GPUS_MIN_MEMORY = SubmitKey("gpus_minimum_memory", kinds.mebibytes, "GPUsMinMemory",
    "The least memory that a GPU may have.")
GPUS_MIN_RUNTIME = SubmitKey("gpus_minimum_runtime", kinds.cuda_version, "GPUsMinRuntime",
    "The CUDA version that the driver must support.")

# Other universes
MACHINE_COUNT = SubmitKey("machine_count node_count", kinds.positive, "MinHosts",
    "The number of nodes of a parallel, MPI or PVM job.")
JAR_FILES = _direct("jar_files", text, "JarFiles", "Archives for a Java job.")
JAVA_VM_ARGUMENTS = SubmitKey("java_vm_args java_vm_arguments", kinds.argument_list,
    "JavaVMArguments", "Options for the Java virtual machine.")
DOCKER_IMAGE = SubmitKey("docker_image DockerImage", kinds.unquoted, "DockerImage",
    "The Docker image to run in.")
_direct("docker_network_type", text, "DockerNetworkType", "Docker's network mode.")
_direct("docker_pull_policy", text, "DockerPullPolicy", "When Docker fetches the image.")
_direct("docker_override_entrypoint", boolean, "DockerOverrideEntrypoint",
    "Run `executable` in place of the image's entry point.")
CONTAINER_IMAGE = SubmitKey("container_image ContainerImage", kinds.unquoted, "ContainerImage",
    "The image to run in: a `docker://` address, a `.sif` file or a folder.")
_direct("container_target_dir", text, "ContainerTargetDir",
    "Where the scratch folder appears inside the container.")
_direct("transfer_container", boolean, "TransferContainer",
    "`false` if the image is already on the machine.")

# URLs and object stores
OUTPUT_DESTINATION = SubmitKey("output_destination OutputDestination", kinds.unquoted,
    "OutputDestination", "A URL beneath which the machine puts all outputs.")
CHECKPOINT_DESTINATION = SubmitKey("checkpoint_destination CheckpointDestination", kinds.unquoted,
    "CheckpointDestination", "A URL beneath which the machine keeps the job's checkpoint.")
TRANSFER_PLUGINS = SubmitKey("transfer_plugins TransferPlugins", kinds.unquoted, "TransferPlugins",
    "The job's own programs for URLs, as `scheme, scheme = program; scheme = program`.")
_direct("url_retry_time", duration, "UrlRetryTime",
    "Seconds for which a failing URL is tried again: by default 30, or more after a long run.")
S3_KEY_ID_FILE = SubmitKey("aws_access_key_id_file s3_access_key_id_file gs_access_key_id_file",
    kinds.unquoted, "EC2AccessKeyId", "A file that holds the id of the key for S3 URLs.")
S3_SECRET_KEY_FILE = SubmitKey(
    "aws_secret_access_key_file s3_secret_access_key_file gs_secret_access_key_file",
    kinds.unquoted, "EC2SecretAccessKey", "A file that holds its secret. No machine gets it.")
S3_TOKEN_FILE = SubmitKey("aws_session_token_file s3_session_token_file", kinds.unquoted,
    "EC2SessionToken", "A file that holds the session token of a temporary key.")
S3_PROFILE = SubmitKey("aws_profile", text, "AWSProfile",
    "In place of those files, a profile in `~/.aws/credentials`. By default `AWS_PROFILE`.")
S3_REGION = SubmitKey("aws_region s3_region", text, "AWSRegion",
    "The region of the job's buckets. By default `AWS_REGION`, or `us-east-1`.")
S3_ENDPOINT = SubmitKey("aws_endpoint_url s3_endpoint_url", kinds.unquoted, "AWSEndpointUrl",
    "The server for `s3://bucket/key`, as `http://host:9000`. By default `AWS_ENDPOINT_URL`.")
S3_CA_BUNDLE = SubmitKey("aws_ca_bundle s3_ca_bundle", kinds.unquoted, "AWSCABundle",
    "A file of the authorities for an S3 server's certificate. By default `AWS_CA_BUNDLE`.")

# Checkpoints and schedules
CHECKPOINT_EXIT_CODE = SubmitKey("checkpoint_exit_code", integer, "SuccessCheckpointExitCode",
    "The exit code by which the job asks to be saved and started again.")
_direct("transfer_checkpoint_files", text, "TransferCheckpoint",
    "The files and folders of a checkpoint. By default, all that the job has made or changed.")
_direct("checkpoint_interval", kinds.signed_duration, "CheckpointInterval",
    "Seconds between a standard universe job's checkpoints. With 0 it is saved only on eviction.")
_direct("erase_output_and_error_on_restart", boolean, "EraseOutputAndErrorOnRestart",
    "If `false`, a later run adds to `output` and `error`.")
_cron("cron_minute", "CronMinute", "The minutes at which to start, as in a crontab: `0,30`, `*/5`.")
_cron("cron_hour", "CronHour", "The hours, 0 to 23, in the submit host's time zone.")
_cron("cron_day_of_month", "CronDayOfMonth", "The days, 1 to 31.")
_cron("cron_month", "CronMonth", "The months, 1 to 12.")
_cron("cron_day_of_week", "CronDayOfWeek", "The weekdays, 0 or 7 for Sunday.")

# Seldom used
DAGMAN_LOG = SubmitKey("dagman_log", text, "DAGManNodesLog", "A second event log, for a DAG.")
_direct("max_transfer_input_mb", expression, "MaxTransferInputMB",
    "Hold a job with more MiB of input than this, not counting URLs. Negative for no limit.")
_direct("max_transfer_output_mb", expression, "MaxTransferOutputMB",
    "Hold a job with more MiB of output than this, not counting streamed output.")
_direct("public_input_files", _comma_paths, "PublicInputFiles", "Inputs served by a web cache.")
_direct("encrypt_input_files", _comma_paths, "EncryptInputFiles", "Inputs to encrypt in transit.")
_direct("encrypt_output_files", _comma_paths, "EncryptOutputFiles",
    "Outputs to encrypt in transit.")
_direct("encrypt_execute_directory", boolean, "EncryptExecuteDirectory", "Encrypt the sandbox.")
X509_PROXY = SubmitKey("x509userproxy", text, "x509userproxy",
    "A grid proxy to [give to the job](../users/credentials.md).")
USE_X509_PROXY = SubmitKey("use_x509userproxy UseX509UserProxy", boolean, "x509userproxy",
    "Give the job the proxy in `$X509_USER_PROXY`, or else in `/tmp/x509up_uUID`.")
SCITOKENS_FILE = SubmitKey("scitokens_file ScitokensFile", text, "ScitokensFile",
    "A file with a bearer token to [give to the job](../users/credentials.md).")
USE_SCITOKENS = SubmitKey("use_scitokens use_scitoken UseScitokens", _boolean_or_auto,
    "ScitokensFile", "Give the job your usual token file. With `auto`, you need not have one.")
OAUTH_SERVICES = _direct("use_oauth_services", _comma_names, "OAuthServicesNeeded",
    "Tokens for the pool to fetch. **Refused**; use `scitokens_file`.")
_direct("noop_job", expression, "IsNoopJob", "If true, finish at once without running.")
_direct("noop_job_exit_code", expression, "NoopJobExitCode",
    "The exit code of a `noop_job`. Default 0.")
_direct("noop_job_exit_signal", expression, "NoopJobExitSignal", "The exit signal of a `noop_job`.")
_direct("remote_initialdir", text, "RemoteIwd",
    "The folder on the machine in which the program starts. It must exist. Inputs, outputs and the "
    "standard files stay where they would be without it, and a relative path starts there too.")
_direct("want_io_proxy", boolean, "WantIOProxy", "Let the job use `condor_chirp`.")
_direct("stack_size", integer, "StackSize",
    "The stack limit in bytes, at least 1 MiB. By default there is none.")
_direct("retry_request_memory", _sizes(kinds.mebibytes), "RetryRequestMemory",
    "Larger requests, such as `4GB, 16GB`. A job that runs out of memory runs again with the next "
    "one, instead of being held.")
MEMORY_INCREASE = SubmitKey("retry_request_memory_increase", kinds.mebibytes, "NextRequestMemory",
    "In place of such a list, a size to add each time, or an expression such as `RequestMemory*2`.")
MEMORY_MAX = SubmitKey("retry_request_memory_max", kinds.mebibytes, "MaxRequestMemory",
    "The largest request that `retry_request_memory_increase` may reach.")
_direct("retry_request_disk", _sizes(kinds.kibibytes), "RetryRequestDisk",
    "Like `retry_request_memory`, for disk.")
DISK_INCREASE = SubmitKey("retry_request_disk_increase", kinds.kibibytes, "NextRequestDisk",
    "Like `retry_request_memory_increase`, for disk.")
DISK_MAX = SubmitKey("retry_request_disk_max", kinds.kibibytes, "MaxRequestDisk",
    "Like `retry_request_memory_max`, for disk.")
_direct("want_graceful_removal", expression, "WantGracefulRemoval",
    "On removal, send the job its signal before killing it.")
_direct("run_as_owner", boolean, "RunAsOwner", "Run in the submitter's account.")
_direct("keep_claim_idle", kinds.signed_fixed_duration, "KeepClaimIdle",
    "Seconds to keep the slot afterwards.")
_direct("next_job_start_delay", duration, "NextJobStartDelay", "Seconds until the next start.")
_direct("job_machine_attrs", text, "JobMachineAttrs",
    "Machine attributes to copy into the job at each start. `X` is recorded as `MachineAttrX0`.")
_direct("job_machine_attrs_history_length", kinds.count, "JobMachineAttrsHistoryLength",
    "For how many runs to keep those, as `MachineAttrX1` and so on. Default 1, at most 100.")
_direct("ulog_execute_attrs", text, "UserLogExecuteEventAttrs", "Attributes for the execute event.")
_direct("match_list_length", integer, "LastMatchListLength", "How many matches to record.")
_direct("manifest", boolean, "ManifestDesired", "List the job's files and environment.")
_direct("jobset", text, "JobSetName", "The set in which `htcondor jobset` finds the job.")
OUTPUT_DIRECTORY = SubmitKey("output_directory OutputDirectory", text, "OutputDirectory",
    "The folder that [outputs come back to](file-transfer.md#outputs), in place of `initialdir`.")
_direct("job_ad_information_attrs", text, "JobAdInformationAttrs",
    "Job attributes to [log after each event](event-log.md#job-attributes-in-the-log).")
# fmt: on
