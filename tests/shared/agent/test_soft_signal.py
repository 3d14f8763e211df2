"""Who hears a request to leave, with a real agent and real shells."""

import os
import signal
import sys

import pytest
from support.agents import in_event_loop
from support.waiting import eventually

from kuntur.shared.agent.process import processes
from kuntur.shared.agent.types import Launch

# It notes each signal, and finishes saving only when the test lets it.
SOLVER = """
import os, signal, time
def save(*_):
    with open("heard", "a") as heard:
        heard.write("x")
    while not os.path.exists("go"):
        time.sleep(0.01)
    print("saving", flush=True)
    open("saved", "w").close()
    os._exit(0)
signal.signal(signal.SIGTERM, save)
open("ready", "w").close()
time.sleep(600)
"""
WRAPPERS = {
    "plain": "$SOLVER; touch went-on",
    "nested": "sh -c '$SOLVER; touch went-on'; touch went-on",
    "pipeline": "$SOLVER | cat; touch went-on",
    "background": "$SOLVER & wait",
    "exit trap": "trap 'true' EXIT; $SOLVER; touch went-on",
    "exit trap and background": "trap 'true' EXIT; $SOLVER & wait",
    "trap that waits for the program": "trap 'exit 1' TERM; $SOLVER; touch went-on",
    "trap that passes it on": "trap 'kill $!; wait' TERM; $SOLVER & wait",
    "python": "exec $PYTHON -c 'import os; os.system(os.environ[\"SOLVER\"])'",
}


async def start(agent, folder, script):
    (folder / "solver.py").write_text(SOLVER)
    env = {"PATH": os.defpath, "PYTHON": sys.executable, "SOLVER": f"{sys.executable} -S solver.py"}
    await agent.spawn(Launch(str(folder), ["/bin/bash", "-c", script], env, str(folder)))
    await eventually((folder / "ready").exists)
    agent.signal(str(folder), signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", WRAPPERS)
@in_event_loop
async def test_a_wrapped_program_hears_once_and_may_save(agent, tmp_path, wrapper):
    await start(agent, tmp_path, WRAPPERS[wrapper])
    await eventually((tmp_path / "heard").exists)
    await agent.usage([str(tmp_path)])
    (tmp_path / "go").touch()
    await agent.wait(str(tmp_path))
    assert (tmp_path / "heard").read_text() == "x"
    assert (tmp_path / "saved").exists()
    assert not (tmp_path / "went-on").exists()


def test_wrappers_are_signalled_before_their_children(monkeypatch):
    children, signalled = {7: [3], 3: [1], 1: []}, []
    monkeypatch.setattr(processes, "children_of", children.get)
    monkeypatch.setattr(processes, "_handles", lambda pid, _: pid == 1)
    monkeypatch.setattr(processes, "_is_shell", lambda _: False)
    monkeypatch.setattr(os, "kill", lambda pid, _: signalled.append(pid))
    processes.SoftSignal(signal.SIGTERM).send(7)
    assert signalled == [7, 3, 1]


@in_event_loop
async def test_a_kill_ends_a_program_that_is_still_saving(agent, tmp_path):
    await start(agent, tmp_path, WRAPPERS["plain"])
    await eventually((tmp_path / "heard").exists)
    agent.kill(str(tmp_path))
    assert (await agent.wait(str(tmp_path))).signal in (signal.SIGTERM, signal.SIGKILL)
    assert not (tmp_path / "saved").exists()


@in_event_loop
async def test_programs_with_nothing_to_save_do_not_prolong_the_job(agent, tmp_path):
    await start(agent, tmp_path, "sleep 600 & : >ready; sleep 600; true")
    assert (await agent.wait(str(tmp_path))).signal == signal.SIGTERM


@in_event_loop
async def test_the_workers_of_a_program_that_handles_the_signal_are_left_to_it(agent, tmp_path):
    (tmp_path / "leader.py").write_text(
        "import os, signal, subprocess\n"
        "signal.signal(signal.SIGTERM, lambda *_: worker.kill())\n"
        "worker = subprocess.Popen(os.environ['SOLVER'].split())\n"
        "worker.wait()\n"
    )
    await start(agent, tmp_path, "exec $PYTHON leader.py")
    assert (await agent.wait(str(tmp_path))).code == 0
    assert not (tmp_path / "heard").exists()
