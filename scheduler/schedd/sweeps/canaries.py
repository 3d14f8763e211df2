"""A cluster's trial by canaries, as a value that its ad stores."""

from typing import NamedTuple, Self

from ....shared.classad import ClassAd
from ....shared.job import sweeps
from ....shared.job.hold_codes import HoldCode, hold_name
from ....shared.job.sweeps import CanaryState

_PERSONAL_HOLDS = (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD)


class Trial(NamedTuple):
    size: int
    state: CanaryState = CanaryState.RUNNING
    procs: tuple[int, ...] = ()
    failed: tuple[int, ...] = ()
    failure: str = ""

    @classmethod
    def of(cls, cluster: ClassAd) -> Self:
        def procs(name: str) -> tuple[int, ...]:
            return tuple(each for each in sweeps.listed(cluster, name) if isinstance(each, int))

        return cls(
            min(cluster.integer(sweeps.CANARY_JOBS), sweeps.MAX_CANARIES),
            CanaryState(cluster.string(sweeps.CANARY_STATE, CanaryState.RUNNING)),
            procs(sweeps.CANARY_PROCS),
            procs(sweeps.CANARY_FAILED_PROCS),
            cluster.string(sweeps.CANARY_FAILURE),
        )

    def attributes(self) -> dict[str, object]:
        return {
            sweeps.CANARY_STATE: self.state.value,
            sweeps.CANARY_PROCS: list(self.procs),
            sweeps.CANARY_FAILED_PROCS: list(self.failed),
            sweeps.CANARY_FAILURE: self.failure,
        }

    @property
    def vacancies(self) -> int:
        return self.size - len(self.procs) if self.state is CanaryState.RUNNING else 0

    def appointing(self, proc: int) -> Self:
        if self.vacancies <= 0 or proc in self.procs:
            return self
        return self._replace(procs=(*self.procs, proc))

    def succeeding(self, proc: int) -> Self:
        return self._replace(state=CanaryState.PASSED) if proc in self.procs else self

    def failing(self, proc: int, failure: str) -> Self:
        if self.state is not CanaryState.RUNNING or proc not in self.procs or proc in self.failed:
            return self
        if self.failed and failure != self.failure:
            return self._replace(state=CanaryState.PASSED)
        failed = (*self.failed, proc)
        state = CanaryState.FAILED if len(failed) == self.size else self.state
        return self._replace(state=state, failed=failed, failure=failure)

    def retrying(self, proc: int) -> Self:
        """A canary that was held for its failure has been released."""
        if self.state is not CanaryState.RUNNING:
            return self
        return self._replace(failed=_without(self.failed, proc))

    def losing(self, proc: int) -> Self:
        """A canary was removed or put by. If it had failed by then, that stands."""
        if self.state is not CanaryState.RUNNING or proc in self.failed:
            return self
        return self._replace(procs=_without(self.procs, proc))

    def overruling(self) -> Self:
        is_failed = self.state is CanaryState.FAILED
        return self._replace(state=CanaryState.OVERRULED) if is_failed else self

    def hold_reason(self, cluster: int) -> str:
        who = "The canary job" if self.size == 1 else f"All {self.size} canary jobs"
        return (
            f"{who} failed with {self.failure}. `kuntur why {cluster}.{self.failed[0]}` shows "
            f"more. Mend the cause and run `condor_release {cluster}`, or `condor_rm {cluster}`."
        )


def exit_failure(job: ClassAd) -> str:
    if job.boolean("ExitBySignal"):
        return f"signal {job.integer('ExitSignal')}"
    return f"exit code {job.integer('ExitCode')}"


def hold_failure(job: ClassAd) -> str | None:
    """None if a person held it. The reason would not do: it names each job's own files."""
    code, subcode = job.integer("HoldReasonCode"), job.integer("HoldReasonSubCode")
    if code in _PERSONAL_HOLDS:
        return None
    return f"a hold for {hold_name(code)} (code {code}, subcode {subcode})"


def _without(procs: tuple[int, ...], proc: int) -> tuple[int, ...]:
    return tuple(each for each in procs if each != proc)
