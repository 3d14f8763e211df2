"""The entry point of every script: runs the command that the program's name stands for."""

import gc
import io
import os
import sys

import click

from ..shared.errors import KunturError
from .catalog import kuntur, load_command

# What a shell reports of a process that the signal has killed.
_BY_SIGINT = 130
_BY_SIGPIPE = 141


def main() -> int:
    # Imports and long tables make many objects and little garbage; collecting it costs a tenth.
    gc.freeze()
    gc.set_threshold(100_000)
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    program = os.path.basename(sys.argv[0])
    try:
        status = _run(load_command(program) or kuntur, program, sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        return _BY_SIGPIPE
    except OSError as error:  # such as a full disk behind stdout
        print(f"{program}: {error}", file=sys.stderr)
        _discard_output()
        return 1
    except (KeyboardInterrupt, click.Abort):
        return _BY_SIGINT
    gc.freeze()  # spares the collections at exit
    return status


def _run(command: click.Command, program: str, arguments: list[str]) -> int:
    try:
        with command.make_context(program, arguments) as context:
            command.invoke(context)
    except click.exceptions.Exit as end:
        return end.exit_code
    except SystemExit as end:
        sys.stdout.flush()  # here a closed pipe can still be handled
        raise end
    except click.ClickException as error:
        error.show()
        return 1
    except KunturError as error:
        sys.stdout.flush()
        print(error, file=sys.stderr)
        return 1
    return 0


def _discard_output() -> None:
    """Keep the interpreter's last flush from failing again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
