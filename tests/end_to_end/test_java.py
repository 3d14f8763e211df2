"""The Java universe, with the host's JDK."""

import re
import shutil
import subprocess

import pytest
from support.waiting import wait_until

SOURCES = {
    "Main": """public class Main {
        public static void main(String[] words) {
            long heap = Runtime.getRuntime().maxMemory() >> 20;
            System.out.println(Library.name() + " " + words[0] + " " + System.getProperty("k"));
            System.out.println(heap);
            System.exit(3);
        }
    }""",
    "Library": 'public class Library { static String name() { return "library"; } }',
}


@pytest.fixture(scope="module")
def compiled(need_programs, tmp_path_factory):
    need_programs("java", "javac", "jar")
    folder = tmp_path_factory.mktemp("java")
    for name, source in SOURCES.items():
        (folder / f"{name}.java").write_text(source)
    subprocess.run(["javac", "Main.java", "Library.java"], cwd=folder, check=True)
    for jar, *classes in (("all.jar", "Main", "Library"), ("library.jar", "Library")):
        subprocess.run(["jar", "cf", jar, *(f"{c}.class" for c in classes)], cwd=folder, check=True)
    (folder / "Library.class").unlink()
    return folder


def test_the_jvm_is_advertised(pool, compiled):
    listed = wait_until(lambda: pool.run("condor_status", "-java").stdout, "the JVM's probe")
    assert re.search(r"^slot1@\S+ .* \d[\d._]* +Unclaimed", listed, re.MULTILINE)
    speeds = pool.run("condor_status", "-java", "-af", "JavaMFlops").stdout.split()
    assert all(float(speed) > 1 for speed in speeds)


@pytest.mark.parametrize(
    ("executable", "jar", "transfer"),
    [
        ("all.jar", "all.jar", "YES"),
        ("Main.class", "lib/library.jar", "YES"),
        ("Main.class", "lib/library.jar", "NO"),
    ],
)
def test_a_job_gets_its_jars_options_and_heap(pool, compiled, tmp_path, executable, jar, transfer):
    (tmp_path / "lib").mkdir()
    for name in (executable, jar):
        shutil.copy(compiled / name.removeprefix("lib/"), tmp_path / name)
    description = f"""
        universe = java
        executable = {executable}
        jar_files = {jar}
        should_transfer_files = {transfer}
        arguments = "Main 'two words'"
        java_vm_args = "'-Dk=a value'"
        request_memory = 256
        output = out
        log = job.log
        queue
    """
    cluster = pool.submit(description, tmp_path)
    pool.run("condor_wait", "job.log", cwd=tmp_path)
    replayed = pool.run("kuntur", "replay", cluster, cwd=tmp_path, check=False)
    said, heap = (tmp_path / "out").read_text().splitlines()
    said_again, heap_again = replayed.stdout.splitlines()
    assert (replayed.returncode, said_again) == (3, said)
    assert int(heap_again) == pytest.approx(int(heap), rel=0.1)  # collectors count it differently
    assert said == "library two words a value"
    assert 128 <= int(heap) <= 160
    assert "(return value 3)" in (tmp_path / "job.log").read_text()


def test_a_missing_jar_is_refused_at_submit(pool, compiled):
    text = "universe = java\nexecutable = Main.class\narguments = Main\njar_files = no.jar\nqueue"
    refused = pool.run("condor_submit", "-", cwd=compiled, input=text, check=False)
    assert "cannot use no.jar for jar_files" in refused.stderr
