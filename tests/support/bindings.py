"""Runs code on Kuntur's bindings or on HTCondor's. Their names clash, so each gets a process."""

import ast
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

MODULES = Path(__file__).parents[2] / "deploy/bindings/kuntur_htcondor/modules"


class Interpreter:
    def __init__(self, ours, env=None):
        env = dict(env or os.environ | {"CONDOR_CONFIG": "ONLY_ENV"})
        if ours:
            env["PYTHONPATH"] = str(MODULES)
        pipe = subprocess.PIPE
        command = [sys.executable, "-P", __file__]
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def run(self, code, **variables):
        """The value of the code's last line, as plain data. Other objects become their `repr`."""
        request = json.dumps([textwrap.dedent(code), variables], default=str)
        print(request, file=self._process.stdin, flush=True)
        value, problem = json.loads(self._process.stdout.readline())
        assert not problem, problem
        return value


def _plain(value):
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value) is dict:
        return {str(key): _plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, bool):
        return value
    return f"{type(value).__name__}: {value!r}"


def _raised(function, *arguments, **options):
    """The names of the classes of the error that the call raises, and last its message."""
    try:
        function(*arguments, **options)
    except Exception as error:
        return [*(kind.__name__ for kind in type(error).__mro__), str(error)]
    raise AssertionError("nothing was raised")


def _serve():
    import traceback

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    names = {"raised": _raised}
    exec("import os, pickle, classad2, htcondor2\nfrom pathlib import Path", names)
    for line in sys.stdin:
        code, variables = json.loads(line)
        names |= variables
        try:
            module = ast.parse(code)
            last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else None
            exec(compile(module, "<test>", "exec"), names)
            value = last and eval(compile(ast.Expression(last), "<test>", "eval"), names)
            answer = _plain(value), ""
        except Exception:
            answer = None, traceback.format_exc()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
