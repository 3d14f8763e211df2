import pytest


@pytest.fixture
def here(pool, tmp_path, monkeypatch):
    """Points this process at the shared pool, and returns its empty working folder."""
    monkeypatch.setenv("KUNTUR_HOME", str(pool.home))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)
    folder = tmp_path / "a folder, with signs"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
