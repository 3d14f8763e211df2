"""The submit file of `condor_dagman` itself, and the checks before a DAG is queued."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ...shared.classad import literal
from ...shared.config import Config
from ...shared.config.settings import dagman as settings
from ...shared.environments.indexes import save_for_dag
from ...shared.job.arguments import format_quoted
from ...shared.macros import Source
from ...shared.quoting import join_quoted
from ...shared.system.programs import installed_program
from .commands import environment_entries
from .graph import Dag, DagError
from .journal import is_locked
from .options import DagFiles, DagOptions, dag_config
from .parser import apply_rescue, read_dag

_INHERITED = (
    "CONDOR_CONFIG,_CONDOR_*,KUNTUR_HOME,XDG_STATE_HOME,PATH,PYTHONPATH,PERL*,PEGASUS_*,TZ,HOME,"
    "USER,LANG,LC_ALL,BEARER_TOKEN,BEARER_TOKEN_FILE,XDG_RUNTIME_DIR,X509_USER_PROXY,XDG_CACHE_HOME"
    # Where its nodes' S3 requests go, and where their keys are. No key itself is among them.
    ",AWS_ENDPOINT_URL*,AWS_CA_BUNDLE,AWS_*REGION,AWS_PROFILE,AWS_SHARED_CREDENTIALS_FILE"
)


class SubmitFileOptions(NamedTuple):
    """The options of condor_submit_dag that affect only the submit file."""

    update: bool = False
    batch_name: str | None = None
    insert_file: str | None = None
    append: Sequence[str] = ()

    def arguments(self) -> list[str]:
        valued = [("-batch-name", self.batch_name), ("-insert_sub_file", self.insert_file)]
        valued += [("-append", line) for line in self.append]
        words = [word for name, value in valued if value for word in (name, value)]
        return words + ["-update_submit"] * self.update


class PreparedDag(NamedTuple):
    """A DAG that has been checked, and whose submit file is written."""

    dag: Dag
    files: DagFiles
    rescue: int  # the number of the rescue file that it goes on from, or 0


def escape_macros(value: str) -> str:
    """A macro's value that expands to `value`."""
    return value.replace("$", "$(DOLLAR)")


def prepare_dag(
    options: DagOptions, file_options: SubmitFileOptions, directory: str = ""
) -> PreparedDag:
    """Check a DAG that is to run in `directory`, and write its submit file."""
    dag = read_dag(options.dags, use_dag_dir=options.usedagdir, directory=directory)
    config = dag_config(dag, options)
    files = DagFiles(options, directory)
    text = _submit_text(dag, options, file_options, config)
    if is_locked(files.lock):
        raise DagError(f"{options.dags[0]} is running already: condor_dagman holds {files.lock}")
    if not os.access(folder := os.path.dirname(files.debug) or ".", os.W_OK):
        raise DagError(f"cannot write {files.debug}: {folder} is missing or read-only")
    save_for_dag(os.path.join(directory, options.dags[0]))
    rescue = 0 if options.force and not options.dorescuefrom else files.rescue_to_read(config)
    if rescue:
        apply_rescue(dag, files.rescue(rescue))
    elif options.load_save:
        apply_rescue(dag, files.save(options.load_save))
        if os.path.exists(files.lock) and not options.force:
            raise DagError(
                f"{files.lock} has the progress of an unfinished run, which may be held.\n\n"
                "To give that run up, remove it with condor_rm if it is queued, and add -force."
            )
    may_replace = rescue or options.load_save or file_options.update
    leftovers = (files.submit, files.output, files.error, files.log)
    if options.force:
        files.rename_rescues_to_old(after=rescue)
        for path in (*leftovers, files.lock):
            with suppress(FileNotFoundError):
                os.unlink(path)
    elif not may_replace and (found := list(filter(os.path.exists, leftovers))):
        then = "resume where it stopped" if os.path.exists(files.lock) else "keep its files"
        raise DagError(
            "\nERROR: ".join(f'"{path}" already exists.' for path in found)
            + "\n\nGive condor_submit_dag -force to run the DAG from the start, "
            + f"or -update_submit to {then}."
        )
    with suppress(FileNotFoundError):
        os.unlink(files.halt)
    with open(files.submit, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
    return PreparedDag(dag, files, rescue)


def _submit_text(
    dag: Dag, options: DagOptions, file_options: SubmitFileOptions, config: Config
) -> str:
    files = DagFiles(options)
    environment = dict(dag.environment)
    for entries in options.insert_env:
        environment |= environment_entries(entries)
    more = [*dag.inherited, *options.include_env, config[settings.DAGMAN_MANAGER_JOB_APPEND_GETENV]]
    everything = options.import_env or more[-1].lower() == "true"
    values = {
        "universe": "scheduler",
        "executable": options.dagman or installed_program("condor_dagman"),
        "arguments": _quoted(join_quoted(options.arguments())),
        "getenv": "true" if everything else ",".join([_INHERITED, *filter(None, more)]),
        "environment": _quoted(format_quoted(environment)) if environment else "",
        "output": files.output,
        "error": files.error,
        "log": files.log,
        "remove_kill_sig": "SIGUSR1",
        # Killed, it is started again and resumes; a crash of the interpreter would only recur.
        "on_exit_remove": "ExitBySignal =!= true || ExitSignal =?= 11",
        "priority": str(options.priority or ""),
        "notification": options.notification or "",
    }
    batch = escape_macros(
        literal(file_options.batch_name or f"{os.path.basename(options.dags[0])}+")
    )
    if not file_options.batch_name:
        batch = f'{batch[:-1]}$(Cluster)"'
    if any(set(value) & set("\n\r") for value in values.values()):
        raise DagError("a DAG's file names and options cannot hold line breaks")
    lines = [
        "# Written by condor_submit_dag.",
        *(f"{key} = {escape_macros(value)}" for key, value in values.items() if value),
        f"My.JobBatchName = {batch}",
        'My.JobBatchId = "$(Cluster).$(Process)"',
        'My.OtherJobRemoveRequirements = "DAGManJobId =?= $(Cluster)"',
        *(f"My.{name} = {value}" for name, value in dag.attributes.items()),
    ]
    if inserted := file_options.insert_file or config[settings.DAGMAN_INSERT_SUB_FILE]:
        lines += Source.from_file(inserted).text.splitlines()
    lines += file_options.append
    if any(line.lower().split()[:1] == ["queue"] for line in lines):
        raise DagError("lines that are added to DAGMan's submit file cannot hold `queue`")
    return "\n".join([*lines, "queue\n"])


def _quoted(words: str) -> str:
    return '"' + words.replace('"', '""') + '"'
