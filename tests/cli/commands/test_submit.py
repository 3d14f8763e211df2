from click.testing import CliRunner

from kuntur.cli.commands.submit import command


def test_a_dry_run_takes_commands_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUNTUR_HOME", str(tmp_path))
    (tmp_path / "job.sub").write_text("executable = /bin/sh\narguments = $(a)\n")
    words = [
        "-dry-run",
        "ads",
        "--terse",
        "a=x",
        "-a",
        "args2=1",
        "-batch-name",
        "night",
        "job.sub",
        "-queue",
        "2",
    ]
    result = CliRunner().invoke(command, words)
    assert (result.exit_code, result.stdout) == (0, "1.0 - 1.1\n")
    assert "'args2 = 1' was unused" in result.stderr
    assert {'Args="x"', 'JobBatchName="night"'} <= set((tmp_path / "ads").read_text().split())
