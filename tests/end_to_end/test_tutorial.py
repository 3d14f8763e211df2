import re
from pathlib import Path

TUTORIAL = Path(__file__).resolve().parents[2] / "docs/users/tutorial.md"


def test_the_tutorial_works_as_written(pool, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    printed = pool.run("bash", "-ec", script, cwd=tmp_path).stdout
    results = tmp_path / "tutorial" / "results"
    assert {file.name: file.read_text() for file in results.iterdir()} == {
        "a.count": "4\n",
        "b.count": "3\n",
    }
    assert "No machine has enough memory." in printed
