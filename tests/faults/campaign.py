"""One run of the suite: start the pool, keep it busy, injure it, let it drain, and audit it."""

import contextlib
import math
import random
import shutil
import subprocess
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import cache
from subprocess import DEVNULL

from . import audit, injuries, leaks, odd_jobs, schedule
from .moments import URGENT, on
from .testbed import BROKEN_WORKER, WORKERS, Testbed, family, now
from .workload import Plan, Workload

_SETTLE_SECONDS = 45
_SHOWN_PROBLEMS = 40


class Scene:
    """One fault's turn."""

    def __init__(self, campaign, number, fault):
        self.bed, self.work, self.options = campaign.bed, campaign.work, campaign.options
        self.removed = campaign.removed
        self.number, self.fault = number, fault
        self.dice = random.Random(f"{self.options.seed} {number}")
        self.victims = []
        self.window = None
        self.caught = False
        self.problems = []

    def play(self):
        share = math.ceil(self.options.jobs / self.options.faults)
        self.bed.wait(lambda: self.work.backlog() < 4 * max(share, 50), "jobs to start")
        self.work.submit(self.work.mixture(share, self.dice))
        self._aim()
        self.caught = self.fault.moment(self, self._strike)

    def linger(self, meanwhile=lambda: None):
        deadline = time.monotonic() + self.dice.uniform(1, 4)
        while time.monotonic() < deadline:
            meanwhile()
            time.sleep(0.02)

    def complain(self, problem):
        self.problems.append(f"fault {self.number} ({self.fault}): {problem}")

    def _aim(self):
        if self.fault.is_on_a_process:
            process = self.bed.process(self.fault.victim)
            self.victims = family(process) if self.fault.victim == "rabbitmq" else [process]

    def _strike(self, struck):
        if self.victims and not self.victims[0].is_running():
            self._aim()
        began = now()
        self.fault.injury(self, struck)
        self.window = audit.Window(self.fault.worker, began, now())


class Campaign:
    def __init__(self, options, folder):
        self.options = options
        self.folder = folder
        self.bed = Testbed(folder, options.patience)
        self.work = Workload(self.bed, folder, options.seed)
        self.scenes = []
        self.removed = {}  # the sizes of the clusters that were removed
        self.problems = []
        self._began = now()

    def run(self):
        """Whether every promise was kept."""
        self._say(f"seed {self.options.seed}; logs in {self.folder}")
        try:
            self._exercise()
            self._audit()
        except (Exception, KeyboardInterrupt):
            self.problems.append(traceback.format_exc())
            self._give_up()
        for log in self.work.folder.glob("*.log"):
            shutil.copy(log, self.folder)
        shutil.copytree(self.bed.home.path / "log", self.folder / "log")
        self.problems += [problem for scene in self.scenes for problem in scene.problems]
        (self.folder / "problems").write_text("".join(f"{line}\n" for line in self.problems))
        for problem in self.problems[:_SHOWN_PROBLEMS]:
            self._say(f"BROKEN: {problem}")
        self._say(
            f"{len(self.problems)} broken promises" if self.problems else "every promise kept"
        )
        return not self.problems

    def _exercise(self):
        bed, work = self.bed, self.work
        bed.start()
        doomed = work.submit_text(
            "should_transfer_files = YES\ntransfer_executable = false\n"
            f"{on(BROKEN_WORKER)}\nlog = removed.log\nqueue"
        )
        # These run all along, so any fault that reruns jobs is seen to, and condor_wait must wait.
        with work.gate("end"):
            for worker in WORKERS:
                work.submit([Plan(stream=True, gate="end")], on(worker), URGENT)
            bed.wait(lambda: len(work.runs()) == len(WORKERS), "the first jobs to start")
            waiter = subprocess.Popen(
                ["condor_wait", work.log], env=bed.pool.env, stdout=DEVNULL, stderr=DEVNULL
            )
            self._injure()
            if waiter.poll() is not None:
                self.problems.append(f"condor_wait gave up early, with status {waiter.returncode}")
        self._say("draining")
        self._see_held(doomed)
        while bed.insist("condor_q", *odd_jobs.ALL, "-af", "ProcId"):
            bed.pool.run("condor_rm", *odd_jobs.ALL, check=False)
        if waiter.wait(self.options.patience):
            self.problems.append(f"condor_wait exited with status {waiter.returncode}")
        bed.wait(lambda: not bed.insist("condor_q", "-af", "ProcId"), "the queue to empty")

    def _injure(self):
        options = self.options
        waiting = schedule.choose(options.seed, options.faults, options.only)
        numbers = list(range(1, len(waiting) + 1))
        under_way = {}
        lanes = ThreadPoolExecutor(options.overlap)
        while waiting or under_way:
            index = schedule.next_to_start(waiting, [scene.fault for scene in under_way.values()])
            if index is not None and len(under_way) < options.overlap:
                scene = Scene(self, numbers.pop(index), waiting.pop(index))
                self.scenes.append(scene)
                under_way[lanes.submit(scene.play)] = scene
                continue
            for done in wait(under_way, return_when=FIRST_COMPLETED).done:
                scene = under_way.pop(done)
                if error := done.exception():
                    raise RuntimeError(f"in fault {scene.number} ({scene.fault})") from error
                _, began, ended = scene.window
                missed = "" if scene.caught else " (just too late)"
                self._say(f"{scene.number}: {scene.fault}{missed}, {began:.1f} to {ended:.1f}")

    def _see_held(self, cluster):
        asking = ("condor_q", cluster, "-constraint", "JobStatus == 5", "-af", "HoldReason")
        reason = self.bed.wait(
            lambda: self.bed.insist(*asking), "a job that cannot start to be held"
        )
        if audit.FULL_DISK not in reason or "times in a row" not in reason:
            self.problems.append(f"the job that cannot start is held for this: {reason}")
        self.bed.insist("condor_rm", cluster)
        self.removed[cluster] = 1

    def _audit(self):
        self._say("auditing")
        self.problems += self._lasting(leaks.of_idle_pool)
        self.problems += self._broken_promises()
        self.bed.pool.stop()
        self.problems += self._lasting(leaks.of_stopped_pool)  # Erlang's helpers leave after it
        for log in self.bed.home.path.glob("log/*.log"):
            self.problems += audit.crashes(log.stem, log.read_text(errors="replace"))

    def _lasting(self, find_leaks):
        deadline = time.monotonic() + _SETTLE_SECONDS
        while (left := list(find_leaks(self.bed))) and time.monotonic() < deadline:
            time.sleep(1)
        return left

    def _broken_promises(self):
        work, runs, history = self.work, self.work.runs(), self._history()
        if odd := [past for past in history if past.key == odd_jobs.KEY]:
            odd_log = audit.EventLog((work.folder / odd_jobs.LOG).read_text(errors="replace"))
            yield from audit.odd_endings(odd_log, odd)
        history = [past for past in history if past.key != odd_jobs.KEY]
        ran = [past for past in history if past.job[0] not in self.removed]
        removed = [past for past in history if past.job[0] in self.removed]
        log = audit.EventLog(work.log.read_text())
        yield from audit.submissions(work.batches, ran, runs)
        yield from audit.endings(log, ran, audit.TERMINATED)
        log_of_removed = audit.EventLog((work.folder / "removed.log").read_text())
        yield from audit.endings(log_of_removed, removed, audit.ABORTED)
        if Counter(past.job[0] for past in removed) != self.removed:
            yield f"{len(removed)} of the removed jobs, {self.removed}, are in the history"
        yield from audit.overlaps(runs)
        yield from audit.holds(log, self._causes_of_holds())
        # A job whose outputs met a full disk is held, and runs again when it is released.
        excused = {past.key: log.outputs_without_room(past.job) for past in ran}
        excused |= {batch.key(): math.inf for batch in work.batches if batch.may_rerun}
        windows = [scene.window for scene in self.scenes if scene.fault.ends_jobs]
        yield from audit.reruns(runs, excused, windows)
        given = cache(lambda name: (work.inputs / name).read_bytes())
        for batch in work.batches:
            for index, plan in enumerate(batch.plans):
                if tries := runs.get(key := batch.key(index)):
                    yield from audit.outputs(work.folder, key, plan, tries[-1], given(plan.input))
        fates = Counter(batch.fate for batch in work.batches)
        late = sum(not scene.caught for scene in self.scenes)
        self._say(
            f"{len(self.scenes)} faults ({late} just after their moment), "
            f"{len(ran)} jobs run, {len(removed)} removed, {len(odd)} odd, "
            f"{sum(map(len, runs.values())) - len(runs)} reruns, "
            f"{sum(len(log.holds(past.job)) for past in ran)} holds; submissions: {dict(fates)}"
        )

    def _causes_of_holds(self):
        used = {scene.fault.injury for scene in self.scenes}
        causes = {
            injuries.fill: audit.FULL_DISK,
            injuries.starve: f"times in a row.*{audit.NO_DESCRIPTORS}",
        }
        return [cause for injury, cause in causes.items() if injury in used]

    def _history(self):
        names = ("ClusterId", "ProcId", "JobStatus", "ExitCode", "Key")
        rows = map(str.split, self.bed.insist("condor_history", "-af", *names).splitlines())
        return [audit.Past((int(cluster), int(proc)), *rest) for cluster, proc, *rest in rows]

    def _give_up(self):
        """Keep what the queue looks like, and let the pool remove its cgroups."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            for command in ("condor_q", "condor_status"):
                shown = self.bed.pool.run(command, "-long", check=False, timeout=30)
                (self.folder / command).write_text(shown.stdout + shown.stderr)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.bed.pool.run("kuntur", "down", check=False)

    def _say(self, text):
        print(f"{now() - self._began:7.1f} s  {text}", flush=True)
