"""A borrowed worker's folder."""

from kuntur.deploy.borrowed.worker import make_folder


def test_a_new_worker_deletes_only_the_folders_of_its_hosts_dead_workers(tmp_path):
    living = make_folder(tmp_path)
    dead, starting = (living.with_name(living.name[:-8] + letter * 8) for letter in "ds")
    elsewhere = tmp_path / "kuntur-another-host-12345678"
    starting.mkdir()
    for folder in (living, dead, elsewhere):
        folder.mkdir(exist_ok=True)
        (folder / "condor_config").touch()
    new = make_folder(tmp_path)
    assert set(tmp_path.iterdir()) == {living, starting, elsewhere, new}
