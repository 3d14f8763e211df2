"""Has the submit host run a laptop's DAG commands, in a copy of the DAG's folder."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import click

from ...scheduler.dagman.graph import DagError
from ...scheduler.dagman.options import DagFiles, DagOptions
from ...scheduler.dagman.parser import read_dag
from ...shared.client import Schedd
from ...shared.client.connection import connect_through_ssh
from ...shared.client.dag_folder.files import is_left_out
from ...shared.client.dag_folder.sync import FolderSync
from ...shared.client.text import join_names, plural
from ...shared.config import Config
from ...shared.config.detected import HOST_VARIABLE
from ...shared.config.settings import dagman as settings
from ...shared.macros.source import Source, recording_files
from ...shared.protocol.client.relay import FOLDER_SERVICE, CommandResult, FolderFile, RunCommand
from ...shared.submit.file_checks import own_umask

_READABLE_BY_OTHERS = 0o044


def submit_on_host(options: DagOptions, words: Sequence[str]) -> NoReturn:
    """Send the current folder's changes, and run `kuntur WORDS` in its copy."""
    top = Path(os.path.realpath("."))
    if Path(os.path.realpath(Path.home())).is_relative_to(top):
        raise DagError(f"a DAG's whole folder goes to the host, so give it another than {top}")
    read: list[Source] = []
    with recording_files(read.append):
        dag = read_dag(options.dags, use_dag_dir=options.usedagdir)
    named = {source.name for source in read}
    named |= {os.path.join(n.directory, n.file) for n in dag.nodes.values() if not n.inline}
    _check_inside(named, top)

    def approve(files: list[FolderFile], on_host: str) -> None:
        _check_private(files, named, os.stat(options.dags[0]).st_mode)
        _announce(schedd.config, files, on_host)

    with Schedd() as schedd:
        schedd.info()  # without a pool, nothing is sent
    files = DagFiles(options)
    own = (files.submit, files.output, files.error, files.log, files.nodes_log, files.debug)
    names = [Path(name).as_posix() for name in (*own, files.metrics, files.graph)]
    with FolderSync.open(schedd.config.host, top) as sync:
        for remark in sync.send(approve):
            click.echo(remark, err=True)
        sync.expect(names)
        result = sync.run(words, _variables([*dag.inherited, *options.include_env]))
        _show(result)
        for remark in sync.fetch(names):
            click.echo(remark, err=True)
    click.get_current_context().exit(result.status)


def run_on_host(host: str, words: Sequence[str]) -> NoReturn:
    with closing(connect_through_ssh(host, FOLDER_SERVICE)) as connection:
        _show(result := connection.call(RunCommand("", words, {})))
    click.get_current_context().exit(result.status)


def _variables(lists: Sequence[str]) -> dict[str, str]:
    """Those of this computer that the DAG asks for by name. All others are the host's."""
    names = {name.strip() for each in lists for name in each.split(",")} - {HOST_VARIABLE}
    return {name: os.environ[name] for name in names if name in os.environ}


def _check_inside(named: Collection[str], top: Path) -> None:
    """Refuse files that the copy would lack, or that the host would look for under this name."""
    for name in named:
        path = Path(os.path.normpath(name))
        if path.is_absolute() and not path.exists():
            continue  # it may be the host's
        if path.is_absolute() or any(map(is_left_out, path.parts)):
            raise DagError(
                f"{name} would not reach the host, which gets only what is in {top} and is not "
                "hidden. Submit from a folder that has all of the DAG, and use relative paths."
            )


def _check_private(files: list[FolderFile], named: Collection[str], dag_mode: int) -> None:
    """Refuse to send what its owner has closed to others, as a key is, unless the DAG names it."""
    if not dag_mode & ~own_umask() & _READABLE_BY_OTHERS:
        return  # all of this user's files may be closed
    if not (closed := [file.name for file in files if not file.mode & _READABLE_BY_OTHERS]):
        return
    texts = [*map(os.fsencode, named), *(Path(n).read_bytes() for n in named if os.path.isfile(n))]
    words = {word for text in texts for word in re.split(r"[^\w.+@-]+", os.fsdecode(text))}
    if private := [name for name in closed if words.isdisjoint(name.split("/"))]:
        raise DagError(
            f"the whole folder would go to the host, but only you can read {join_names(private)}, "
            "which the DAG does not name. Move such files out or into a hidden folder, or allow "
            "them with chmod g+r."
        )


def _announce(config: Config, files: list[FolderFile], on_host: str) -> None:
    megabytes, setting = sum(file.size for file in files) / 2**20, settings.DAGMAN_MAX_FOLDER_MB
    if megabytes > config[setting]:
        largest = max(files, key=lambda file: file.size).name
        raise DagError(
            f"this folder has {megabytes:,.0f} MB to send, of which {largest} is the largest file. "
            f"Move out what is not needed, or set _CONDOR_{setting.name}={megabytes + 1:.0f}"
        )
    click.echo(
        f"Sending {plural(len(files), 'file')} ({megabytes:,.1f} MB) of this folder to {on_host} "
        f"on {config.host}. condor_transfer_data or kuntur watch brings the results back.",
        err=True,
    )


def _show(result: CommandResult) -> None:
    for stream, printed in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        stream.buffer.write(printed)
        stream.flush()
