"""Installed away from the checkout, the package carries all that a pool needs."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from support.pool import Pool
from support.web import Server

CHECKOUT = Path(__file__).resolve().parents[2]


def test_a_wheel_runs_a_job(need_programs, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT], check=True)
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "--python", venv / "bin/python", "install", "--no-deps", wheel], check=True
    )
    # The dependencies come from this environment; its link to the checkout does not.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    pool = Pool(tmp_path / "pool")
    pool.env["PATH"] = f"{venv / 'bin'}:{pool.env['PATH']}"
    where = pool.run("python", "-c", "import kuntur; print(kuntur.__file__)").stdout
    assert Path(where).is_relative_to(venv)
    need_programs("man")
    pool.env.pop("MANPATH", None)
    assert Path(pool.run("man", "-w", "condor_submit").stdout).is_relative_to(venv)
    assert "-terse" in pool.run("man", "condor_submit").stdout
    with pool:
        pool.submit(
            "executable = /bin/echo\narguments = hi\noutput = out\nlog = log\nqueue", tmp_path
        )
        pool.run("condor_wait", "-wait", 60, tmp_path / "log")
        with Server(pool) as server, server.client() as client:
            assert "Succeeded" in client.get("/history").text and client.get("/static/live.js").ok
    assert (tmp_path / "out").read_text() == "hi\n"
