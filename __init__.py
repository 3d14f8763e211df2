"""Kuntur: a high-throughput batch system that speaks HTCondor's languages.

    jobs = kuntur.submit({"executable": "/bin/sleep", "arguments": "$(Item)"}, items=[1, 2])
    print([job["ExitCode"] for job in kuntur.wait(jobs)])

    with kuntur.Executor(request_memory="1GB") as executor:
        print(list(executor.map(pow, [2, 3], [10, 4])))

The names in `__all__` are the public interface; the sub-packages are not.
"""

__all__ = [
    "Event",
    "EventType",
    "Executor",
    "JobError",
    "JobId",
    "JobStatus",
    "KunturError",
    "events",
    "history",
    "hold",
    "query",
    "release",
    "remove",
    "rerun",
    "results",
    "submit",
    "transfer_data",
    "wait",
    "why",
]

# Every command runs this file, so it imports nothing, not even `typing`, until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .shared.client.api import (
        Event,
        EventType,
        Executor,
        JobError,
        JobId,
        JobStatus,
        KunturError,
        events,
        history,
        hold,
        query,
        release,
        remove,
        rerun,
        results,
        submit,
        transfer_data,
        wait,
        why,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .shared.client import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
