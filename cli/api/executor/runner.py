"""The program of an executor's job. It travels with the job, so it needs only cloudpickle.

Its arguments name three files. The first holds a module search path and a function, the second the
function's arguments. The third gets (kind, traceback text, pickled value), where the kind is
"returned", "raised" or "failed"; for the last, the value is a description of the problem.
"""

import os
import pickle
import sys
import traceback


def main(function_file: str, arguments_file: str, result_file: str) -> int:
    # A missing output would hold the job, and hide how it really died.
    open(result_file, "wb").close()
    import cloudpickle  # type: ignore[import-untyped]

    home = os.getcwd()  # the function may leave it
    kind, trace, value = _call(function_file, arguments_file)
    try:
        pickled = cloudpickle.dumps(value)
    except Exception as error:
        problem = f"{kind} a {type(value).__name__} that cannot be pickled: {error}"
        kind, trace, pickled = "failed", trace or traceback.format_exc(), pickle.dumps(problem)
    partial = os.path.join(home, f"{result_file}.partial")
    with open(partial, "wb") as stream:
        pickle.dump((kind, trace, pickled), stream)
    os.replace(partial, os.path.join(home, result_file))
    return 0 if kind == "returned" else 1


def _call(function_file: str, arguments_file: str) -> tuple[str, str, object]:
    try:
        with open(function_file, "rb") as stream:
            sys.path[1:1] = pickle.load(stream)
            function = pickle.load(stream)
        with open(arguments_file, "rb") as stream:
            args, kwargs = pickle.load(stream)
    except Exception as error:
        problem = f"could not load its function or arguments: {error}"
        if isinstance(error, ImportError):
            problem += ". Install the module on the workers, or list it in transfer_input_files."
        return "failed", traceback.format_exc(), problem
    try:
        return "returned", "", function(*args, **kwargs)
    except BaseException as error:
        return "raised", traceback.format_exc(), error


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
