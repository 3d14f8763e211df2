"""Every submit key. The reference in the docs is generated from these declarations."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..job import crontab, sweeps
from ..job.recipients import MAX_RECIPIENTS, is_address, recipients
from . import values as kinds
from .values import amount, boolean, expression, integer, text

T = TypeVar("T")

_USUAL_CANARIES = 3

KEYS: list["Key[Any]"] = []
BY_NAME: dict[str, "Key[Any]"] = {}


class Key(Generic[T]):
    """A submit key. `names` are its spellings, the usual one first; the first one set wins.

    A `direct` key needs no rule: its value becomes its attribute.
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


def _direct(names: str, kind: Callable[[str], object], attribute: str, help: str) -> None:
    """Declare a key that is copied to an attribute, whose name also works as the key."""
    known = attribute.lower() in names.lower().split()
    Key(names if known else f"{names} {attribute}", kind, attribute, help, direct=True)


def _comma_names(value: str) -> str:
    return ",".join(kinds.names(value))


def _addresses(value: str) -> str:
    value = value.replace("<", "").replace(">", "")  # templates write <ann@example.org>
    names = recipients(value)
    if len(names) > MAX_RECIPIENTS or not all(map(is_address, names)):
        raise kinds.SubmitError(
            f"expected up to {MAX_RECIPIENTS} addresses such as ann@example.org"
        )
    return value


def _canaries(value: str) -> int:
    number = _USUAL_CANARIES * boolean(value) if value.isalpha() else integer(value)
    if not 0 <= number <= sweeps.MAX_CANARIES:
        raise kinds.SubmitError(f"expected true, false or up to {sweeps.MAX_CANARIES} jobs")
    return number


def _some_mebibytes(value: str) -> int:
    size = kinds.mebibytes(value)
    if not size.isdecimal() or not int(size):
        raise kinds.SubmitError("expected a size above zero, such as 512M or 2GB")
    return int(size)


def _cron(name: str, attribute: str, help: str) -> None:
    def field(value: str) -> str:
        try:
            crontab.allowed(attribute, value)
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
UNIVERSE = Key("universe JobUniverse", text, "JobUniverse",
               "`vanilla` (default), `standard`, `java`, `container`, `parallel`, `mpi` or `pvm`; "
               "or `local` or `scheduler` to run on the submit host.")
EXECUTABLE = Key("executable", text, "Cmd",
                 "The program, relative to the current folder. PATH is not searched.")
SHELL = Key("shell", kinds.shell_command, "Cmd",
            "A command line for `/bin/sh`, in place of `executable`.")
ARGUMENTS = Key("arguments args", kinds.argument_list, "Arguments",
                "The program's arguments, in either quoting style.")
ENVIRONMENT = Key("environment env", kinds.variables, "Environment",
                  "Variables, in either quoting style.")
GETENV = Key("getenv get_env", text, "Environment",
             "`true`, or the variables to copy from the submitter, as in `LAB_*, !LAB_KEY`.")
INITIALDIR = Key("initialdir Iwd initial_dir job_iwd", text, "Iwd",
                 "The folder that inputs, outputs and the log are relative to.")
INPUT = Key("input stdin", text, "In", "The file for standard input.")
OUTPUT = Key("output stdout", text, "Out", "The file for standard output.")
ERROR = Key("error stderr", text, "Err", "The file for standard error.")
LOG = Key("log UserLog", text, "UserLog", "The event log.")
_direct("log_xml", boolean, "UserLogUseXML", "Write the event log as XML.")
_direct("submit_event_notes", text, "SubmitEventNotes", "A note for the submit event.")
_direct("submit_event_user_notes", text, "SubmitEventUserNotes", "A second note for that event.")
_direct("batch_name", kinds.unquoted, "JobBatchName", "The name that `condor_q` groups by.")
_direct("batch_id", kinds.unquoted, "JobBatchId", "An id that the jobs of a batch share.")
_direct("description", text, "JobDescription", "Shown in place of the command.")
HOLD = Key("hold", boolean, "JobStatus", "Queue the job as held.")
PRIORITY = Key("priority prio JobPrio", integer, "JobPrio",
               "Among one user's jobs, higher runs first. Default 0.")
_direct("max_materialize", kinds.positive, "JobMaterializeLimit",
        "The most jobs of the cluster in the queue at once.")
_direct("max_idle materialize_max_idle", kinds.positive, "JobMaterializeMaxIdle",
        "The most idle jobs of the cluster in the queue at once.")
SKIP_FILECHECKS = Key("skip_filechecks", boolean, "", "Do not check inputs and outputs at submit.")
ALLOW_CRLF_SCRIPT = Key("allow_crlf_script", boolean, "",
                        "Accept a script whose `#!` line has a Windows line ending.")

# Resources and matching
REQUEST_CPUS = Key("request_cpus RequestCpus", amount, "RequestCpus", "Cores. Default 1.")
REQUEST_MEMORY = Key("request_memory RequestMemory", kinds.mebibytes, "RequestMemory",
                     "MiB, a size with K, M, G or T, an expression, or [`auto`](sweeps.md). "
                     "Default 128.")
AUTO_MEMORY_START = Key("auto_memory_start", _some_mebibytes, "RequestMemory",
                        "With `auto`, the request until something is known.")
AUTO_MEMORY_MAX = Key("auto_memory_max", _some_mebibytes, "MaxRequestMemory",
                      "With `auto`, the most that the job may ask for.")
REQUEST_DISK = Key("request_disk RequestDisk", kinds.kibibytes, "RequestDisk",
                   "KiB, or a size with K, M, G or T, or an expression.")
REQUIREMENTS = Key("requirements", expression, "Requirements", "What a machine must satisfy.")
RANK = Key("rank preferences", expression, "Rank", "Among matching machines, higher is better.")
IMAGE_SIZE = Key("image_size ImageSize", kinds.fixed_kibibytes, "ImageSize",
                 "A first estimate of memory use, in KiB.")
DISK_USAGE = Key("disk_usage DiskUsage", kinds.fixed_kibibytes, "DiskUsage",
                 "A first estimate of disk use, in KiB.")
_direct("coresize core_size", integer, "CoreSize", "The largest core file, in bytes.")

# File transfer
SHOULD_TRANSFER = Key("should_transfer_files ShouldTransferFiles", kinds.one_of(_TRANSFER_MODES),
                      "ShouldTransferFiles",
                      "`YES` or `ALWAYS`, `NO` for a shared file system, `IF_NEEDED` (default).")
WHEN_TO_TRANSFER = Key("when_to_transfer_output WhenToTransferOutput",
                       kinds.one_of(_TRANSFER_TIMES), "WhenToTransferOutput",
                       "`ON_EXIT` (default), `ON_EXIT_OR_EVICT` or `ON_SUCCESS`.")
TRANSFER_EXECUTABLE = Key("transfer_executable TransferExecutable", boolean, "TransferExecutable",
                          "`false` if the program is already on the machine.")
INPUT_FILES = Key("transfer_input_files TransferInputFiles", kinds.paths, "TransferInput",
                  "Files, folders (`dir/` for the contents) and http(s) or file URLs to send.")
OUTPUT_FILES = Key("transfer_output_files TransferOutputFiles", kinds.paths, "TransferOutput",
                   'What to bring back; `""` for nothing. Default: new and changed files.')
_direct("transfer_output_remaps", kinds.unquoted, "TransferOutputRemaps",
        'Where outputs go, as `"name = path; name = path"`.')
_direct("preserve_relative_paths", boolean, "PreserveRelativePaths",
        "Keep the folders in the relative paths of transferred files.")
TRANSFER_INPUT = Key("transfer_input TransferIn", boolean, "TransferIn",
                     "`false` if `input` is a path on the machine.")
TRANSFER_OUTPUT = Key("transfer_output TransferOut", boolean, "TransferOut",
                      "`false` if `output` is a path on the machine.")
TRANSFER_ERROR = Key("transfer_error TransferErr", boolean, "TransferErr",
                     "`false` if `error` is a path on the machine.")
STREAM_INPUT = Key("stream_input StreamIn", boolean, "StreamIn", "Send `input` as the job runs.")
STREAM_OUTPUT = Key("stream_output StreamOut", boolean, "StreamOut",
                    "Write `output` as the job runs.")
STREAM_ERROR = Key("stream_error StreamErr", boolean, "StreamErr", "Write `error` as the job runs.")

# Policy
MAX_RETRIES = Key("max_retries JobMaxRetries", integer, "JobMaxRetries",
                  "How often to run a failing job again.")
CANARY = Key("canary", _canaries, sweeps.CANARY_JOBS,
             "Run this many jobs first, and [hold the rest](sweeps.md) if they all fail alike.")
RETRY_UNTIL = Key("retry_until", expression, "OnExitRemove",
                  "An exit code or a condition that ends the retries.")
SUCCESS_EXIT_CODE = Key("success_exit_code JobSuccessExitCode", integer, "JobSuccessExitCode",
                        "The exit code that means success. Default 0.")
ON_EXIT_REMOVE = Key("on_exit_remove OnExitRemove", expression, "OnExitRemove",
                     "If false when the job exits, it runs again.")
ON_EXIT_HOLD = Key("on_exit_hold OnExitHold", expression, "OnExitHold",
                   "If true when the job exits, it is held.")
_direct("on_exit_hold_reason", expression, "OnExitHoldReason", "The reason for that hold.")
_direct("on_exit_hold_subcode", expression, "OnExitHoldSubCode", "The subcode of that hold.")
_direct("periodic_hold", expression, "PeriodicHold", "Hold the job when this is true.")
_direct("periodic_hold_reason", expression, "PeriodicHoldReason", "The reason for that hold.")
_direct("periodic_hold_subcode", expression, "PeriodicHoldSubCode", "The subcode of that hold.")
_direct("periodic_release", expression, "PeriodicRelease", "Release the job when this is true.")
_direct("periodic_remove", expression, "PeriodicRemove", "Remove the job when this is true.")
_direct("periodic_vacate", expression, "PeriodicVacate", "Requeue the job when this is true.")
_direct("allowed_job_duration", amount, "AllowedJobDuration",
        "Hold a run, transfers included, that takes more seconds than this.")
_direct("allowed_execute_duration", amount, "AllowedExecuteDuration",
        "Hold a job whose program runs for more seconds than this.")
LEAVE_IN_QUEUE = Key("leave_in_queue LeaveJobInQueue", expression, "LeaveJobInQueue",
                     "Keep a finished job in the queue while this is true.")
_direct("deferral_time", amount, "DeferralTime", "The Unix time at which to start.")
DEFERRAL_WINDOW = Key("deferral_window cron_window DeferralWindow", amount, "DeferralWindow",
                      "How many seconds late it may start. Default 0.")
DEFERRAL_PREP_TIME = Key("deferral_prep_time cron_prep_time DeferralPrepTime", amount,
                         "DeferralPrepTime", "How many seconds early to match. Default 300.")
KILL_SIG = Key("kill_sig KillSig", kinds.signal_name, "KillSig",
               "The signal that asks the job to stop. Default SIGTERM.")
_direct("remove_kill_sig", kinds.signal_name, "RemoveKillSig", "That signal, on removal.")
_direct("hold_kill_sig", kinds.signal_name, "HoldKillSig", "That signal, on a hold.")
_direct("job_max_vacate_time", amount, "JobMaxVacateTime", "Seconds from that signal to SIGKILL.")
_direct("kill_sig_timeout", kinds.count, "KillSigTimeout", "The older name for the same delay.")
LEASE_DURATION = Key("job_lease_duration JobLeaseDuration", amount, "JobLeaseDuration",
                     "Seconds that a job keeps running out of touch with its schedd.")

# Accounting and mail
NICE_USER = Key("nice_user NiceUser", boolean, "AcctGroup", "Run only on idle machines.")
ACCOUNTING_GROUP = Key("accounting_group AcctGroup", text, "AcctGroup", "The group to charge.")
ACCOUNTING_USER = Key("accounting_group_user AcctGroupUser", text, "AcctGroupUser",
                      "The user to charge.")
RETIREMENT_TIME = Key("max_job_retirement_time MaxJobRetirementTime", amount,
                      "MaxJobRetirementTime", "Seconds that a job may run on when preempted.")
CONCURRENCY_LIMITS = Key("concurrency_limits", kinds.names, "ConcurrencyLimits",
                         "Pool-wide counters that the job uses, as `name` or `name:2`.")
CONCURRENCY_EXPRESSION = Key("concurrency_limits_expr", expression, "ConcurrencyLimits",
                             "An expression that gives that list.")
NOTIFICATION = Key("notification JobNotification", kinds.one_of(_NOTIFICATIONS), "JobNotification",
                   "When to send mail: `never` (default), `complete`, `error` or `always`.")
_direct("notify_user", _addresses, "NotifyUser", "Where to send it; see [Mail](mail.md).")
_direct("email_attributes", _comma_names, "EmailAttributes", "Attributes to put in it.")

# GPUs
REQUEST_GPUS = Key("request_gpus RequestGPUs", amount, "RequestGPUs", "GPUs.")
REQUIRE_GPUS = Key("require_gpus RequireGPUs", expression, "RequireGPUs",
                   "What each GPU must satisfy.")
GPUS_MIN_CAPABILITY = Key("gpus_minimum_capability", amount, "GPUsMinCapability",
                          "The lowest compute capability.")
GPUS_MAX_CAPABILITY = Key("gpus_maximum_capability", amount, "GPUsMaxCapability",
                          "The highest compute capability.")
GPUS_MIN_MEMORY = Key("gpus_minimum_memory", kinds.mebibytes, "GPUsMinMemory",
                      "The least GPU memory.")
GPUS_MIN_RUNTIME = Key("gpus_minimum_runtime", kinds.cuda_version, "GPUsMinRuntime",
                       "The CUDA version that the driver must support.")

# Other universes
MACHINE_COUNT = Key("machine_count node_count", kinds.positive, "MinHosts",
                    "Nodes of a parallel, MPI or PVM job.")
_direct("jar_files", text, "JarFiles", "Archives for a Java job.")
JAVA_VM_ARGUMENTS = Key("java_vm_args java_vm_arguments", kinds.argument_list, "JavaVMArguments",
                        "Options for the Java virtual machine.")
DOCKER_IMAGE = Key("docker_image DockerImage", kinds.unquoted, "DockerImage", "A Docker image.")
_direct("docker_network_type", text, "DockerNetworkType", "Docker's network mode.")
_direct("docker_pull_policy", text, "DockerPullPolicy", "When Docker fetches the image.")
_direct("docker_override_entrypoint", boolean, "DockerOverrideEntrypoint",
        "Run `executable` in place of the image's entry point.")
CONTAINER_IMAGE = Key("container_image ContainerImage", kinds.unquoted, "ContainerImage",
                      "A `docker://` image, a `.sif` file or a folder.")
_direct("container_target_dir", text, "ContainerTargetDir", "Where the scratch folder appears.")
_direct("transfer_container", boolean, "TransferContainer", "`false` for an image in place.")

# Checkpoints and schedules
CHECKPOINT_EXIT_CODE = Key("checkpoint_exit_code", integer, "SuccessCheckpointExitCode",
                           "The exit code by which the job asks to be saved and started again.")
_direct("transfer_checkpoint_files", text, "TransferCheckpoint",
        "A checkpoint's files and folders. Default: all that the job has made or changed.")
_direct("checkpoint_interval", expression, "CheckpointInterval",
        "Seconds between a standard universe job's checkpoints; 0 for none but on eviction.")
_direct("erase_output_and_error_on_restart", boolean, "EraseOutputAndErrorOnRestart",
        "If `false`, a later run adds to `output` and `error`.")
_direct("checkpoint_destination", text, "CheckpointDestination", "A URL for checkpoints.")
_cron("cron_minute", "CronMinute", "The minutes at which to start, as in a crontab: `0,30`, `*/5`.")
_cron("cron_hour", "CronHour", "The hours, 0 to 23, in the submit host's time zone.")
_cron("cron_day_of_month", "CronDayOfMonth", "The days, 1 to 31.")
_cron("cron_month", "CronMonth", "The months, 1 to 12.")
_cron("cron_day_of_week", "CronDayOfWeek", "The weekdays, 0 or 7 for Sunday.")

# Seldom used
DAGMAN_LOG = Key("dagman_log", text, "DAGManNodesLog", "A second event log, for a DAG.")
_direct("output_destination", text, "OutputDestination", "A URL for all outputs.")
_direct("transfer_plugins", text, "TransferPlugins", "The job's own URL handlers.")
_direct("max_transfer_input_mb", expression, "MaxTransferInputMB",
        "Hold a job with more input, URLs aside. Negative for no limit.")
_direct("max_transfer_output_mb", expression, "MaxTransferOutputMB",
        "Hold a job with more output, streamed output aside.")
_direct("public_input_files", _comma_paths, "PublicInputFiles", "Inputs served by a web cache.")
_direct("encrypt_input_files", _comma_paths, "EncryptInputFiles", "Inputs to encrypt in transit.")
_direct("encrypt_output_files", _comma_paths, "EncryptOutputFiles", "The same for outputs.")
_direct("encrypt_execute_directory", boolean, "EncryptExecuteDirectory", "Encrypt the sandbox.")
_direct("x509userproxy", text, "x509userproxy", "A grid proxy to send with the job.")
_direct("use_x509userproxy", boolean, "UseX509UserProxy", "Send the default grid proxy.")
_direct("use_scitokens", boolean, "UseScitokens", "Send a SciToken.")
_direct("scitokens_file", text, "ScitokensFile", "The SciToken to send.")
_direct("use_oauth_services", _comma_names, "OAuthServicesNeeded", "OAuth tokens to send.")
_direct("noop_job", expression, "IsNoopJob", "If true, finish at once without running.")
_direct("noop_job_exit_code", expression, "NoopJobExitCode", "The exit code then. Default 0.")
_direct("noop_job_exit_signal", expression, "NoopJobExitSignal", "Or the signal.")
_direct("skip_if_dataflow", boolean, "SkipIfDataflow", "Skip a job whose outputs are up to date.")
_direct("remote_initialdir", text, "RemoteIwd", "The working folder on the machine.")
_direct("want_io_proxy", boolean, "WantIOProxy", "Let the job use `condor_chirp`.")
_direct("stack_size", integer, "StackSize", "The stack limit in bytes, from 1 MiB. Default: none.")
_direct("retry_request_memory", _sizes(kinds.mebibytes), "RetryRequestMemory",
        "Larger requests, as in `4GB, 16GB`, to run again with in place of a hold for memory.")
MEMORY_INCREASE = Key("retry_request_memory_increase", kinds.mebibytes, "NextRequestMemory",
                      "Or a size to add each time, or an expression such as `RequestMemory*2`.")
MEMORY_MAX = Key("retry_request_memory_max", kinds.mebibytes, "MaxRequestMemory",
                 "Where that increase stops.")
_direct("retry_request_disk", _sizes(kinds.kibibytes), "RetryRequestDisk", "The same for disk.")
DISK_INCREASE = Key("retry_request_disk_increase", kinds.kibibytes, "NextRequestDisk", "Likewise.")
DISK_MAX = Key("retry_request_disk_max", kinds.kibibytes, "MaxRequestDisk", "Likewise.")
_direct("want_graceful_removal", expression, "WantGracefulRemoval", "Signal before removing.")
_direct("run_as_owner", boolean, "RunAsOwner", "Run in the submitter's account.")
_direct("keep_claim_idle", integer, "KeepClaimIdle", "Seconds to keep the slot afterwards.")
_direct("next_job_start_delay", amount, "NextJobStartDelay", "Seconds until the next start.")
_direct("job_machine_attrs", text, "JobMachineAttrs",
        "Machine attributes to record at each start: `X` as `MachineAttrX0`.")
_direct("job_machine_attrs_history_length", kinds.count, "JobMachineAttrsHistoryLength",
        "How many runs to keep them for, as `MachineAttrX1` and so on. Default 1, at most 100.")
_direct("ulog_execute_attrs", text, "UserLogExecuteEventAttrs", "Attributes for the execute event.")
_direct("match_list_length", integer, "LastMatchListLength", "How many matches to record.")
_direct("manifest", boolean, "ManifestDesired", "List the job's files and environment.")
_direct("jobset", text, "JobSetName", "The set that the job belongs to.")
_direct("output_directory", text, "OutputDirectory", "A folder for all outputs.")
_direct("job_ad_information_attrs", text, "JobAdInformationAttrs", "Attributes to log.")
_direct("copy_to_spool", boolean, "CopyToSpool", "Copy the executable at submit.")
# fmt: on
