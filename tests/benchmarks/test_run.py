"""The benchmark still runs, and its reports agree with its figures. Speed is not judged here."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

RUN = [sys.executable, Path(__file__).with_name("run.py"), "--quick", "--repeats", "1"]


@pytest.mark.brokers
def test_rows_are_printed_judged_and_saved(tmp_path):
    saving = ["--json", tmp_path / "figures.json", "--svg", tmp_path / "chart.svg"]
    done = subprocess.run([*RUN, *saving, "small-files", "q-empty"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    small, empty = json.loads((tmp_path / "figures.json").read_text())["rows"]
    assert small["verdicts"] == [{"target": "at least 20x HTCondor", "ratio": None, "met": None}]
    assert "HTCondor was not measured" in done.stdout
    cpu = small["details"]["CPU ms per job"]["Small files"]
    assert all(cpu[part] > 0 for part in ("schedd", "shadow", "startd", "jobs", "clients"))

    own, peer = empty["medians"].values()
    [verdict] = empty["verdicts"]
    assert (verdict["ratio"], verdict["met"]) == (own / peer, own / peer <= 1.5)
    [line] = (each for each in done.stdout.splitlines() if empty["title"] in each)
    assert line.endswith("| yes |" if verdict["met"] else "| **no** |")

    bars = ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect")
    own_bar, peer_bar = (int(bar.get("width")) for bar in bars)
    assert abs(own_bar / peer_bar - own / peer) < 0.05 * own / peer


@pytest.mark.slow
def test_a_missing_folder_is_refused_before_anything_is_measured(tmp_path):
    command = [*RUN, "--svg", tmp_path / "absent" / "chart.svg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no folder" in done.stderr
